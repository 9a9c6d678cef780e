"""Keep PostGIS, or the GeoPackage that stands in for it, up to date with a project's results."""

import hashlib
import logging
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from roadlake.base.clock import ALWAYS, DAY_MS, Period, day_of
from roadlake.base.locks import file_lock
from roadlake.base.parquet import Among, is_among
from roadlake.base.retry import despite_conflicts
from roadlake.lake.catalog.database import get_fact, set_fact
from roadlake.maps.graph import RoadGraph
from roadlake.maps.segments import describe_segments
from roadlake.matching.paths import piece_geometries
from roadlake.roads.base_maps import Maps
from roadlake.roads.changes import Change, changes_between
from roadlake.roads.postgis.database import PostgisDatabase, Shown, open_database
from roadlake.roads.postgis.geopackage import write_geopackage
from roadlake.roads.postgis.trips import load_trips
from roadlake.roads.result_files import starts_of
from roadlake.roads.result_sets import ResultSet, ResultSets
from roadlake.roads.results import PIECES_AT_ONCE, Counters, Results
from roadlake.roads.schema import trip_days, windows
from roadlake.roads.speeds import SPEEDS, describe_speeds
from roadlake.roads.trips.days import TripDays
from roadlake.roads.windows import LOAD_TARGET
from roadlake.settings.choices import of_profile

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PostgisLoads:
    sets: ResultSets
    maps: Maps
    url: str
    keep_days: int

    def notice_losses(self) -> None:
        """Make the kept days due again if the database is new, or has lost its schema."""
        if self.sets.active():
            with open_database(self.url, self.sets.lake.ownership) as database:
                _load_into(self.sets, f"{database.identity} {self.keep_days}", self.keep_days)

    def load(self, result_set: ResultSet, due: Counters) -> None:
        with open_database(self.url, self.sets.lake.ownership) as database:
            self._load(database, result_set, due)

    def load_trips(self, days: TripDays) -> None:
        with open_database(self.url, self.sets.lake.ownership) as database:
            load_trips(database, days, self.keep_days)

    def tidy(self) -> None:
        """Show the active set, and drop the rows of sets and maps that are gone."""
        with open_database(self.url, self.sets.lake.ownership) as database:
            self._show_active(database)

    def _load(self, database: PostgisDatabase, result_set: ResultSet, due: Counters) -> None:
        results = Results(self.sets.lake, result_set)
        active = self.sets.require_active()
        is_new_map = active.map_id != result_set.map_id and not result_set.activated_at
        if is_new_map and result_set.profile == "car":
            self._load_crosswalk(database, active.map_id, result_set.map_id)
        # The sets that serve share the days that are kept.
        sharing = [each for each, _ in self.sets.serving()] if result_set.serves else [result_set]
        oldest = self.sets.oldest_of_newest_days(sharing[-1], self.keep_days)
        for portion in results.portions("pieces", due, PIECES_AT_ONCE):
            if min(portion) >= oldest:
                despite_conflicts(partial(self._load_portion, database, results, portion))
            if result_set.serves:  # Before the mark, so that a crash cannot skip it.
                self._show_active(database)
            results.mark("loaded", portion)
        for each in sharing if oldest != ALWAYS.end else []:
            database.keep_days(each.id, day_of(oldest))

    def _load_portion(self, database: PostgisDatabase, results: Results, due: Counters) -> None:
        result_set, graph = results.result_set, self.maps.graph(results.result_set.map_id)
        stored = database.counters(result_set.id, due)
        with self.sets.lake.catalog.read() as tx:
            changes = changes_between(tx, result_set.id, "loaded", stored, due)
        speeds = _only_changed(results.read_windows("speeds", due, SPEEDS), changes, "segment")
        load_segments(database, result_set.graph_name, graph, speeds["segment"].to_numpy())
        vehicles = Among("vehicle_id", [id for each in changes.values() for id in each.vehicles])
        parts = results.parts_of("pieces", due)
        tables = results.read_each(parts, vehicles if len(changes) == len(due) else None)
        pieces = (_only_changed(table, changes, "vehicle_id") for table in tables)
        traces = (p.append_column("geometry", piece_geometries(graph, p)) for p in pieces if len(p))
        done = database.replace_windows(
            result_set.id, result_set.graph_name, due, speeds, traces, changes
        )
        log.info("Loaded %d speeds and %d traces into PostGIS", done.speed_rows, done.trace_rows)

    def _load_crosswalk(self, database: PostgisDatabase, old_map: str, new_map: str) -> None:
        if not database.has_crosswalk(old_map, new_map):
            rows = self.maps.diff(old_map, new_map).open_crosswalk
            for map_id, name in ((old_map, "old_segment"), (new_map, "new_segment")):
                load_segments(database, map_id, self.maps.graph(map_id), rows[name].to_numpy())
            database.load_crosswalk(old_map, new_map, rows)

    def _show_active(self, database: PostgisDatabase) -> None:
        if spans := self.sets.serving():
            *earlier, (active, _) = spans
            lineup = [Shown(each.id, each.map_id, period.end) for each, period in earlier]
            lineup.append(Shown(active.id, active.map_id))
            database.activate(lineup, active.activated_at, active.profile)
        database.keep_only(self.sets.graphs_of_all_profiles())


