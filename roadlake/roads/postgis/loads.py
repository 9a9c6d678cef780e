"""Keep PostGIS, or the GeoPackage that stands in for it, up to date with a project's speeds."""

import hashlib
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from roadlake.base.clock import DAY_MS, Period, day_of
from roadlake.base.locks import file_lock
from roadlake.maps.graph import RoadGraph
from roadlake.maps.segments import describe_segments
from roadlake.matching.paths import piece_geometries
from roadlake.matching.tables import PIECES
from roadlake.roads.base_maps import Maps
from roadlake.roads.postgis.database import PostgisDatabase, open_database
from roadlake.roads.postgis.geopackage import write_geopackage
from roadlake.roads.result_sets import ResultSet, ResultSets
from roadlake.roads.results import PIECES_AT_ONCE, Results
from roadlake.roads.speeds import SPEEDS, describe_speeds

log = logging.getLogger(__name__)

_SEGMENTS_AT_ONCE = 200_000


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
                self.sets.load_into(f"{database.identity} {self.keep_days}", self.keep_days)

    def load(self, result_set: ResultSet, due: dict[int, int]) -> None:
        with open_database(self.url, self.sets.lake.ownership) as database:
            self._load(database, result_set, due)

    def tidy(self) -> None:
        """Show the active set, and drop the rows of sets and maps that are gone."""
        with open_database(self.url, self.sets.lake.ownership) as database:
            self._show_active(database)

    def _load(self, database: PostgisDatabase, result_set: ResultSet, due: dict[int, int]) -> None:
        results, graph = Results(self.sets.lake, result_set), self.maps.graph(result_set.map_id)
        self._load_map(database, result_set.map_id)
        old_map, new_map = self.sets.require_active().map_id, result_set.map_id
        if old_map != new_map and not result_set.activated_at:
            self._load_map(database, old_map)
            database.load_crosswalk(
                old_map, new_map, lambda: self.maps.diff(old_map, new_map).crosswalk
            )
        oldest = self.sets.oldest_of_newest_days(result_set, self.keep_days)
        for portion in results.portions("pieces", due, PIECES_AT_ONCE):
            if min(portion) >= oldest:
                pieces = results.read_windows("pieces", portion, PIECES)
                traces = pieces.append_column("geometry", piece_geometries(graph, pieces))
                speeds = results.read_windows("speeds", portion, SPEEDS)
                database.replace_windows(result_set.id, result_set.map_id, portion, speeds, traces)
                log.info("Loaded %d speeds and %d traces into PostGIS", len(speeds), len(traces))
            if result_set.active:  # Before the mark, so that a crash cannot skip it.
                self._show_active(database)
            results.mark("loaded", portion)
        database.keep_days(result_set.id, day_of(oldest))

    def _show_active(self, database: PostgisDatabase) -> None:
        active, *others = self.sets.all()
        self._load_map(database, active.map_id)
        database.activate(active.id, active.map_id, active.activated_at)
        database.keep_only({each.id: each.map_id for each in (active, *others)})

    def _load_map(self, database: PostgisDatabase, map_id: str) -> None:
        if not database.has_map(map_id):
            database.load_map(map_id, _segments(self.maps.graph(map_id)))


@dataclass(frozen=True)
class GeopackageLoads:
    """The file holds each segment's newest speed from the newest 24 hours that were measured."""

    sets: ResultSets
    maps: Maps
    path: Path
    lock: Path

    def notice_losses(self) -> None:
        target = hashlib.sha256(bytes(self.path)).hexdigest()
        self.sets.load_into(target, kept_days=1, is_empty=not self.path.exists())

    def tidy(self) -> None:
        """The file never holds more than the active set."""

    def load(self, result_set: ResultSet, due: dict[int, int]) -> None:
        results = Results(self.sets.lake, result_set)
        if result_set.active:
            # Whoever writes last has then also read last.
            with file_lock(self.lock):
                since = self.sets.newest_measured(result_set) - DAY_MS + 1
                if max(due) >= since and self.sets.require_active().id == result_set.id:
                    graph = self.maps.graph(result_set.map_id)
                    latest = _latest_speeds(results, graph, Period(start=since))
                    write_geopackage(self.path, describe_speeds(graph, latest))
        results.mark("loaded", due)


Loads = PostgisLoads | GeopackageLoads


def _segments(graph: RoadGraph) -> Iterator[pa.Table]:
    for first in range(0, graph.segment_count, _SEGMENTS_AT_ONCE):
        last = min(first + _SEGMENTS_AT_ONCE, graph.segment_count)
        yield describe_segments(graph, np.arange(first, last))


def _latest_speeds(results: Results, graph: RoadGraph, period: Period) -> pa.Table:
    newest_start = np.full(graph.segment_count, Period().start)
    candidates = SPEEDS.empty_table()
    for part in results.parts("speeds", period):
        speeds = results.read(part)
        np.maximum.at(newest_start, speeds["segment"].to_numpy(), _starts(speeds))
        candidates = pa.concat_tables([candidates, speeds])
        is_newest = _starts(candidates) == newest_start[candidates["segment"].to_numpy()]
        candidates = candidates.filter(is_newest).combine_chunks()
    return candidates.sort_by("segment")


def _starts(speeds: pa.Table) -> np.ndarray:
    return speeds["window_start"].cast(pa.int64()).to_numpy()
