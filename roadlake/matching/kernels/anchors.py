"""Reduce traces to anchors, so that noise is never read as movement."""

import numpy as np

from roadlake.matching.kernels.cleaning import (
    drop_jumps,
    drop_spikes,
    estimate_noise_m,
    headings_follow_travel,
    list_located,
)
from roadlake.matching.kernels.compiling import compiled, inlined, kernel, wide
from roadlake.matching.kernels.geometry import distance_m, dot, squared_m2, towards, xyz_of
from roadlake.matching.kernels.hairpins import rounds_hairpin
from roadlake.matching.kernels.records import FROZEN, JUMP, NO_POSITION, Network, Record
from roadlake.matching.kernels.trackers import (
    drop_frozen_positions,
    drop_frozen_times,
    split_trackers,
)

NOISE_PER_ACCURACY = 0.66  # devices report the radius that holds 68% of fixes
MOST_NOISE_M = 50.0
ANCHOR_RADIUS_M = 8.0  # plus two deviations of the noise
PASSING_MS = 8_000  # an anchor that lasts no longer was driven through
WANDERING_M, WANDERING_REVERSALS = 100.0, 3
WINDING = 0.6  # of the reversals; fixes that wander at a hairpin face it half of the time
PACE_STEPS = 8  # on either side

# What is matched beyond the wanted fixes, so that neighbouring windows agree where they meet.
MARGIN_ANCHORS = 4
MARGIN_M = 300.0


@kernel
def choose_anchors(
    network: Network,
    fixes: np.ndarray,
    traces: np.ndarray,
    max_gap_ms: int,
    found: np.ndarray,
    spare: np.ndarray,
    kept: np.ndarray,
    anchors: np.ndarray,
    places: np.ndarray,
) -> int:
    """Fill `kept` and `anchors`, and count the anchors.

    Fixes in no anchor keep the reason set here.
    """
    count = kept_end = stretch = wide(0)
    for number in range(len(traces)):
        trace, start = traces[number], kept_end
        kept_end += list_located(fixes, trace, kept[start:])
        for row in range(trace.own_first, trace.own_end):
            places[row].reason = NO_POSITION if np.isnan(fixes[row].x) else FROZEN
        second = start + split_trackers(fixes, kept[start:kept_end], spare)
        for first, tracker_end in ((start, second), (second, kept_end)):
            usable_end = first + _keep_usable(fixes, trace, kept[first:tracker_end], places)
            while first < usable_end:
                end = first + 1
                while (
                    end < usable_end
                    and fixes[kept[end]].time_ms - fixes[kept[end - 1]].time_ms <= max_gap_ms
                ):
                    end += 1
                if kept[first] < trace.own_end and kept[end - 1] >= trace.own_first:
                    made = _stretch(network, fixes, trace, kept, first, end, found, anchors[count:])
                    for anchor in anchors[count : count + made]:
                        anchor.trace, anchor.stretch = number, stretch
                    count += made
                    stretch += 1
                first = end
    return count


@compiled
def _keep_usable(fixes: np.ndarray, trace: Record, rows: np.ndarray, places: np.ndarray) -> int:
    rows = rows[: drop_frozen_positions(fixes, rows)]
    rows = rows[: drop_frozen_times(fixes, rows)]
    for row in rows:
        if trace.own_first <= row < trace.own_end:
            places[row].reason = JUMP
    return drop_jumps(fixes, rows)