@dataclass(frozen=True)
class GeopackageLoads:
    """The file holds each segment's newest speed from the newest 24 hours that were measured."""

    sets: ResultSets
    maps: Maps
    path: Path
    lock: Path

    def notice_losses(self) -> None:
        target = hashlib.sha256(bytes(self.path)).hexdigest()
        _load_into(self.sets, target, kept_days=1, is_empty=not self.path.exists())

    def load_trips(self, days: TripDays) -> None:
        """The file holds only speeds."""

    def tidy(self) -> None:
        """The file never holds more than the active set."""

    def load(self, result_set: ResultSet, due: Counters) -> None:
        results = Results(self.sets.lake, result_set)
        if result_set.serves:
            # Whoever writes last has then also read last.
            with file_lock(self.lock):
                newest = self.sets.newest_measured(self.sets.require_active())
                # All rows are on one map: that of the newest window.
                since, source = newest - DAY_MS + 1, self.sets.serving_at(newest)
                if max(due) >= since and source.id == result_set.id:
                    graph = self.maps.graph(result_set.map_id)
                    latest = _latest_speeds(results, graph, source.served.overlap(Period(since)))
                    write_geopackage(self.path, describe_speeds(graph, latest))
        results.mark("loaded", due)


Loads = PostgisLoads | GeopackageLoads


def load_segments(
    database: PostgisDatabase, map_id: str, graph: RoadGraph, segments: np.ndarray
) -> None:
    """PostGIS gets a segment when a row first names it, since a fleet may drive few of a map's."""
    database.load_segments(map_id, segments, partial(describe_segments, graph))


def _load_into(sets: ResultSets, target: str, kept_days: int, is_empty: bool = False) -> None:
    """Name where loads go. If that is new or empty, the newest days are due for it."""
    fact = of_profile(LOAD_TARGET, sets.profile)
    if sets.lake.catalog.fact(fact) == target and not is_empty:
        return
    since = {each.id: sets.oldest_of_newest_days(each, kept_days) for each in sets.all()}
    with sets.lake.catalog.write() as tx:
        if get_fact(tx, fact) != target:
            tx.execute(trip_days.update().filter_by(profile=sets.profile), {"is_loaded": False})
        set_fact(tx, fact, target)
        for set_id, start in since.items():
            kept = windows.update().filter_by(result_set=set_id).where(windows.c.start >= start)
            tx.execute(kept.values(loaded=0))


def _only_changed(rows: pa.Table, changes: dict[int, Change], column: str) -> pa.Table:
    """All rows of the windows that are loaded whole."""
    if not changes:
        return rows
    starts, is_wanted = starts_of(rows), np.ones(len(rows), bool)
    for start, change in changes.items():
        ours = np.flatnonzero(starts == start)
        named = Among(column, change.segments if column == "segment" else change.vehicles)
        is_wanted[ours] = is_among(rows.select([column]).take(ours), named)
    return rows.filter(is_wanted)


def _latest_speeds(results: Results, graph: RoadGraph, period: Period) -> pa.Table:
    newest_start = np.full(graph.segment_count, Period().start)
    candidates = SPEEDS.empty_table()
    for part in results.parts("speeds", period):
        speeds = results.read(part)
        np.maximum.at(newest_start, speeds["segment"].to_numpy(), starts_of(speeds))
        candidates = pa.concat_tables([candidates, speeds])
        is_newest = starts_of(candidates) == newest_start[candidates["segment"].to_numpy()]
        candidates = candidates.filter(is_newest).combine_chunks()
    return candidates.sort_by("segment")
