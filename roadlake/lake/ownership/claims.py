"""A storage has one owner: the catalog that its marker file names.

Two catalogs would delete each other's files, and one catalog on two storages would split the
archive. Anyone may read. The marker is read before every commit, and each second while files are
written or deleted, so a process that is already running stops when another catalog takes over.
"""

import logging
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa
import sqlalchemy as sa

from roadlake.errors import DamagedFileError, MissingFileError, SettingsError
from roadlake.lake.catalog.database import Catalog, get_fact, set_fact
from roadlake.lake.catalog.schema import files
from roadlake.lake.ownership import project_ids
from roadlake.lake.ownership.outdated import (
    GoesFurther,
    has_missed_commit,
    has_missed_snapshot,
    has_recent_snapshot,
)
from roadlake.lake.ownership.owner import (
    CATALOG_FACT,
    MARKER,
    OWNER,
    Owner,
    as_found,
    first_owner,
    successor,
)
from roadlake.lake.storage.base import Storage
from roadlake.lake.storage.local import LocalStorage

log = logging.getLogger(__name__)

_TRUSTED_S = 1.0

_live_paths = sa.select(files.c.path).filter_by(state="live")


@dataclass(frozen=True)
class _Marker:
    origin: str
    #: None in one that version 0.1 wrote.
    owner: Owner | None


