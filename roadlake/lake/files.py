"""Files in storage, kept in step with their rows in the catalog.

A file is recorded as pending before it is written, goes live in its writer's commit, and is
dropped before it is deleted. So the sweeper never races a writer, and no file is forgotten.
"""

import errno
import hashlib
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from roadlake.base.clock import DAY_MS, HOUR_MS
from roadlake.base.failures import Failures
from roadlake.errors import ConflictError, DamagedFileError, RoadlakeError, ServiceError
from roadlake.lake.catalog.database import Catalog, in_chunks, insert_rows
from roadlake.lake.catalog.schema import files
from roadlake.lake.ownership.claims import Ownership
from roadlake.lake.ownership.outdated import snapshot_at
from roadlake.lake.storage.base import Storage

ABANDONED_AFTER_MS = 6 * HOUR_MS
READER_GRACE_MS = DAY_MS
SNAPSHOT_BYTES_AN_HOUR = 10_000_000
_LISTED_AT_ONCE = 20_000

is_live = files.c.state == "live"
#: Dropped files that a published table may still list.
awaiting_tables = sa.select(files.c.id, files.c.listed_in).where(
    files.c.state == "dropped", files.c.listed_in.is_not(None)
)


@dataclass(frozen=True)
class Slot:
    """A unique place for a file that is about to be written."""

    id: str
    path: str
    kind: str
    owner: str


@dataclass(frozen=True)
class Written(Slot):
    rows: int
    size: int
    checksum: str
    crc: str


def new_slot(kind: str, owner: str, folder: str, extension: str) -> Slot:
    file_id = str(uuid.uuid4())
    return Slot(file_id, f"{folder}/{file_id}.{extension}", kind, owner)


def live_files(owner: str, *kinds: str) -> sa.Select:
    """With no kinds named, those of every kind."""
    of_kind = files.c.kind.in_(kinds) if kinds else sa.true()
    return files.select().where(files.c.owner == owner, of_kind, is_live)


