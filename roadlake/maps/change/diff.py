"""How two maps differ, judged by geometry, direction and attributes, never by ids."""

import logging
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from roadlake.maps.change.overlap import Overlay, Samples
from roadlake.maps.change.twins import NONE, Twins, find_twins
from roadlake.maps.graph import RoadGraph
from roadlake.maps.rules import COPY, OPEN

log = logging.getLogger(__name__)

UNCHANGED, CHANGED, ABSENT = 0, 1, 2

UNMOVED_M = 0.3
# Smaller overlaps come from junctions that are drawn a little apart.
_LEAST_SHARE = 0.02

CROSSWALK = pa.schema(
    {
        "old_segment": pa.int32(),
        "new_segment": pa.int32(),
        # How much of each the two have in common.
        "old_share": pa.float64(),
        "new_share": pa.float64(),
    }
)


@dataclass(frozen=True)
class _Side:
    """One map as seen from the other."""

    road_status: np.ndarray
    #: Of road, by status. A road that is only partly absent counts toward two.
    metres: np.ndarray
    samples: list[Samples]


@dataclass(frozen=True)
class MapDiff:
    """Each part is worked out when it is first used."""

    old: RoadGraph
    new: RoadGraph

    @cached_property
    def twins(self) -> Twins:
        return find_twins(self.old, self.new)

    @property
    def old_status(self) -> np.ndarray:
        """For each old segment: `UNCHANGED`, `CHANGED`, or `ABSENT` from the new map."""
        return self._old_side.road_status[self.old.segment_road]

    @property
    def new_status(self) -> np.ndarray:
        return self._new_side.road_status[self.new.segment_road]

    @property
    def kilometres(self) -> dict[str, float]:
        """Of open road, counting both directions as one. One that was closed is removed."""
        unchanged, changed, added = (self._new_side.metres / 1000).round(2).tolist()
        removed = round(float(self._old_side.metres[ABSENT]) / 1000, 2)
        return {"unchanged": unchanged, "changed": changed, "added": added, "removed": removed}

    def samples_of_new(self, road: int) -> Samples:
        """Where a new road lies on the old map, unless all its segments have twins."""
        samples = next(each for each in self._new_side.samples if road in each.road)
        is_its = samples.road == road
        return Samples(*(column[is_its] for column in samples))

    @cached_property
    def crosswalk(self) -> pa.Table:
        """A row for each old and new segment that overlap in the same direction."""
        twinned = np.flatnonzero((self.twins.new_of_old != NONE) & (self.old.segment_rule != COPY))
        parts = [(twinned, self.twins.new_of_old[twinned], self.old.segment_length_m[twinned])]
        for samples in self._old_side.samples:
            for backward in (False, True):
                old = _segment_of(self.old, samples.road, np.full(len(samples.road), backward))
                new = _segment_of(self.new, samples.other_road, samples.is_reversed ^ backward)
                both = (old != NONE) & (new != NONE) & (self.twins.new_of_old[old] == NONE)
                parts.append((old[both], new[both], samples.length_m[both]))
        old, new, length_m = (np.concatenate(column) for column in zip(*parts, strict=True))
        pairs, pair = np.unique(old.astype(np.int64) << 32 | new, return_inverse=True)
        old, new, common_m = pairs >> 32, pairs & 0xFFFFFFFF, np.bincount(pair, length_m)
        old_share = np.minimum(common_m / self.old.segment_length_m[old], 1)
        new_share = np.minimum(common_m / self.new.segment_length_m[new], 1)
        table = pa.table([old, new, old_share.round(6), new_share.round(6)], schema=CROSSWALK)
        return table.filter(np.maximum(old_share, new_share) >= _LEAST_SHARE)

    @cached_property
    def open_crosswalk(self) -> pa.Table:
        """Without what either map forbids."""
        old, new = (self.crosswalk[name].to_numpy() for name in ("old_segment", "new_segment"))
        return self.crosswalk.filter(self.old.segment_is_open[old] & self.new.segment_is_open[new])

    @cached_property
    def _old_side(self) -> _Side:
        twins = self.twins
        return _compare(self.old, twins.new_of_old, twins.turns_differ, self.new, twins.old_of_new)

    @cached_property
    def _new_side(self) -> _Side:
        twins = self.twins
        turns_differ = (twins.old_of_new != NONE) & twins.turns_differ[twins.old_of_new]
        return _compare(self.new, twins.old_of_new, turns_differ, self.old, twins.new_of_old)


def describe_crosswalk(diff: MapDiff) -> pa.Table:
    """The crosswalk with the ids that people know segments by."""
    columns = {}
    for side, graph in (("old", diff.old), ("new", diff.new)):
        segments = diff.open_crosswalk[f"{side}_segment"].to_numpy()
        columns[f"{side}_way_id"] = graph.road_way[graph.segment_road[segments]]
        columns[f"{side}_from_node"] = graph.point_node[graph.segment_from_point[segments]]
        columns[f"{side}_to_node"] = graph.point_node[graph.segment_to_point[segments]]
    return pa.table(
        columns | {name: diff.open_crosswalk[name] for name in ("old_share", "new_share")}
    )


def _compare(
    ours: RoadGraph, twin: np.ndarray, turns_differ: np.ndarray, other: RoadGraph, back: np.ndarray
) -> _Side:
    lengths_m = ours.segment_length_m[ours.road_first_segment[:-1]].astype(np.float64)
    loose = np.unique(ours.segment_road[twin == NONE])
    log.info("Comparing %d roads that have no exact twin", len(loose))
    overlay = Overlay(other, np.unique(other.segment_road[(back == NONE) & other.segment_is_open]))
    found = overlay.samples_along(ours, loose)

    metres = np.zeros((len(lengths_m), 3))
    metres[:, UNCHANGED] = lengths_m
    metres[loose] = 0
    for samples in found:
        status = np.where(_is_alike(ours, other, samples), UNCHANGED, CHANGED)
        status[samples.other_road == NONE] = ABSENT
        np.add.at(metres, (samples.road, status), samples.length_m)
    differs = metres[:, UNCHANGED] < 0.99 * lengths_m
    differs[ours.segment_road[turns_differ]] = True
    metres[differs, CHANGED] += metres[differs, UNCHANGED]
    metres[differs, UNCHANGED] = 0
    road_status = np.where(metres[:, ABSENT] > lengths_m / 2, ABSENT, differs).astype(np.int8)
    return _Side(road_status, metres[ours.road_is_open].sum(axis=0), found)


def _is_alike(ours: RoadGraph, other: RoadGraph, samples: Samples) -> np.ndarray:
    road, other_road = samples.road, samples.other_road
    alike = samples.apart_m <= UNMOVED_M
    alike &= ours.road_restricted[road] == other.road_restricted[other_road]
    alike &= ours.road_tunnel[road] == other.road_tunnel[other_road]
    for backward in (False, True):
        segment = _segment_of(ours, road, np.full(len(road), backward))
        counterpart = _segment_of(other, other_road, samples.is_reversed ^ backward)
        alike &= _allowed_mps(ours, segment) == _allowed_mps(other, counterpart)
    return alike


def _allowed_mps(graph: RoadGraph, segments: np.ndarray) -> np.ndarray:
    is_open = (segments != NONE) & (graph.segment_rule[segments] == OPEN)
    return graph.segment_speed_mps[segments] * is_open


def _segment_of(graph: RoadGraph, road: np.ndarray, backward: np.ndarray) -> np.ndarray:
    forward = graph.road_first_segment[np.maximum(road, 0)]
    return np.where(
        road == NONE, NONE, np.where(backward, graph.segment_opposite[forward], forward)
    )