@compiled
def _stretch(
    network: Network,
    fixes: np.ndarray,
    trace: Record,
    kept: np.ndarray,
    first: int,
    end: int,
    found: np.ndarray,
    anchors: np.ndarray,
) -> int:
    """Write the anchors of `kept[first:end]` that the trace needs, and count them."""
    noise_m = estimate_noise_m(network, fixes, kept[first:end], found)
    end = first + drop_spikes(fixes, kept[first:end], noise_m)
    radius_m = ANCHOR_RADIUS_M + 2 * noise_m
    anchors = anchors[: _gather(fixes, kept, first, end, radius_m, anchors)]
    anchors = anchors[: _merge_wandering(network, anchors, radius_m, found)]
    _note_paces(anchors)
    interval_s = (anchors[-1].leave_ms - anchors[0].arrive_ms) / 1000 / (end - first)
    low, high = _with_margins(anchors, kept, trace)
    use_headings = headings_follow_travel(fixes, kept[first:end])
    for i in range(high - low):
        anchors[i] = anchors[low + i]
        anchors[i].interval_s = interval_s
        _describe(anchors[i], fixes, kept, noise_m, use_headings)
    return high - low


@inlined
def seconds_between(a: Record, b: Record) -> float:
    """From centre to centre, except for time spent standing."""
    within_ms = min(a.leave_ms - a.arrive_ms, PASSING_MS) + min(
        b.leave_ms - b.arrive_ms, PASSING_MS
    )
    return (b.arrive_ms - a.leave_ms + within_ms / 2) / 1000


@inlined
def silence_ms(anchor: Record) -> float:
    """A longer time between two fixes is a gap for this tracker."""
    return 1000 * (3 * anchor.interval_s + 10)


@inlined
def lost_signal(before: Record, anchor: Record) -> bool:
    return anchor.arrive_ms - before.leave_ms > silence_ms(anchor)


@inlined
def is_standing(anchor: Record) -> bool:
    return anchor.leave_ms - anchor.arrive_ms > PASSING_MS


@compiled
def _gather(
    fixes: np.ndarray,
    kept: np.ndarray,
    first: int,
    end: int,
    radius_m: float,
    anchors: np.ndarray,
) -> int:
    """An anchor is the mean of its fixes, and takes more for as long as they stay near that."""
    count = 0
    for i in range(first, end):
        fix = fixes[kept[i]]
        if count and _belongs(anchors[count - 1], fixes, kept, i, end, radius_m):
            anchor = anchors[count - 1]
            share = 1 / (i + 1 - anchor.first)
            anchor.x += (fix.x - anchor.x) * share
            anchor.y += (fix.y - anchor.y) * share
            anchor.z += (fix.z - anchor.z) * share
        else:
            anchor = anchors[count]
            anchor.x, anchor.y, anchor.z = fix.x, fix.y, fix.z
            anchor.first, anchor.arrive_ms = i, fix.time_ms
            count += 1
        anchor.end, anchor.leave_ms = i + 1, fix.time_ms
    # A mean lies inside its fixes, which would cut short a route that begins or ends on the move.
    for anchor, fix in (
        (anchors[0], fixes[kept[first]]),
        (anchors[count - 1], fixes[kept[end - 1]]),
    ):
        if count > 1 and not is_standing(anchor):
            anchor.x, anchor.y, anchor.z = fix.x, fix.y, fix.z
    return count


@inlined
def _belongs(
    anchor: Record, fixes: np.ndarray, kept: np.ndarray, i: int, end: int, radius_m: float
) -> bool:
    fix = fixes[kept[i]]
    away_m2 = squared_m2(anchor, fix)
    if away_m2 <= radius_m**2 or fix.time_ms == anchor.leave_ms:
        return True
    following, next_but_one = fixes[kept[min(i + 1, end - 1)]], fixes[kept[min(i + 2, end - 1)]]
    is_stray = away_m2 <= 9 * radius_m**2 and squared_m2(anchor, following) <= radius_m**2
    # One stray fix does not end a standstill. But to pass a place just twice is to turn round.
    stays = anchor.leave_ms > anchor.arrive_ms or squared_m2(anchor, next_but_one) <= radius_m**2
    return is_stray and stays