def snapshot_interval_ms(tx: sa.Connection) -> int:
    """Between whole snapshots: an hour for each 10 MB of the last one, and at most a day."""
    size = tx.scalar(live_files("", "snapshot").with_only_columns(sa.func.max(files.c.size))) or 0
    return min(max(size // SNAPSHOT_BYTES_AN_HOUR, 1) * HOUR_MS, DAY_MS)


def checksums(content: bytes | pa.Buffer) -> tuple[str, str]:
    """SHA-256 and CRC-32, in hexadecimal."""
    return hashlib.sha256(content).hexdigest(), f"{zlib.crc32(content):08x}"


@dataclass(frozen=True)
class Lake:
    catalog: Catalog
    storage: Storage
    ownership: Ownership
    #: They keep their own tables in step with a package below them, which cannot call them.
    listeners: Sequence[Callable[[sa.Connection, object], None]]
    #: Which of the dropped files a package above still hands out, and so keeps from the sweep.
    is_kept: Callable[[], sa.ColumnElement[bool]]

    def notify(self, tx: sa.Connection, event: object) -> None:
        for listener in self.listeners:
            listener(tx, event)

    @contextmanager
    def staging(self, slots: Sequence[Slot]) -> Iterator[None]:
        """Write and commit the files inside. On an error they are given up."""
        self.ownership.confirm()
        with self.catalog.write() as tx:
            self.reserve(tx, slots)
        try:
            yield
        except Exception:
            # Only pending rows change, so this is safe after a commit whose reply was lost.
            with suppress(RoadlakeError), self.catalog.write() as tx:
                self.give_up(tx, [slot.id for slot in slots])
            raise

    def reserve(self, tx: sa.Connection, slots: Sequence[Slot]) -> None:
        pending = {"state": "pending", "state_since": self.catalog.now_ms()}
        insert_rows(tx, files, [vars(slot) | pending for slot in slots])

    def write(self, slot: Slot, content: bytes | pa.Buffer, rows: int = 0) -> Written:
        self.storage.write(slot.path, content)
        if slot.kind == "journal":
            # A catalog that takes over from here on finds the journal, so no commit is lost.
            self.ownership.confirm()
        checksum, crc = checksums(content)
        return Written(**vars(slot), rows=rows, size=len(content), checksum=checksum, crc=crc)

    @contextmanager
    def opening(self, path: str) -> Iterator[pa.NativeFile]:
        """Parse the file inside, and its damage is reported by name."""
        with self.storage.open(path) as file:
            try:
                yield file
            except (pa.ArrowException, OSError, ValueError, EOFError, zlib.error) as error:
                if getattr(error, "errno", None) == errno.ENOSPC:  # Of what it is unpacked into.
                    raise
                raise DamagedFileError(self.storage.uri(path), type(error).__name__) from None

    def read(self, path: str) -> pa.Buffer:
        with self.storage.open(path) as file:
            return file.read_buffer()

    def read_checked(self, file: sa.Row) -> pa.Buffer:
        """`file` is its row in the catalog."""
        content = self.read(file.path)
        if (len(content), *checksums(content)) != (file.size, file.checksum, file.crc):
            raise DamagedFileError(self.storage.uri(file.path), "its size or checksum differs")
        return content

    def publish(self, tx: sa.Connection, file: Written, **columns: Any) -> None:
        self.ownership.check_not_moved(tx)
        values = vars(file) | columns | {"state": "live", "state_since": self.catalog.now_ms()}
        pending = files.update().where(files.c.id == file.id, files.c.state == "pending")
        if tx.execute(pending, values).rowcount != 1:
            raise ConflictError(f"{file.path} took so long to commit that it was swept away.")

    def drop(self, tx: sa.Connection, file_ids: Sequence[str]) -> None:
        """New readers no longer see the files; running ones keep them until the sweep."""
        if self._change_state(tx, file_ids, "live", "dropped") != len(file_ids):
            raise ConflictError("Another writer replaced the same files first.")

    def drop_all(self, tx: sa.Connection, owner: str, *kinds: str) -> None:
        self.drop(tx, [file.id for file in tx.execute(live_files(owner, *kinds))])

    def give_up(self, tx: sa.Connection, file_ids: Sequence[str]) -> None:
        """Those that are still pending can no longer be committed."""
        self._change_state(tx, file_ids, "pending", "dropped")

    def list_in(self, table: str, file_ids: Sequence[str]) -> None:
        """Keep them from the sweep, dropped or not, until they are released."""
        unlisted = files.update().where(files.c.listed_in.is_distinct_from(table))
        for portion in in_chunks(file_ids, _LISTED_AT_ONCE):
            with self.catalog.write() as tx:
                for chunk in in_chunks(portion):
                    tx.execute(unlisted.where(files.c.id.in_(chunk)).values(listed_in=table))

    def release(self, tx: sa.Connection, file_ids: Sequence[str]) -> None:
        """No table lists these dropped files any more. Their readers' grace begins now."""
        released = files.update().values(listed_in=None, state_since=self._stamp(tx))
        for chunk in in_chunks(file_ids):
            tx.execute(released.where(files.c.id.in_(chunk), files.c.listed_in.is_not(None)))

    def forget(self, tx: sa.Connection, *which: sa.ColumnElement[bool]) -> None:
        """Delete rows, and leave storage as it is."""
        tx.execute(files.delete().where(*which))

    def adopt_strays(self, tx: sa.Connection, paths: Iterable[str]) -> None:
        """List unknown files as dropped, for the sweep to delete."""
        now = self._stamp(tx)
        row = {"kind": "stray", "owner": "", "state": "dropped", "state_since": now}
        insert_rows(tx, files, [row | {"id": path, "path": path} for path in paths])

    def sweep(self) -> int:
        """Delete files that nobody can need any more, and return how many."""
        self.ownership.claim()
        with self.catalog.write() as tx:
            now = self._stamp(tx)
            abandoned = sa.select(files.c.id).where(
                files.c.state == "pending",
                files.c.state_since < self.catalog.now_ms() - ABANDONED_AFTER_MS,
            )
            self.give_up(tx, tx.scalars(abandoned).all())
            # A clock that was far ahead must not keep files until that time comes.
            is_ahead = files.c.state.in_(["pending", "dropped"]), files.c.state_since > now + DAY_MS
            tx.execute(files.update().where(*is_ahead).values(state_since=now))
        return self.discard(self.unused())

    def unused(self) -> list[sa.Row]:
        """The ids and paths of the dropped files that no reader, rebuild or backup needs."""
        is_kept = self.is_kept()
        with self.catalog.read() as tx:
            # A backup that began a day ago may have a snapshot that was this much older.
            backup_from = self.catalog.now_ms() - (snapshot_interval_ms(tx) - HOUR_MS)
            # A rebuild needs every file that its snapshot lists, and those written since.
            # The grace also covers a commit that was under way as the snapshot began.
            limit = min(backup_from, snapshot_at(tx)) - READER_GRACE_MS
            dropped = sa.select(files.c.id, files.c.path).filter_by(state="dropped", listed_in=None)
            return list(tx.execute(dropped.where(files.c.state_since < limit, ~is_kept)))

    def discard(self, dropped: Sequence[sa.Row]) -> int:
        """Delete files and their rows, and return how many."""
        failures = Failures()
        for chunk in in_chunks(dropped):
            stuck = self.delete([file.path for file in chunk])
            failures.errors += stuck.values()
            with self.catalog.write() as tx:
                self.forget(tx, files.c.id.in_([f.id for f in chunk if f.path not in stuck]))
        failures.raise_any()
        return len(dropped)

    def delete(self, paths: Sequence[str]) -> dict[str, ServiceError]:
        """From storage, with few requests. Returns the files that stay, each with its reason."""
        stuck = {}
        for chunk in in_chunks(paths):
            gone = self.storage.delete_at_once(chunk)
            for path in (path for path in chunk if path not in gone):
                try:
                    self.storage.delete(path)
                except ServiceError as error:
                    stuck[path] = error
                    self.ownership.confirm()  # Raises if it is all of storage that fails.
        return stuck

    def _stamp(self, tx: sa.Connection) -> int:
        """By a slow clock, a file would seem to be dropped before a snapshot that lists it."""
        return max(self.catalog.now_ms(), snapshot_at(tx))

    def _change_state(self, tx: sa.Connection, ids: Sequence[str], old: str, new: str) -> int:
        change = files.update().values(state=new, state_since=self._stamp(tx))
        return sum(
            tx.execute(change.where(files.c.id.in_(chunk), files.c.state == old)).rowcount
            for chunk in in_chunks(ids)
        )