class Ownership:
    def __init__(
        self, catalog: Catalog, storage: Storage, folder: Path, goes_further: GoesFurther
    ) -> None:
        self._goes_further = goes_further
        self._catalog, self._storage, self._folder = catalog, storage, folder
        self._address = storage.uri(MARKER)
        self._place = self._address.removesuffix(f"/{MARKER}")
        self._held: Owner | None = None
        self._claiming = threading.Lock()
        self._confirmed_at = 0.0

    def check_project(self) -> None:
        """Are catalog and storage of one project? Storage is only asked when its address is new."""
        with self._catalog.read() as tx:
            if get_fact(tx, "project_id") and get_fact(tx, "storage") == self._address:
                return
        marker = self._marker()
        with self._catalog.read() as tx:
            self._check_origin(tx, marker)
            if marker is None and tx.scalar(_live_paths.limit(1)):
                raise SettingsError(
                    f"The catalog lists files, but {self._place} does not hold this project.\n"
                    "Nothing was changed. Set `storage` back, or copy the whole of the old "
                    "storage there."
                )

    @property
    def project_id(self) -> str:
        """Writes only in a project that has no id yet."""
        if self._held:
            return self._held.project_id
        marker = self._marker()
        with self._catalog.read() as tx:
            if get_fact(tx, "project_id"):
                return self._next_owner(tx, marker).project_id
        return self.claim().project_id

    @property
    def is_copy(self) -> bool:
        return bool(self._catalog.fact("project_id")) and project_ids.is_copy(self.project_id)

    def confirm(self) -> None:
        """Raise unless this catalog owns the storage now."""
        asked_at = time.time()
        try:
            with self._claiming:
                if (held := self._held) is None:
                    self.claim(is_routine=True)
            if held:
                self._held = self._still(held, self._marker())
        except BaseException:
            self._confirmed_at = 0.0
            raise
        self._confirmed_at = asked_at

    def confirm_recently(self) -> None:
        """Raise unless it did within the last second."""
        # The monotonic clock would stand still while the machine sleeps.
        if not 0 <= time.time() - self._confirmed_at < _TRUSTED_S:
            self.confirm()

    def confirm_live(self) -> None:
        """Before work on what a copy shares with its original and cannot keep apart."""
        self.confirm()
        if project_ids.is_copy(self.project_id):
            raise SettingsError(
                "This project is a copy, so it leaves applications to its original.\nNothing was "
                "changed. To put it in the original's place, run `roadlake verify --take-over`."
            )

    def check_not_moved(self, tx: sa.Connection) -> None:
        """Inside a commit: the catalog may have gone on to another storage."""
        if self._held and (owner := _recorded(tx)) and not owner.has_storage_of(self._held):
            raise SettingsError(
                f"The project has moved from {self._place} to another storage.\n"
                "Nothing was changed. Correct `storage`, and start again."
            )

    def claim(self, take_over: bool = False, is_routine: bool = False) -> Owner:
        """Become the owner where that is safe or asked for. An owner is checked again.

        Every run makes a routine claim, so that one lists storage only when there is cause.
        """
        marker = self._marker()
        with self._catalog.read() as tx:
            if self._held and not take_over:  # What has lost its place never claims it back.
                self._still(self._held, marker)
                self.check_not_moved(tx)
            owner, recorded = self._next_owner(tx, marker, take_over), _recorded(tx)
            address, is_shared = get_fact(tx, "storage"), tx.dialect.name != "sqlite"
        if recorded and is_shared and replace(owner, home=recorded.home) == recorded:
            owner = recorded  # Workers have folders of their own.
        is_settled = marker and (marker.owner, recorded, address) == (owner, owner, self._address)
        is_trusted = is_routine and is_settled and has_recent_snapshot(self._catalog)
        if not is_trusted and has_missed_snapshot(self._catalog, self._storage):
            raise self._outdated()
        if not is_settled:
            self.check_commits()
            owner = self._settle(marker, take_over)
        self._held = owner
        return owner

    def check_commits(self) -> None:
        if has_missed_commit(self._catalog, self._storage, self._goes_further):
            raise self._outdated()

    def claim_to_rebuild(self, take_over: bool, old_address: Callable[[], str | None]) -> Owner:
        """Stop the catalog before this empty one. The rebuild's commit calls `record`."""
        if (marker := self._marker()) is None:
            raise SettingsError("There is nothing to rebuild from: `storage` holds no project.")
        with self._catalog.write() as tx:
            if get_fact(tx, "storage"):
                raise SettingsError(
                    f"The catalog at {self._catalog.place} is in use, so it was left as it is.\n"
                    "To rebuild it, move it away or point `catalog` at an empty database."
                )
            _name_once(tx, CATALOG_FACT)
            found = replace(as_found(tx, self._storage, self._folder), project_id=marker.origin)
        if take_over:
            owner: Owner | None = self._taking_over(found, marker.owner)
        elif marker.owner:
            owner = successor(marker.owner, found, is_rebuilt=True)
        else:
            owner = first_owner(found, old_address(), self._address, self._folder, is_rebuilt=True)
        if owner is None:
            raise self._refusal(marker.owner, "--rebuild --take-over")
        self._write_marker(owner)
        return owner

    def record(self, tx: sa.Connection, owner: Owner) -> None:
        set_fact(tx, "project_id", project_ids.origin_of(owner.project_id))
        set_fact(tx, "storage", self._address)
        set_fact(tx, "owner", OWNER.dump_json(owner).decode())

    def _still(self, held: Owner, marker: _Marker | None) -> Owner:
        if marker is None:
            raise MissingFileError(
                f"{self._address} is gone.\nNothing was changed. Check that the storage is there."
            )
        if marker.owner is None or not marker.owner.has_catalog_of(held):
            raise self._refusal(marker.owner)
        return replace(held, project_id=marker.owner.project_id)

    def _settle(self, marker: _Marker | None, take_over: bool) -> Owner:
        if isinstance(self._storage, LocalStorage):
            self._storage.make_root()  # A folder has no mark until it exists.
        with self._catalog.read() as tx:
            must_be_whole = not take_over and (marker is None or self._is_moving(tx, marker))
            needed = set(tx.scalars(_live_paths)) if must_be_whole else set()
        stored = set(self._storage.list("")) if must_be_whole else set()
        with self._catalog.write() as tx:
            _name_once(tx, "project_id")
            _name_once(tx, CATALOG_FACT)
            owner = self._next_owner(tx, marker, take_over)
            if must_be_whole and self._is_moving(tx, marker):
                needed = set(tx.scalars(_live_paths))  # The old storage may still be written to.
            if lacking := needed - stored:
                raise SettingsError(
                    f"{self._place} lacks {len(lacking):,} of the catalog's files, such as "
                    f"{min(lacking)}.\nNothing was changed. Set `storage` back, or copy the rest "
                    "there. If they are lost for good, run `roadlake verify --take-over`."
                )
            self.record(tx, owner)
        self._write_marker(owner)
        return owner

    def _is_moving(self, tx: sa.Connection, marker: _Marker | None) -> bool:
        owner = self._next_owner(tx, marker)
        if project_ids.is_copy(owner.project_id):
            return False
        if recorded := _recorded(tx):
            return not recorded.has_storage_of(owner)
        return get_fact(tx, "storage") != self._address

    def _next_owner(
        self, tx: sa.Connection, marker: _Marker | None, take_over: bool = False
    ) -> Owner:
        self._check_origin(tx, marker)
        found = as_found(tx, self._storage, self._folder)
        before = (marker.owner if marker else None) or _recorded(tx)
        if take_over:
            return self._taking_over(found, before)
        if before:
            owner = successor(before, found, is_rebuilt=False)
        else:
            then = get_fact(tx, "storage")
            owner = first_owner(found, then, self._address, self._folder, is_rebuilt=False)
        if owner is None:
            raise self._refusal(before)
        return owner

    def _taking_over(self, found: Owner, before: Owner | None) -> Owner:
        # By the clock, because a copy does not know the terms that came after it was made.
        term = max(self._catalog.now_ms(), project_ids.term_of((before or found).project_id) + 1)
        return replace(found, project_id=project_ids.in_term(found.project_id, term))

    def _check_origin(self, tx: sa.Connection, marker: _Marker | None) -> None:
        if marker and marker.origin != get_fact(tx, "project_id"):
            raise SettingsError(
                f"{self._place} belongs to another catalog than {self._catalog.place}.\n"
                "Nothing was changed. If the catalog was lost or moved, run `roadlake verify "
                "--rebuild`. A new project needs a `storage` of its own."
            )

    def _outdated(self) -> SettingsError:
        return SettingsError(
            f"The catalog at {self._catalog.place} is older than what {self._place} holds.\n"
            "Nothing was changed. Move it away, or point `catalog` at an empty database, and run "
            "`roadlake verify --rebuild`; in a backup, `roadlake verify --rebuild --take-over`."
        )

    def _refusal(self, owner: Owner | None, options: str = "--take-over") -> SettingsError:
        whose = f"the project in {owner.home}" if owner else "a project"
        return SettingsError(
            f"{self._place} or its catalog belongs to {whose}, which may be running.\nNothing was "
            "changed. For a trial, use a copy of the storage and a catalog of its own. To stop "
            f"that project and take its place, run `roadlake verify {options}`."
        )

    def _marker(self) -> _Marker | None:
        try:
            with self._storage.open(MARKER) as file:
                origin, _, owner = file.read().strip().partition(b"\n")
            uuid.UUID(origin.decode())
            return _Marker(origin.decode(), OWNER.validate_json(owner) if owner else None)
        except MissingFileError:
            return None
        except ValueError:
            raise DamagedFileError(self._address, "it names no project") from None

    def _write_marker(self, owner: Owner) -> None:
        origin = project_ids.origin_of(owner.project_id)
        self._storage.write(MARKER, b"%s\n%s\n" % (origin.encode(), OWNER.dump_json(owner)))
        if project_ids.is_copy(owner.project_id):
            log.warning(
                "This project is a copy: it leaves its original's PostGIS, applications and "
                "consumer groups alone. `roadlake verify --take-over` puts it in charge."
            )


class OwnedStorage:
    """A storage that only its owner can change."""

    def __init__(self, storage: Storage, ownership: Ownership) -> None:
        self._storage, self._ownership = storage, ownership

    def write(self, path: str, content: bytes | pa.Buffer) -> None:
        self._ownership.confirm_recently()
        self._storage.write(path, content)

    def delete(self, path: str) -> None:
        self._ownership.confirm_recently()
        self._storage.delete(path)

    def delete_at_once(self, paths: Sequence[str]) -> set[str]:
        self._ownership.confirm()
        return self._storage.delete_at_once(paths)

    def open(self, path: str) -> pa.NativeFile:
        return self._storage.open(path)

    def list(self, folder: str) -> Iterator[str]:
        return self._storage.list(folder)

    def uri(self, path: str) -> str:
        return self._storage.uri(path)


def _recorded(tx: sa.Connection) -> Owner | None:
    return OWNER.validate_json(text) if (text := get_fact(tx, "owner")) else None


def _name_once(tx: sa.Connection, fact: str) -> None:
    if not get_fact(tx, fact):
        set_fact(tx, fact, uuid.uuid4().hex)
