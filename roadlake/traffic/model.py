"""One result set's speeds as people ask for them: measured, typical, and at a given time."""

import threading
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from roadlake.base.clock import DAY_MS, Period
from roadlake.base.parquet import Among
from roadlake.maps.graph import RoadGraph
from roadlake.maps.segments import ABOUT_ROAD, SEGMENTS, describe_segments
from roadlake.roads.result_sets import ResultSet, ResultSets
from roadlake.roads.results import Results
from roadlake.traffic.forecast import FORGOTTEN_MS, Forecast, forecasts
from roadlake.traffic.profile import DRIVEN, Profile
from roadlake.traffic.stored import ROADS, TALLIES, StoredProfile, stored_profile
from roadlake.traffic.week import SLOTS
from roadlake.traffic.window_speeds import WindowSpeeds

PROFILES = pa.schema(
    [
        *map(SEGMENTS.field, ["way_id", "from_node", "to_node", "length_m"]),
        *map(DRIVEN.field, ["free_flow_kmh", "p15_kmh", "p50_kmh", "p85_kmh", "traversals"]),
        # One entry for each quarter-hour from Monday 00:00 in `timezone`.
        ("typical_kmh", pa.list_(pa.float32(), SLOTS)),
        ("slot_traversals", pa.list_(pa.int32(), SLOTS)),
        ("timezone", pa.string()),
        *ABOUT_ROAD,
    ]
)

_WEEKS_AT_ONCE = 2000


class TrafficModel:
    def __init__(self, sets: ResultSets, result_set: ResultSet, graph: RoadGraph) -> None:
        self._sets, self.result_set, self.graph = sets, result_set, graph
        self._results = Results(sets.lake, result_set)
        self._windows, self._lock = WindowSpeeds(self._results), threading.Lock()
        self._loaded: tuple[str | None, Profile] | None = None

    def profile(self) -> Profile:
        """The newest one. Before the first training, it holds the map's own speeds."""
        with self._lock:
            stored = stored_profile(self._sets, self.result_set)
            if self._loaded is None or self._loaded[0] != stored.id:
                self._loaded = stored.id, self._load(stored)
            return self._loaded[1]

    def _load(self, stored: StoredProfile) -> Profile:
        if stored.id is None:
            return Profile.untrained(self.graph)
        opening = self._sets.lake.opening
        with opening(stored.file(ROADS).path) as file:
            driven = pq.ParquetFile(file, page_checksum_verification=True).read()
        return Profile(self.graph, driven, partial(opening, stored.file(TALLIES).path))

    def measured(
        self, period: Period, min_vehicles: int = 1, segments: list[int] | None = None
    ) -> Iterator[pa.Table]:
        among = None if segments is None else Among("segment", segments)
        parts = self._results.parts("speeds", period)
        for speeds in self._results.read_in_order("speeds", parts, among):
            yield speeds.filter(pc.field("vehicles") >= min_vehicles)

    def forecasts(
        self, times_ms: Sequence[int], min_vehicles: int = 1, few: np.ndarray | None = None
    ) -> Iterator[Forecast]:
        """Windows with fewer vehicles are not used: they would show when a single one passed.

        With a `few` ascending segments, the forecasts' arrays have just those.
        """
        width, now = self.result_set.window_ms, self._sets.lake.catalog.now_ms()
        profile = self.profile() if few is None else self.profile().of_few(few)
        # Times that lie far apart must not read all that is between them.
        for _, group in groupby(times_ms, lambda time: (time - times_ms[0]) // DAY_MS):
            times = list(group)
            recent = Period(min(times) - FORGOTTEN_MS - width + 1, max(times) + 1)
            windows = self._windows.within(recent, few)
            yield from forecasts(profile, windows, width, times, now, min_vehicles)

    def profiles(self) -> Iterator[pa.Table]:
        profile = self.profile()
        for first in range(0, len(profile.driven), _WEEKS_AT_ONCE):
            driven = profile.driven.slice(first, _WEEKS_AT_ONCE)
            segments = driven["segment"].to_numpy()
            kmh, traversals = profile.weeks(segments)
            tables = driven, describe_segments(self.graph, segments)
            columns = {name: table[name] for table in tables for name in table.column_names} | {
                "typical_kmh": _by_slot(kmh.astype(np.float32)),
                "slot_traversals": _by_slot(traversals.astype(np.int32)),
                "timezone": pa.repeat(profile.zone, len(driven)),
            }
            yield pa.table(columns, schema=PROFILES)


def _by_slot(values: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(values.ravel(), SLOTS)
