"""Trips for others: each has a random id of its own, and ends at junctions away from its stops."""

import secrets
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from roadlake.archive.rows import Rows
from roadlake.base.clock import DAY_MS, Period
from roadlake.base.parquet import Among
from roadlake.errors import InputError
from roadlake.maps.earth import to_lon_lat, to_xyz_m
from roadlake.maps.graph import RoadGraph
from roadlake.maps.runs import expand_runs
from roadlake.roads.base_maps import Maps
from roadlake.roads.result_files import times_of
from roadlake.roads.result_sets import ResultSets
from roadlake.roads.results import Results
from roadlake.roads.trips.days import TripDays
from roadlake.roads.trips.tables import ENDS, TRIPS

SHARED_TRIPS = pa.schema(
    [
        ("trip_id", pa.string()),
        *map(TRIPS.field, ["start", "end", "distance_m", "matched_m", "duration_s", *ENDS]),
        TRIPS.field("profile"),
    ]
)
LEAST_TRIM_M, MOST_TRIM_M = 100, 100_000

_TRIPS_AT_ONCE = 10_000
_COLUMNS = ["window_start", "vehicle_id", "segments", "entry_m", "exit_m", "exit_time"]
_AT_JUNCTION_M = 0.1
# A passage over a segment, with the junction at that segment's end.
_PASSAGE = np.dtype(
    [
        *((name, "i8") for name in ("vehicle", "time_ms")),
        ("is_through", "?"),
        ("length_m", "f8"),
        ("junction", "f8", 3),
    ]
)


@dataclass(frozen=True)
class Sharing:
    days: TripDays
    sets: ResultSets
    maps: Maps
    trim_m: float

    def __post_init__(self) -> None:
        if not LEAST_TRIM_M <= self.trim_m <= MOST_TRIM_M:
            raise InputError(f"Trim from {LEAST_TRIM_M} to {MOST_TRIM_M:,} metres off each end.")

    def rows(self, trips: Rows) -> Rows:
        """In the order of time, which says nothing of who drove."""

        def tables() -> Iterator[pa.Table]:
            rng = np.random.default_rng(secrets.randbits(128))
            for day in trips:
                day = day.filter(~self._have_two_trackers(day))
                firsts = range(0, len(day), _TRIPS_AT_ONCE)
                parts = (self._trimmed(day.slice(first, _TRIPS_AT_ONCE), rng) for first in firsts)
                shared = pa.concat_tables([SHARED_TRIPS.empty_table(), *parts])
                yield shared.sort_by([("start", "ascending"), ("trip_id", "ascending")])

        return Rows([SHARED_TRIPS], tables)

    def _have_two_trackers(self, trips: pa.Table) -> np.ndarray:
        """Their pieces cannot be told apart, and might give away the other one's stops."""
        first, last = times_of(trips, "start").min(), times_of(trips, "end").max()
        days = self.days.within(Period(int(first - first % DAY_MS), int(last) + 1))
        shared = [pa.array([], pa.string())]
        for spells in (self.days.read(day, "spells") for day in days):
            shared.append(pc.unique(spells.filter(pc.field("tracker") > 0)["vehicle_id"]))
        return np.asarray(pc.is_in(trips["vehicle_id"], pa.concat_arrays(shared)), bool)

    def _trimmed(self, trips: pa.Table, rng: np.random.Generator) -> pa.Table:
        vehicles = pc.unique(trips["vehicle_id"])
        starts, ends = times_of(trips, "start"), times_of(trips, "end")
        passages = self._passages(vehicles, Period(int(starts.min()), int(ends.max()) + 1))
        owner = pc.index_in(trips["vehicle_id"], vehicles).to_numpy().astype(np.int64)
        keys = (passages["vehicle"] << 44) + passages["time_ms"]
        first, end = (np.searchsorted(keys, (owner << 44) + times) for times in (starts, ends))
        trip, place = expand_runs(end - first)
        row = first[trip] + place

        # A radius that varies gives no circle whose centre could be found.
        is_clear = passages["is_through"][row]
        for name in ("start", "end"):
            hidden = to_xyz_m(trips[f"{name}_lon"].to_numpy(), trips[f"{name}_lat"].to_numpy())
            away_m = np.linalg.norm(passages["junction"][row] - hidden[trip], axis=1)
            is_clear &= away_m >= rng.uniform(self.trim_m, 2 * self.trim_m, len(trips))[trip]
        first, last = np.full(len(trips), len(passages)), np.full(len(trips), -1)
        np.minimum.at(first, trip[is_clear], row[is_clear])
        np.maximum.at(last, trip[is_clear], row[is_clear])
        first, last = first[is_left := first < last], last[is_left]

        along_m = np.cumsum(passages["length_m"])
        matched_m = along_m[last] - along_m[first]
        a, b = passages[first], passages[last]
        # Where pieces do not meet, a straight line leads from junction to junction.
        through = np.flatnonzero(passages["is_through"])
        crow_m = np.linalg.norm(np.diff(passages["junction"][through], axis=0), axis=1)
        lacking_m = np.zeros(len(passages))
        lacking_m[through[1:]] = np.maximum(crow_m - np.diff(along_m[through]), 0)
        lacking_m = np.cumsum(lacking_m)
        columns = [
            [secrets.token_hex(12) for _ in first],
            *(each["time_ms"].copy() for each in (a, b)),
            (matched_m + lacking_m[last] - lacking_m[first]).round(1),
            matched_m.round(1),
            (b["time_ms"] - a["time_ms"]) / 1000,
            *(degrees.round(6) for each in (a, b) for degrees in to_lon_lat(each["junction"])),
            pa.repeat(self.days.profile, len(first)),
        ]
        return pa.table(columns, schema=SHARED_TRIPS)

    def _passages(self, vehicles: pa.Array, period: Period) -> np.ndarray:
        """By vehicle and time."""
        found, among = [np.empty(0, _PASSAGE)], Among("vehicle_id", vehicles.to_pylist())
        for each, its_time in self.sets.serving(period):
            results, graph = Results(self.sets.lake, each), self.maps.graph(each.map_id)
            start = its_time.start - its_time.start % each.window_ms
            parts = results.parts("pieces", Period(start, its_time.end))
            for pieces in results.read_each(parts, among, _COLUMNS):
                found.append(_passages_of(pieces, vehicles, graph))
        passages = np.concatenate(found)
        return passages[np.lexsort((passages["time_ms"], passages["vehicle"]))]


def _passages_of(pieces: pa.Table, vehicles: pa.Array, graph: RoadGraph) -> np.ndarray:
    segment, entry_m, exit_m = (pc.list_flatten(pieces[name]).to_numpy() for name in _COLUMNS[2:5])
    piece = pc.list_parent_indices(pieces["segments"]).to_numpy()
    passages = np.empty(len(segment), _PASSAGE)
    passages["vehicle"] = pc.index_in(pieces["vehicle_id"], vehicles).to_numpy()[piece]
    passages["time_ms"] = pc.list_flatten(pieces["exit_time"]).cast(pa.int64()).to_numpy()
    passages["is_through"] = exit_m >= graph.segment_length_m[segment] - _AT_JUNCTION_M
    passages["length_m"] = exit_m - entry_m
    passages["junction"] = graph.point_xyz_cm[graph.segment_to_point[segment]] / 100
    return passages
