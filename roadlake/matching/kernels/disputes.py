"""Note where a vehicle did what its map forbids, or went where the map has no road."""

import numpy as np

from roadlake.maps.rules import CLOSED, MISSING_ROAD, OPEN, WRONG_WAY
from roadlake.matching.kernels.anchors import lost_signal, seconds_between
from roadlake.matching.kernels.compiling import compiled, inlined, wide
from roadlake.matching.kernels.geometry import (
    Xyz,
    between,
    distance_m,
    place_on,
    point_xyz_m,
    xyz_of,
)
from roadlake.matching.kernels.records import Network, Record

ENOUGH_M = 30.0  # or half of the segment
SHORTEST_GAP_M = 40.0
FASTEST_GAP_MPS = 45.0
YARD_MS = 120_000  # where a vehicle stays so long off the roads, it is not on one


@compiled
def note_rules(
    network: Network, legs: np.ndarray, passages: np.ndarray, continues: bool, out: np.ndarray
) -> int:
    """Of the passages that are sure enough to be measured. `legs` begins with the first one's."""
    count = 0
    for i in range(len(passages)):
        passage, segment = passages[i], wide(passages[i].segment)
        if passage.measured_s == 0:
            continue
        rule = wide(network.segment_rule[segment])
        enough_m = min(ENOUGH_M, network.segment_length_m[segment] / 2)
        is_noted = i == 0 and continues and passage.entry_m >= enough_m  # By the window before.
        if rule in (WRONG_WAY, CLOSED) and passage.measured_m >= enough_m and not is_noted:
            start, end = _ends(network, segment)
            middle = place_on(network, segment, network.segment_length_m[segment] / 2)
            _note(out[count], rule, segment, passage.entry_ms, start, middle, end)
            count += 1
        elif i and rule == OPEN and legs[i].turn_rule != OPEN and passages[i - 1].measured_s > 0:
            before = wide(passages[i - 1].segment)
            start, end = _ends(network, segment)
            origin, _ = _ends(network, before)
            _note(out[count], wide(legs[i].turn_rule), before, passage.entry_ms, origin, start, end)
            count += 1
    return count


@compiled
def note_gaps(
    anchors: np.ndarray,
    legs: np.ndarray,
    marks: np.ndarray,
    samples: np.ndarray,
    own_first: int,
    left_at: int,
    out: np.ndarray,
) -> int:
    """Where a route strays, and before it if another one ended at the anchor `left_at`."""
    count, before = 0, left_at
    for mark in marks:
        is_gap = mark.strays or (mark.first == 0 and before >= 0)
        if is_gap and own_first <= mark.first < len(samples):
            segment = wide(legs[samples[mark.first].leg].segment)
            count += _note_gap(anchors[before : mark.anchor + 1], segment, out[count])
        before = mark.anchor
    return count


@inlined
def _note_gap(anchors: np.ndarray, segment: int, dispute: Record) -> int:
    """The first and last anchor are on roads that do not lead from one to the other."""
    length_m = seconds = 0.0
    for i in range(1, len(anchors)):
        parks = i > 1 and anchors[i - 1].leave_ms - anchors[i - 1].arrive_ms > YARD_MS
        if parks or lost_signal(anchors[i - 1], anchors[i]):
            return 0
        length_m += distance_m(anchors[i - 1], anchors[i])
        seconds += seconds_between(anchors[i - 1], anchors[i])
    if not SHORTEST_GAP_M <= length_m <= FASTEST_GAP_MPS * seconds:
        return 0
    i, left_m = 1, length_m / 2
    while i < len(anchors) - 1 and left_m > distance_m(anchors[i - 1], anchors[i]):
        left_m -= distance_m(anchors[i - 1], anchors[i])
        i += 1
    a, b = anchors[i - 1], anchors[i]
    middle = between(xyz_of(a), xyz_of(b), left_m / (distance_m(a, b) + 1e-9))
    start, end = xyz_of(anchors[0]), xyz_of(anchors[-1])
    _note(dispute, wide(MISSING_ROAD), segment, anchors[0].leave_ms, start, middle, end)
    return 1


@inlined
def _ends(network: Network, segment: int) -> tuple[Xyz, Xyz]:
    first, last = wide(network.segment_from_point[segment]), wide(network.segment_to_point[segment])
    return point_xyz_m(network, first), point_xyz_m(network, last)


@inlined
def _note(
    dispute: Record, kind: int, segment: int, time_ms: int, start: Xyz, middle: Xyz, end: Xyz
) -> None:
    dispute.kind, dispute.segment, dispute.time_ms = kind, segment, time_ms
    dispute.start_x, dispute.start_y, dispute.start_z = start
    dispute.x, dispute.y, dispute.z = middle
    dispute.end_x, dispute.end_y, dispute.end_z = end
