"""Search a project's files for erased vehicles, and replace or delete those that hold one."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from roadlake.archive.committing import thin_out
from roadlake.archive.erased import Erased, Erasure
from roadlake.archive.erasure_progress import count_removed
from roadlake.archive.formats import read_checked, read_table
from roadlake.archive.layer import Layer
from roadlake.archive.reading import may_hold_times
from roadlake.archive.replacing import replace_each
from roadlake.base.clock import DAY_MS, Period
from roadlake.base.failures import Failures
from roadlake.errors import (
    InputError,
    MissingFileError,
    RoadlakeError,
)
from roadlake.lake.catalog.database import in_chunks
from roadlake.lake.catalog.schema import files
from roadlake.lake.files import is_live
from roadlake.lake.snapshots import take_snapshot
from roadlake.project import Project
from roadlake.roads.corrections import remove_rows
from roadlake.roads.result_files import day_in_path, starts_of, times_of
from roadlake.roads.results import Results, of_files
from roadlake.roads.trips.tables import TABLES as TRIP_TABLES

log = logging.getLogger(__name__)

ARCHIVED, MATCHED = ("records", "quarantine"), ("pieces", "fixes", *TRIP_TABLES)
_WHO_AND_WHEN = "vehicle_id", "timestamp", "_received", "start", "end"
_of_trips = files.c.kind.in_(list(TRIP_TABLES))
_FOLDERS = {"archive": "records", "quarantine": "quarantine"}

#: The rows of a table that hold an erased vehicle, by erasure.
Hits = dict[str, set[int]]


@dataclass
class ErasureSearch:
    project: Project
    erased: Erased
    #: Those that are being carried out. The others have left nothing behind.
    due: list[Erasure]
    #: What could not be searched or changed, and why.
    problems: dict[str, str] = field(default_factory=dict)
    #: The layers and result sets among that.
    unsearched: set[str] = field(default_factory=set)
    _found: dict[str, Hits] = field(default_factory=dict)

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
                hits = self._search(file.kind, file.owner, file.path)
                if hits and file.kind in MATCHED:
                    hits = self._hits(file.kind, file.owner, self._current_rows(file))
            if hits:
                yield file, hits

    def remove(self, wanted: sa.ColumnElement[bool]) -> None:
        """From matches too: their fixes may have expired, or the engine may be down."""
        for kinds in (ARCHIVED, MATCHED):
            find = partial(self._searchable, wanted & files.c.kind.in_(kinds) & ~_of_trips)
            replace_each(find, self._replace, self._alone)

    def remove_trips(self, view: Project, wanted: sa.ColumnElement[bool]) -> None:
        """The stage takes the vehicle out wherever it can run. Elsewhere its spells are cut out."""
        stage, owner = view.pipeline.trips, view.trip_days.owner
        with self.trying("trips", owner):
            stage.run()

        def remove(file: sa.Row) -> None:
            if self._search(file.kind, owner, file.path):
                day = day_in_path(file.path)
                results = Results(view.lake, view.result_sets.serving_at(day))
                stage.remove(day, partial(self._unwanted_spells, results, "trips" in self.problems))

        ours = wanted & (files.c.kind == "spells") & (files.c.owner == owner)
        replace_each(partial(self._searchable, ours), remove, lambda _: self.trying("trips", owner))
        with self.trying("trips", owner):
            stage.run()
        with self.trying("loads"):
            view.pipeline.load_trips()

    def delete_leftovers(self, wanted: sa.ColumnElement[bool], erasure_ids: list[str]) -> None:
        """Replaced and abandoned files, journals and old snapshots, with no day of grace."""
        lake = self.project.lake
        self._give_up_pending()
        # A rebuild from the new snapshot needs nothing that was dropped before it began.
        is_past = ((files.c.state == "dropped") & wanted) | (files.c.kind == "snapshot")
        past = lake.catalog.rows(files.select().where(is_past, files.c.state != "pending"))
        self._give_up_pending()  # Another snapshot may just have begun.
        take_snapshot(lake)
        for chunk in in_chunks(past):
            doomed = []
            for file in chunk:
                with self.trying("replaced files", file.owner):
                    if (hits := self._leftover_hits(file)) != {}:
                        doomed.append((file, hits))
            stuck = lake.delete([file.path for file, _ in doomed])
            with lake.catalog.write() as tx:
                for file, hits in doomed:
                    if file.path in stuck:
                        self.problems.setdefault("replaced files", str(stuck[file.path]))
                        self.unsearched.update([file.owner] if file.owner else [])
                    elif file.checksum:  # Or its writer may still be at work, so the row stays.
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
        starts, ends = zip(*(each.period for each in self.due), strict=True)
        period = Period(min(starts), max(ends))
        # A piece may begin in the day before its window.
        days = Period(period.start - DAY_MS, period.end + DAY_MS)
        found = [
            file
            for file in lake.catalog.rows(live.where(may_hold_times(self.project.layers, period)))
            if file.kind in ARCHIVED or days.start <= day_in_path(file.path) < days.end
        ]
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
                not asked_at < file.state_since <= lake.catalog.now_ms()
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
            return {} if file.path.startswith(("maps/", "tables/")) else None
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
            return self._search(kind, owner, path)
        except MissingFileError:
            return {}
        except (RoadlakeError, KeyError):  # It may be of another codec, and lack a column.
            return None

    def _search(self, kind: str, owner: str, path: str) -> Hits:
        """Files never change, so one that had hits is not read again once it is dropped."""
        if path in self._found:
            return self._found[path]
        is_plain = kind == "records" and self._layer(owner).settings.holds_single_fixes
        columns = _WHO_AND_WHEN if is_plain or kind in MATCHED else None
        if hits := self._hits(kind, owner, read_table(self.project.lake, path, columns)):
            self._found[path] = hits
        return hits

    def _hits(self, kind: str, owner: str, table: pa.Table) -> Hits:
        if kind in ARCHIVED:
            return self.erased.in_records(self._layer(owner), table, kind == "quarantine").rows
        times = ("start", "end") if "start" in table.column_names else ("timestamp", "timestamp")
        return self._hits_between(table, *times)

    def _hits_between(self, table: pa.Table, first: str, last: str) -> Hits:
        found = self.erased.in_matches(table["vehicle_id"], table[first], table[last])
        rows = {each.id: set(np.flatnonzero(found.get(each.id, ())).tolist()) for each in self.due}
        return {erasure_id: ours for erasure_id, ours in rows.items() if ours}

    def _replace(self, file: sa.Row) -> list[str] | None:
        """Returns the ids of new files that need no search."""
        lake = self.project.lake
        if not self._search(file.kind, file.owner, file.path):
            return None
        if file.kind in ARCHIVED:
            return thin_out(self._layer(file.owner), file, read_checked(lake, file))
        for results in self._results_of(file):
            gone = remove_rows(results, file.kind, file.id, partial(self._unwanted, results))
            hits = self._hits(file.kind, file.owner, gone) if gone else {}
            with lake.catalog.write() as tx:
                count_removed(tx, {(each, file.kind): len(rows) for each, rows in hits.items()})
        return []

    def _unwanted(self, results: Results, rows: pa.Table) -> np.ndarray:
        """A piece that was matched without the erased fixes may lead across their period."""

        def flags(first: str, last: str) -> np.ndarray:
            hits = self._hits_between(rows, first, last).values()
            return np.isin(np.arange(len(rows)), list(set().union(*hits)))

        if "start" not in rows.column_names:
            return flags("timestamp", "timestamp")
        is_archive_clean = not any(layer in self.unsearched for layer in results.result_set.layers)
        up_to_date = results.up_to_date(np.unique(starts_of(rows)).tolist()) * is_archive_clean
        may_hold_fixes = ~np.isin(starts_of(rows), up_to_date)
        return (
            flags("start", "start") | flags("end", "end") | flags("start", "end") & may_hold_fixes
        )

    def _unwanted_spells(self, results: Results, is_behind: bool, spells: pa.Table) -> np.ndarray:
        ends = times_of(spells, "end")
        starts = ends - ends % results.result_set.window_ms
        # A spell that was not found anew counts as one of a window that is not up to date.
        starts = np.full(len(spells), -1) if is_behind else starts
        return self._unwanted(results, spells.append_column("window_start", [starts]))

    def _current_rows(self, file: sa.Row) -> pa.Table:
        """Without those that late data has replaced."""
        for results in self._results_of(file):
            with results.lake.catalog.read() as tx:
                parts = results.find(tx, file.kind, of_files([file.id]))
            for part in parts:
                return results.read(part, ["window_start", *_WHO_AND_WHEN])
        return read_table(self.project.lake, file.path, _WHO_AND_WHEN)

    def _results_of(self, file: sa.Row) -> list[Results]:
        sets = self.project.all_result_sets()
        return [Results(self.project.lake, each) for each in sets if each.id == file.owner]

    def _layer(self, name: str) -> Layer:
        if name not in self.project.settings.layers:
            raise InputError(
                f"The archive holds a layer {name} that roadlake.yaml no longer has.\n"
                "Put its settings back."
            )
        return self.project.layer(name)
