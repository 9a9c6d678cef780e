"""Find the steps of a route that the fixes do not bear out, whichever engine chose it."""

import numpy as np

from roadlake.maps.rules import FERRY
from roadlake.matching.kernels.anchors import PASSING_MS, is_standing, lost_signal, seconds_between
from roadlake.matching.kernels.compiling import compiled, inlined, wide
from roadlake.matching.kernels.geometry import distance_m, dot, xyz_of
from roadlake.matching.kernels.records import Network, Record

BESIDE_M, RACING_BESIDE_M = 20.0, 10.0  # further from the road than its lanes and a map's error
RACING = 1.8  # times the road's typical speed
DETOUR, DETOUR_M = 1.2, 30.0
BLIND_DETOUR, BLIND_DETOUR_M = 1.5, 100.0
HASTE, HASTE_MPS, HASTE_STEPS = 1.2, 1.0, 4
BEND_MS = 12_000  # a longer stay in one anchor is a halt, not a bend
OVER_LIMIT, OVER_LIMIT_KMH, OVER_CLASS_KMH = 1.5, 30.0, 80.0
DOUBTED = 0.2  # what is left of the confidence


@compiled
def mark_doubts(
    network: Network, anchors: np.ndarray, legs: np.ndarray, marks: np.ndarray, samples: np.ndarray
) -> None:
    """Set `doubted` for samples, and `strays` for marks. Each is about the step that ends there."""
    for i in range(1, len(marks)):
        seconds = seconds_between(anchors[marks[i - 1].anchor], anchors[marks[i].anchor])
        marks[i].speed_mps = (marks[i].along_m - marks[i - 1].along_m) / max(seconds, 1.0)
    for i in range(len(marks)):
        mark, anchor = marks[i], anchors[marks[i].anchor]
        is_aside = is_standing(anchor) and dot(xyz_of(mark), xyz_of(mark)) > BESIDE_M**2
        # Nothing says how long it stood before the first fix or after the last.
        is_open_ended = is_standing(anchor) and (i == 0 or i == len(marks) - 1)
        if is_aside or _runs_beside(network, legs, marks, i):
            low, high = (i, i) if is_aside else (max(i - 1, 0), min(i + 1, len(marks) - 1))
            _doubt(samples, marks[low].first, marks[high].end + 1, DOUBTED)
        elif is_open_ended:
            _doubt(samples, mark.first, mark.end + 1, 1.0)
        if i:
            mark.strays = _strays(anchors, marks, i)
            if mark.strays or _is_no_drive(network, anchors, legs, marks[i - 1], mark):
                _doubt(samples, mark.first, mark.first + 1, DOUBTED)
            if _goes_nowhere(anchors, marks[i - 1], mark):
                _doubt(
                    samples,
                    mark.first,
                    mark.first + 1 if is_standing(anchor) else mark.end,
                    DOUBTED,
                )


@inlined
def _doubt(samples: np.ndarray, first: int, end: int, share: float) -> None:
    for sample in samples[first:end]:
        sample.doubted, sample.confidence = True, min(sample.confidence, share)


@inlined
def _runs_beside(network: Network, legs: np.ndarray, marks: np.ndarray, i: int) -> bool:
    """Noise scatters to both sides of a road. A yard, a railway or another road keeps to one."""
    typical_mps = network.segment_speed_mps[legs[marks[i].leg].segment]
    limit_m = RACING_BESIDE_M if marks[i].speed_mps > RACING * typical_mps else BESIDE_M
    first, end = max(i - 1, 0), min(i + 2, len(marks))
    for other in marks[first:end]:
        away = xyz_of(other)
        if dot(away, away) < limit_m**2 or dot(away, xyz_of(marks[i])) <= 0:
            return False
    return end - first >= min(len(marks), 3)


@inlined
def _strays(anchors: np.ndarray, marks: np.ndarray, i: int) -> bool:
    """Whether the vehicle seems to have taken a way that the map lacks."""
    a, b = marks[i - 1], marks[i]
    straight_m, route_m = distance_m(anchors[a.anchor], anchors[b.anchor]), b.along_m - a.along_m
    skipped = b.anchor - a.anchor - 1
    if skipped > 1:
        return True
    if route_m <= DETOUR * straight_m + DETOUR_M:
        return False
    pace_mps = straight_m * b.speed_mps / route_m
    for other in range(max(i - HASTE_STEPS, 1), min(i + HASTE_STEPS + 1, len(marks))):
        if other != i:
            pace_mps = max(pace_mps, marks[other].speed_mps)
    return skipped > 0 or route_m > (HASTE * pace_mps + HASTE_MPS) * _most_seconds(anchors, a, b)


@inlined
def _most_seconds(anchors: np.ndarray, a: Record, b: Record) -> float:
    """In a tight bend, a vehicle drives on while its fixes stay in one anchor."""
    before, anchor = anchors[a.anchor], anchors[b.anchor]
    from_ms = max(before.arrive_ms, before.leave_ms - BEND_MS)
    until_ms = min(anchor.leave_ms, anchor.arrive_ms + BEND_MS)
    return max(float(until_ms - from_ms) / 1000, 1.0)


@inlined
def _goes_nowhere(anchors: np.ndarray, a: Record, b: Record) -> bool:
    """Whether the vehicle moves, but not along its route."""
    straight_m = distance_m(anchors[a.anchor], anchors[b.anchor])
    return b.along_m - a.along_m < straight_m / 2 - 2 * anchors[b.anchor].noise_m


@inlined
def _is_no_drive(
    network: Network, anchors: np.ndarray, legs: np.ndarray, a: Record, b: Record
) -> bool:
    """Whether the time of a step says nothing about its roads."""
    before, anchor = anchors[a.anchor], anchors[b.anchor]
    straight_m, route_m = distance_m(before, anchor), b.along_m - a.along_m
    if lost_signal(before, anchor) and route_m > BLIND_DETOUR * straight_m + BLIND_DETOUR_M:
        return True
    if anchors[b.anchor - 1].leave_ms - anchors[a.anchor + 1].arrive_ms > PASSING_MS:
        return True  # It stood somewhere else.
    fastest_kmh = 0.0
    for number in range(a.leg, b.leg + 1):
        segment = wide(legs[number].segment)
        if network.segment_rule[segment] == FERRY:
            return True
        # How far it went before it turned round is unknown.
        if number > a.leg and legs[number].entry_m > 0:
            return True
        limit_kmh = network.segment_limit_kmh[segment]
        fastest_kmh = max(
            fastest_kmh,
            OVER_LIMIT * limit_kmh + OVER_LIMIT_KMH
            if limit_kmh
            else 3.6 * network.segment_speed_mps[segment] + OVER_CLASS_KMH,
        )
    seconds = max(seconds_between(before, anchor), 1.0)
    sure_mps = max((route_m - 3 * anchor.noise_m) / seconds, min(a.speed_mps, b.speed_mps))
    return 3.6 * sure_mps > min(fastest_kmh, network.habits.fastest_kmh)
