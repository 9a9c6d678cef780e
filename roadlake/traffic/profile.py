"""A speed profile: how long each segment typically takes in each slot of the week.

That time is the product of three parts, each of which borrows where its data is thin:
the segment's own pace, the weekly rhythm of its road class, and its own departure from that.
"""

import copy
import json
from collections.abc import Callable, Iterator
from functools import lru_cache

import numpy as np
import pyarrow as pa

from roadlake.maps.graph import RoadGraph
from roadlake.traffic.borrowing import narrow_down, trust
from roadlake.traffic.cells import Cells, KeptCells, OpenTallies, read_cells
from roadlake.traffic.week import SLOTS, neighbourhoods

#: One row for each segment that was driven. What holds for classes is in the metadata.
DRIVEN = pa.schema(
    [
        ("segment", pa.int32()),
        ("p15_kmh", pa.float32()),
        ("p50_kmh", pa.float32()),
        ("p85_kmh", pa.float32()),
        ("vehicles", pa.int32()),
        ("traversals", pa.int64()),
        ("pass_s", pa.float32()),
        ("free_flow_kmh", pa.float32()),
    ]
)
_METADATA_KEY = b"roadlake.profile"

# How much evidence weighs as much as what is borrowed.
_CLASS_DOUBT_S = 300.0
_RHYTHM_DOUBT_S = np.array(3600.0)
_PACE_DOUBT_PASSES = 1.0
_SLOT_DOUBT_PASSES = 30.0
_FREE_FLOW_DOUBT_PASSES = 5.0

# The roads count as empty in the quickest slots that hold this share of the driving.
_QUIET_SHARE = 0.2
# A road may be jammed just then, so its free flow is at least this much of its 85th percentile.
_LEAST_OF_P85 = 0.75

# So many slots' departures are kept, or as many as have so many values.
_LEAST_SLOTS_KEPT, _VALUES_KEPT = 32, 8_000_000
_ALL = slice(None)
_BY_SEGMENT = (
    *("length_m", "free_flow_kmh", "traversals", "vehicles"),
    *("_class", "_similar_s", "pass_s"),
)


