"""Search a project's files for erased vehicles, and replace or delete those that hold one."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from roadlake.archive.committing import replace_file
from roadlake.archive.erased import Erased
from roadlake.archive.erasure_progress import count_removed
from roadlake.archive.formats import read_checked, read_table
from roadlake.archive.layer import Layer
from roadlake.archive.replacing import replace_each
from roadlake.archive.rewriting import entries_of
from roadlake.base.failures import Failures
from roadlake.errors import (
    InputError,
    MissingFileError,
    RoadlakeError,
)
from roadlake.lake.catalog.schema import files
from roadlake.lake.files import is_live
from roadlake.lake.snapshots import take_snapshot
from roadlake.project import Project
from roadlake.roads.matches import PRODUCTS
from roadlake.roads.results import Results

log = logging.getLogger(__name__)

ARCHIVED, MATCHED = ("records", "quarantine"), ("pieces", "fixes")
_FOLDERS = {"archive": "records", "quarantine": "quarantine"}

#: The rows of a table that hold an erased vehicle, by erasure.
Hits = dict[str, set[int]]


@dataclass
class ErasureSearch:
    project: Project
    erased: Erased
    #: What could not be searched or changed, and why.
    problems: dict[str, str] = field(default_factory=dict)
    #: The layers and result sets among that.
    unsearched: set[str] = field(default_factory=set)

    @contextmanager
    def trying(self, what: str, owner: str | None = None) -> Iterator[None]:
        """A failure is noted, and keeps the vehicle nowhere else."""
        with (failures := Failures()).noting():
            yield
        for error in failures.errors:
            self.problems.setdefault(what, str(error))
            self.unsearched.update([owner] if owner else [])

    def holders(self, wanted: sa.ColumnElement[bool]) -> Iterator[tuple[sa.Row, Hits]]:
        """Each live file that has rows of an erased vehicle."""
        found = self._searchable(wanted)
        for number, file in enumerate(found, 1):
            log.info("Searched %d of %d files", number, len(found))
            hits: Hits = {}
            with self._alone(file):
                hits = self._hits(file.kind, file.owner, read_checked(self.project.lake, file))
            if hits:
                yield file, hits

    def remove(self, wanted: sa.ColumnElement[bool]) -> None:
        """From matches too: their fixes may have expired, or the engine may be down."""
        replace_each(lambda: self._searchable(wanted), self._replace, self._alone)

    def delete_leftovers(self, wanted: sa.ColumnElement[bool], erasure_ids: list[str]) -> None:
        """Replaced and abandoned files, journals and old snapshots, with no day of grace."""
        lake = self.project.lake
        self._give_up_pending()
        # A rebuild from the new snapshot needs nothing that was dropped before it began.
        is_past = ((files.c.state == "dropped") & wanted) | (files.c.kind == "snapshot")
        past = lake.catalog.rows(files.select().where(is_past, files.c.state != "pending"))
        self._give_up_pending()  # Another snapshot may just have begun.
        take_snapshot(lake)
        for file in past:
            with self.trying("replaced files", file.owner):
                hits = self._leftover_hits(file)
                if hits == {}:
                    continue
                lake.storage.delete(file.path)
                if not file.checksum:  # Its writer may still be at work, so the row stays.
                    continue
                with lake.catalog.write() as tx:
                    lake.forget(tx, files.c.id == file.id)
                    if file.kind in ARCHIVED + MATCHED:
                        counts = {(each, "replaced_files"): 1 for each in hits or erasure_ids}
                        count_removed(tx, counts, found=bool(hits))

    def outside_the_catalog(self) -> list[str]:
        """Files with the vehicle that a rebuild left alone, as they may be the only copy."""
        lake, found = self.project.lake, []
        stored = {path for folder in _FOLDERS for path in lake.storage.list(folder)}
        stored.difference_update(lake.catalog.values(sa.select(files.c.path)))
        for path in sorted(path for path in stored if path.endswith((".parquet", ".avro"))):
            folder, owner, *_ = path.split("/")
            if self._hits_in_file(_FOLDERS[folder], owner, path) != {}:
                found.append(f"{lake.storage.uri(path)}, which the catalog does not list")
        return found

    def _searchable(self, wanted: sa.ColumnElement[bool]) -> list[sa.Row]:
        lake = self.project.lake
        live = files.select().where(files.c.kind.in_(ARCHIVED + MATCHED), is_live, wanted)
        found = lake.catalog.rows(live)
        closed = {file.owner for file in found if file.kind in ARCHIVED}
        for name in sorted(closed):
            with self.trying(f"the layer {name}", name), lake.catalog.read() as tx:
                self._layer(name).check_readable(tx)
                closed.remove(name)
        return [file for file in found if file.owner not in closed]

    def _alone(self, file: sa.Row) -> AbstractContextManager[None]:
        what = f"the layer {file.owner}" if file.kind in ARCHIVED else "matched traces"
        return self.trying(what, file.owner)

    def _give_up_pending(self) -> None:
        """Writes that hold the vehicle, or began without knowing of its erasure. Others go on."""
        lake, asked_at = self.project.lake, max(each.asked_at for each in self.erased.erasures)
        kinds = files.c.kind.in_([*ARCHIVED, *MATCHED, "journal", "snapshot"])
        for file in lake.catalog.rows(files.select().where(files.c.state == "pending", kinds)):
            if (
                file.state_since <= asked_at
                or file.kind == "snapshot"  # It lists files that are about to be deleted.
                or (file.kind != "journal" and self._hits_in_file(file.kind, file.owner, file.path))
            ):
                with lake.catalog.write() as tx:
                    lake.give_up(tx, [file.id])

    def _leftover_hits(self, file: sa.Row) -> Hits | None:
        """None when it may hold a vehicle, and cannot be searched."""
        if file.kind in ("journal", "snapshot"):
            return None
        if file.kind == "stray":
            return {} if file.path.startswith("maps/") else None
        if file.kind not in ARCHIVED + MATCHED:
            return {}
        if not file.checksum:  # It was never committed, and may be half written.
            return None
        # What an earlier definition of the layer wrote cannot be told apart by today's.
        with suppress(RoadlakeError):
            if file.kind in MATCHED or file.definition == self._layer(file.owner).definition:
                return self._hits_in_file(file.kind, file.owner, file.path)
        return None

    def _hits_in_file(self, kind: str, owner: str, path: str) -> Hits | None:
        """None when it cannot be searched."""
        try:
            return self._hits(kind, owner, read_table(self.project.lake, path))
        except MissingFileError:
            return {}
        except (RoadlakeError, KeyError):  # It may be of another codec, and lack a column.
            return None

    def _hits(self, kind: str, owner: str, table: pa.Table) -> Hits:
        if kind in ARCHIVED:
            return self.erased.in_records(self._layer(owner), table, kind == "quarantine").rows
        times = ("start", "end") if "start" in table.column_names else ("timestamp", "timestamp")
        found = self.erased.in_matches(table["vehicle_id"], *(table[name] for name in times))
        return {each: set(np.flatnonzero(ours)) for each, ours in found.items() if ours.any()}

    def _replace(self, file: sa.Row) -> list[str] | None:
        """Returns the ids of new files that need no search."""
        lake = self.project.lake
        table = read_checked(lake, file)
        if not (hits := self._hits(file.kind, file.owner, table)):
            return None
        if file.kind in ARCHIVED:
            layer = self._layer(file.owner)
            # Every commit leaves erased vehicles out.
            return replace_file(layer, file, [(table, entries_of(layer, file))])
        others = np.delete(np.arange(len(table)), list(set().union(*hits.values())))
        for result_set in self.project.result_sets.all():
            if result_set.id == file.owner:
                product = PRODUCTS[file.kind](table.take(others))
                Results(lake, result_set).amend(file.kind, file.id, product)
                with lake.catalog.write() as tx:
                    count_removed(tx, {(e, file.kind): len(rows) for e, rows in hits.items()})
        return []

    def _layer(self, name: str) -> Layer:
        if name not in self.project.settings.layers:
            raise InputError(
                f"The archive holds a layer {name} that roadlake.yaml no longer has.\n"
                "Put its settings back."
            )
        return self.project.layer(name)