@compiled
def _merge_wandering(
    network: Network, anchors: np.ndarray, radius_m: float, found: np.ndarray
) -> int:
    """Anchors that go back and forth in one place, as in a garage or yard, become one."""
    count = first = winding_end = 0
    while first < len(anchors):
        last, reversals, hairpins, other = first, 0, 0, first
        while (
            (other == first or reversals)
            and winding_end < other < len(anchors) - 1
            and squared_m2(anchors[first], anchors[other]) <= WANDERING_M**2
        ):
            a, b, c = anchors[other - 1], anchors[other], anchors[other + 1]
            if _reverses(a, b, c):
                last, reversals = other, reversals + 1
                hairpins += rounds_hairpin(network, a, b, c, radius_m, found)
            other += 1
        if reversals < WANDERING_REVERSALS:
            last = first
        elif hairpins >= WINDING * reversals:
            winding_end, last = last, first  # Judged once, or laps would take quadratic time.
        anchors[count] = anchors[first]
        merged = anchors[count]
        for anchor in anchors[first + 1 : last + 1]:
            share = (anchor.end - anchor.first) / (anchor.end - merged.first)
            merged.x += (anchor.x - merged.x) * share
            merged.y += (anchor.y - merged.y) * share
            merged.z += (anchor.z - merged.z) * share
            merged.end, merged.leave_ms = anchor.end, anchor.leave_ms
        count, first = count + 1, last + 1
    return count


@inlined
def _reverses(a: Record, b: Record, c: Record) -> bool:
    """By over 110°."""
    onward = dot(towards(xyz_of(a), xyz_of(b)), towards(xyz_of(b), xyz_of(c)))
    return onward < 0 and onward**2 > 0.12 * squared_m2(a, b) * squared_m2(b, c)


@compiled
def _note_paces(anchors: np.ndarray) -> None:
    anchors[0].speed_mps = 0
    for i in range(1, len(anchors)):
        seconds = max(seconds_between(anchors[i - 1], anchors[i]), 1.0)
        anchors[i].speed_mps = distance_m(anchors[i - 1], anchors[i]) / seconds
    for i in range(len(anchors)):
        pace_mps = np.float32(0)
        for other in range(max(i - PACE_STEPS, 0), min(i + PACE_STEPS + 1, len(anchors))):
            pace_mps = max(pace_mps, anchors[other].speed_mps)
        anchors[i].pace_mps = pace_mps


@compiled
def _with_margins(anchors: np.ndarray, kept: np.ndarray, trace: Record) -> tuple[int, int]:
    """The range of anchors to match. The first wanted step begins before the first wanted fix."""
    first, last = 0, len(anchors) - 1
    while first < last and kept[anchors[first + 1].first] < trace.own_first:
        first += 1
    while last > first and kept[anchors[last].first] >= trace.own_end:
        last -= 1
    low, high = max(first - MARGIN_ANCHORS, 0), min(last + MARGIN_ANCHORS, len(anchors) - 1)
    while low > 0 and distance_m(anchors[low], anchors[first]) < MARGIN_M:
        low -= 1
    while high < len(anchors) - 1 and distance_m(anchors[high], anchors[last]) < MARGIN_M:
        high += 1
    return low, high + 1


@inlined
def _describe(
    anchor: Record, fixes: np.ndarray, kept: np.ndarray, noise_m: float, use_headings: bool
) -> None:
    """Give the anchor the mean accuracy and heading of its fixes."""
    accuracy_m = x = y = z = 0.0
    for row in kept[anchor.first : anchor.end]:
        fix = fixes[row]
        accuracy_m += fix.accuracy_m
        x, y, z = x + fix.heading_x, y + fix.heading_y, z + fix.heading_z
    share = 1 / (anchor.end - anchor.first)
    anchor.noise_m = min(max(noise_m, NOISE_PER_ACCURACY * accuracy_m * share), MOST_NOISE_M)
    if not use_headings or is_standing(anchor):
        share = 0.0
    anchor.heading_x, anchor.heading_y, anchor.heading_z = x * share, y * share, z * share
