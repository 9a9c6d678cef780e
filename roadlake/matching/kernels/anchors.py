"""Reduce traces to anchors, so that noise is never read as movement."""

import numpy as np

from roadlake.matching.kernels.cleaning import (
    drop_jumps,
    drop_spikes,
    estimate_noise_m,
    headings_follow_travel,
)
from roadlake.matching.kernels.compiling import compiled, inlined, kernel, wide
from roadlake.matching.kernels.geometry import distance_m
from roadlake.matching.kernels.records import JUMP, NO_POSITION, Network, Record

NOISE_PER_ACCURACY = 0.66  # devices report the radius that holds 68% of fixes
MOST_NOISE_M = 50.0
ANCHOR_RADIUS_M = 8.0  # plus two deviations of the noise
PASSING_MS = 8_000  # an anchor that lasts no longer was driven through

# What is matched beyond the wanted fixes, so that neighbouring windows agree where they meet.
MARGIN_ANCHORS = 2
MARGIN_M = 200.0


@kernel
def choose_anchors(
    network: Network,
    fixes: np.ndarray,
    traces: np.ndarray,
    max_gap_ms: int,
    found: np.ndarray,
    kept: np.ndarray,
    anchors: np.ndarray,
    places: np.ndarray,
) -> int:
    """Fill `kept` and `anchors`, and count the anchors.

    Fixes in no anchor keep the reason set here.
    """
    count = kept_end = stretch = wide(0)
    for number in range(len(traces)):
        trace = traces[number]
        first = kept_end
        kept_end += _keep_usable(fixes, trace, kept[first:], places)
        while first < kept_end:
            end = first + 1
            while (
                end < kept_end
                and fixes[kept[end]].time_ms - fixes[kept[end - 1]].time_ms <= max_gap_ms
            ):
                end += 1
            if kept[first] < trace.own_end and kept[end - 1] >= trace.own_first:
                noise_m = estimate_noise_m(network, fixes, kept[first:end], found)
                sound_end = first + drop_spikes(fixes, kept[first:end], noise_m)
                made = _gather(fixes, kept, first, sound_end, noise_m, anchors[count:])
                low, high = _with_margins(anchors[count : count + made], kept, trace)
                use_headings = headings_follow_travel(fixes, kept[first:sound_end])
                for i in range(high - low):
                    anchors[count + i] = anchors[count + low + i]
                    anchor = anchors[count + i]
                    anchor.trace, anchor.stretch = number, stretch
                    _describe(anchor, fixes, kept, noise_m, use_headings)
                count += high - low
                stretch += 1
            first = end
    return count


@compiled
def _keep_usable(fixes: np.ndarray, trace: Record, kept: np.ndarray, places: np.ndarray) -> int:
    located = 0
    for row in range(trace.first, trace.end):
        if not np.isnan(fixes[row].x):
            kept[located] = row
            located += 1
    if located:
        drop_jumps(fixes, kept[:located])
    for row in range(trace.own_first, trace.own_end):
        places[row].reason = NO_POSITION if np.isnan(fixes[row].x) else JUMP
    count = 0
    for row in kept[:located]:
        if row >= 0:
            kept[count] = row
            count += 1
    return count


@compiled
def _gather(
    fixes: np.ndarray,
    kept: np.ndarray,
    first: int,
    end: int,
    noise_m: float,
    anchors: np.ndarray,
) -> int:
    """An anchor is the mean of its fixes, and takes more for as long as they stay near that."""
    radius_m = ANCHOR_RADIUS_M + 2 * noise_m
    count = 0
    for i in range(first, end):
        fix = fixes[kept[i]]
        if count and _belongs(anchors[count - 1], fix, fixes[kept[min(i + 1, end - 1)]], radius_m):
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
        if count > 1 and anchor.leave_ms - anchor.arrive_ms <= PASSING_MS:
            anchor.x, anchor.y, anchor.z = fix.x, fix.y, fix.z
    return count


@inlined
def _belongs(anchor: Record, fix: Record, following: Record, radius_m: float) -> bool:
    away_m = distance_m(anchor, fix)
    if away_m <= radius_m or fix.time_ms == anchor.leave_ms:
        return True
    # One stray fix does not end a standstill.
    return away_m <= 3 * radius_m and distance_m(anchor, following) <= radius_m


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
    if not use_headings or anchor.leave_ms - anchor.arrive_ms > PASSING_MS:
        share = 0.0
    anchor.heading_x, anchor.heading_y, anchor.heading_z = x * share, y * share, z * share