class Profile:
    """Arrays have one entry for each segment of the map."""

    def __init__(self, graph: RoadGraph, driven: pa.Table, tallies: OpenTallies | None) -> None:
        classes = json.loads(driven.schema.metadata[_METADATA_KEY])
        self.graph, self.driven = graph, driven
        self.zone: str = classes["zone"]
        self.length_m = graph.segment_length_m
        self._segments, self._class = driven["segment"].to_numpy(), _classes(graph)
        self._cells = KeptCells(graph, tallies, self._segments)
        self._rhythm = np.array(classes["rhythm"])
        self._similar_s = _default_s(graph) * self._of_class(classes["pace"])
        self.pass_s = self._filled("pass_s", self._similar_s.copy())
        free_kmh = 3.6 * graph.segment_speed_mps * self._of_class(classes["free_flow"])
        self.free_flow_kmh = self._filled("free_flow_kmh", free_kmh)
        self.traversals = self._filled("traversals", np.zeros(graph.segment_count, np.int64))
        self.vehicles = self._filled("vehicles", np.zeros(graph.segment_count, np.int32))
        self._pace = np.array(classes["pace"])
        self._class_vehicles = np.zeros(len(self._pace), np.int32)
        np.maximum.at(
            self._class_vehicles, self._class[self._segments], self.vehicles[self._segments]
        )
        kept = max(_LEAST_SLOTS_KEPT, _VALUES_KEPT // (len(driven) + 1))
        self._departures: Callable[[int], np.ndarray] = lru_cache(kept)(self._departures_in)

    @classmethod
    def untrained(cls, graph: RoadGraph) -> "Profile":
        ones = np.ones(len(graph.highways))
        driven = _with_classes(DRIVEN.empty_table(), "UTC", ones, ones, np.ones((len(ones), SLOTS)))
        return cls(graph, driven, None)

    def typical_s(self, slot: int) -> np.ndarray:
        """The time of one pass of every segment."""
        seconds = self.pass_s * self._rhythm[self._class, slot]
        seconds[self._segments] *= self._departures(slot)
        return seconds

    def similar_s(self, slot: int, min_vehicles: int) -> np.ndarray:
        """The same, as if nobody had driven them. A class with fewer vehicles has the map's."""
        is_known = self._class_vehicles >= min_vehicles
        return (
            self._similar_s * np.where(is_known, self._rhythm[:, slot], 1 / self._pace)[self._class]
        )

    def rough_s(self, segments: np.ndarray, slots: np.ndarray | int) -> np.ndarray:
        """Without the segments' own departures from their class, so it reads no file."""
        return self.pass_s[segments] * self._rhythm[self._class[segments], slots]

    def weeks(self, segments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Typical km/h and traversals, each as `[segment, slot]`, of a few ascending segments."""
        usual_s, departures, traversals = self._weeks(segments)
        return 3.6 * self.length_m[segments, None] / (usual_s * departures), traversals

    def of_few(self, segments: np.ndarray) -> "Profile":
        """For forecasts of a few ascending segments, which it numbers from 0. Slots cost little."""
        few, (_, departures, _) = copy.copy(self), self._weeks(segments)
        for name in _BY_SEGMENT:
            setattr(few, name, getattr(self, name)[segments])
        few._segments, few._departures = np.arange(len(segments)), lambda slot: departures[:, slot]
        return few

    def _weeks(self, segments: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        taken_s, expected_s, traversals = np.zeros((3, SLOTS, len(segments)))
        wanted = np.searchsorted(self._segments, segments).astype(np.int32)
        wanted[np.append(self._segments, -1)[wanted] != segments] = -1
        for slot, cells in self._cells.of(range(SLOTS), self.rough_s):
            row = np.minimum(np.searchsorted(cells.place, wanted), len(cells.place) - 1)
            row = row[is_found := cells.place[row] == wanted]
            for sums, values in zip((taken_s, expected_s, traversals), cells[1:], strict=True):
                sums[slot, is_found] = values[row]
        pass_s = self.pass_s[segments, None]
        used = np.flatnonzero(taken_s.any(axis=1) | expected_s.any(axis=1))
        weights = neighbourhoods()[:, used]
        departures = narrow_down(
            taken_s[used].T @ weights, expected_s[used].T @ weights, _SLOT_DOUBT_PASSES * pass_s
        )
        return pass_s * self._rhythm[self._class[segments]], departures, traversals.T

    def _departures_in(self, slot: int) -> np.ndarray:
        weights, count = neighbourhoods()[:, :, slot], len(self._segments)
        taken_s, expected_s = np.zeros((2, len(weights), count))
        near = np.flatnonzero(weights.any(axis=0)).tolist()
        for other, cells in self._cells.of(near, self.rough_s):
            for level in np.flatnonzero(weights[:, other]):
                np.add.at(taken_s[level], cells.place, weights[level, other] * cells.taken_s)
                np.add.at(expected_s[level], cells.place, weights[level, other] * cells.usual_s)
        doubt_s = _SLOT_DOUBT_PASSES * self.pass_s[self._segments]
        return narrow_down(taken_s, expected_s, doubt_s).astype(np.float32)

    def _of_class(self, factors: list[float]) -> np.ndarray:
        return np.array(factors)[self._class]

    def _filled(self, column: str, undriven: np.ndarray) -> np.ndarray:
        undriven[self._segments] = self.driven[column].to_numpy()
        return undriven


def fit_profile(graph: RoadGraph, zone: str, spread: pa.Table, tallies: OpenTallies) -> pa.Table:
    """`DRIVEN`, from three passes over the tallies."""
    driven, kinds = spread["segment"].to_numpy(), len(graph.highways)
    kind, default_s = _classes(graph, driven), _default_s(graph, driven)

    def each_cells() -> Iterator[Cells]:
        """With places among the driven segments, as all arrays here have."""
        for cells in read_cells(graph, tallies):
            yield cells._replace(segment=np.searchsorted(driven, cells.segment))

    passes, taken_s, usual_passes, quiet_passes, quiet_s = np.zeros((5, len(driven)))
    for cells in each_cells():
        np.add.at(passes, cells.segment, cells.passes)
        np.add.at(taken_s, cells.segment, cells.taken_s)
    pace = _by_class(kind, kinds, taken_s, passes * default_s)
    similar_s = default_s * pace[kind]
    pass_s = similar_s * trust(passes, taken_s, similar_s, _PACE_DOUBT_PASSES)[0]

    class_taken_s, class_expected_s = np.zeros((2, kinds, SLOTS))
    for cells in each_cells():
        places = kind[cells.segment], cells.slot
        np.add.at(class_taken_s, places, cells.taken_s)
        np.add.at(class_expected_s, places, cells.passes * pass_s[cells.segment])
    rhythm = _rhythm(*(s.sum(axis=0, keepdims=True) for s in (class_taken_s, class_expected_s)))
    is_quiet = _quiet_slots(rhythm[0], class_expected_s.sum(axis=0))
    rhythm = rhythm * _rhythm(class_taken_s, class_expected_s * rhythm)

    # A segment that was driven only in the rush hour is not that slow all day.
    for cells in each_cells():
        np.add.at(
            usual_passes, cells.segment, cells.passes * rhythm[kind[cells.segment], cells.slot]
        )
        np.add.at(quiet_passes, cells.segment, cells.passes * is_quiet[cells.slot])
        np.add.at(quiet_s, cells.segment, cells.taken_s * is_quiet[cells.slot])
    pass_s = similar_s * trust(usual_passes, taken_s, similar_s, _PACE_DOUBT_PASSES)[0]

    empty_s = pass_s * rhythm[:, is_quiet].mean(axis=1)[kind]
    empty_s *= trust(quiet_passes, quiet_s, empty_s, _FREE_FLOW_DOUBT_PASSES)[0]
    p85_kmh, default_kmh = spread["p85_kmh"].to_numpy(), 3.6 * graph.segment_speed_mps[driven]
    usual_p85 = _by_class(kind, kinds, passes * p85_kmh, passes * default_kmh)
    own = passes / (passes + _FREE_FLOW_DOUBT_PASSES)
    p85_kmh = own * p85_kmh + (1 - own) * default_kmh * usual_p85[kind]
    free_kmh = 3.6 * graph.segment_length_m[driven] / np.minimum(empty_s, pass_s)
    free_kmh = np.maximum(free_kmh, _LEAST_OF_P85 * p85_kmh)
    free_flow = 1 / (pace * np.minimum(rhythm[:, is_quiet].mean(axis=1), 1))
    table = pa.table([*spread.columns, pass_s, free_kmh], DRIVEN.names).cast(DRIVEN)
    return _with_classes(table, zone, pace, free_flow, rhythm)


def _quiet_slots(rhythm: np.ndarray, driven_s: np.ndarray) -> np.ndarray:
    order = np.argsort(rhythm, kind="stable")
    is_quiet = np.zeros(SLOTS, bool)
    is_quiet[order] = np.cumsum(driven_s[order]) - driven_s[order] <= _QUIET_SHARE * driven_s.sum()
    return is_quiet & (driven_s > 0) if driven_s.any() else is_quiet


def _by_class(kind: np.ndarray, kinds: int, found: np.ndarray, default: np.ndarray) -> np.ndarray:
    """Each class's ratio of sums, leaning on that of all roads."""
    overall = found.sum() / default.sum() if found.any() and default.any() else 1.0
    found, default = (np.bincount(kind, values, kinds) for values in (found, default))
    return (found + _CLASS_DOUBT_S * overall) / (default + _CLASS_DOUBT_S)


def _rhythm(taken_s: np.ndarray, expected_s: np.ndarray) -> np.ndarray:
    return narrow_down(taken_s @ neighbourhoods(), expected_s @ neighbourhoods(), _RHYTHM_DOUBT_S)


def _with_classes(
    driven: pa.Table, zone: str, pace: np.ndarray, free_flow: np.ndarray, rhythm: np.ndarray
) -> pa.Table:
    classes = {"zone": zone, "pace": pace.tolist(), "free_flow": free_flow.tolist()}
    text = json.dumps(classes | {"rhythm": rhythm.round(4).tolist()})
    return driven.replace_schema_metadata({_METADATA_KEY: text})


def _classes(graph: RoadGraph, segments: np.ndarray | slice = _ALL) -> np.ndarray:
    return graph.road_highway[graph.segment_road[segments]]


def _default_s(graph: RoadGraph, segments: np.ndarray | slice = _ALL) -> np.ndarray:
    return graph.segment_length_m[segments].astype(np.float64) / graph.segment_speed_mps[segments]
