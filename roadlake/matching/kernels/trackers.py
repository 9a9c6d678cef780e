"""Undo what faulty trackers do: share an id, or freeze their position or their clock.

`rows` lists fixes by their number, in time order.
"""

import math

import numpy as np

from roadlake.matching.kernels.compiling import compiled, inlined, wide
from roadlake.matching.kernels.geometry import distance_m, squared_m2
from roadlake.matching.kernels.records import TOP_SPEED_MPS, Record

LEAP_M, LEAP_MPS = 80.0, 45.0
FEWEST_LEAPS, FEWEST_FIXES = 6, 5
LONGEST_FORESIGHT_S = 30.0
CATCHING_UP, CATCHING_UP_MPS, CATCHING_UP_M = 1.5, 3.0, 30.0
MOVING_MPS = 1.0  # slower, and it was parked until shortly before its first new position
ONE_MOMENT_M = 100.0  # a second of driving, and noise


@inlined
def _speed_mps(a: Record, b: Record) -> float:
    return distance_m(a, b) * 1000 / max(b.time_ms - a.time_ms, 1000)


@inlined
def _leaps(fixes: np.ndarray, rows: np.ndarray, i: int) -> bool:
    """To a fix that is too far for the time, or from which the next one comes back."""
    a, b = fixes[rows[i - 1]], fixes[rows[i]]
    step_m2 = squared_m2(a, b)
    if step_m2 < LEAP_M**2:
        return False
    comes_back = i + 1 < len(rows) and 4 * squared_m2(a, fixes[rows[i + 1]]) < step_m2
    return comes_back or step_m2 > (LEAP_MPS * (b.time_ms - a.time_ms) / 1000) ** 2


@compiled
def split_trackers(fixes: np.ndarray, rows: np.ndarray, spare: np.ndarray) -> int:
    """If the fixes are of two trackers, put the first one's first. Returns how many those are."""
    leaps, second = 0, wide(0)
    for i in range(len(rows) - 1, 0, -1):
        if _leaps(fixes, rows, i):
            leaps, second = leaps + 1, i
    if leaps < FEWEST_LEAPS:
        return len(rows)

    # The first tracker's rows fill `spare` from its start, and the second's from its end.
    last = len(rows) - 1
    for i in range(second):
        spare[i] = rows[i]
    spare[last], ours, theirs = rows[second], second, wide(1)
    saved_m = theirs_m = 0.0
    for i in range(second, len(rows)):
        fix = fixes[rows[i]]
        saved_m += distance_m(fixes[rows[i - 1]], fix)
        if i == second:
            continue
        our, their = fixes[spare[ours - 1]], fixes[spare[last + 1 - theirs]]
        our_miss_m = _miss_m(fixes[spare[max(ours - 2, 0)]], our, fix)
        if our_miss_m <= _miss_m(fixes[spare[min(last + 2 - theirs, last)]], their, fix):
            saved_m -= distance_m(our, fix)
            spare[ours] = rows[i]
            ours += 1
        else:
            theirs_m += distance_m(their, fix)
            spare[last - theirs] = rows[i]
            theirs += 1
    # Scattered jumps make no path of their own that is much shorter than going out and back.
    if min(ours, theirs) < FEWEST_FIXES or saved_m < 3 * theirs_m:
        return len(rows)
    for i in range(len(rows)):
        rows[i] = spare[i if i < ours else last + ours - i]
    return ours


@inlined
def _miss_m(a: Record, b: Record, fix: Record) -> float:
    """How far a fix is from where the course from `a` to `b` leads. An old course counts less."""
    seconds = (fix.time_ms - b.time_ms) / 1000
    ahead = min(min(seconds, LONGEST_FORESIGHT_S) * 1000 / max(b.time_ms - a.time_ms, 1000), 2.0)
    x, y, z = b.x + (b.x - a.x) * ahead, b.y + (b.y - a.y) * ahead, b.z + (b.z - a.z) * ahead
    miss_m = math.sqrt((x - fix.x) ** 2 + (y - fix.y) ** 2 + (z - fix.z) ** 2)
    # Two fixes of one moment are more likely of two trackers.
    return miss_m + min(seconds, 60.0) + (LEAP_M / 2 if seconds == 0 else 0.0)


@compiled
def drop_frozen_positions(fixes: np.ndarray, rows: np.ndarray) -> int:
    """Remove the repeats of a position if the vehicle then catches up. Counts the rows left."""
    count = first = wide(0)
    while first < len(rows):
        fix, end = fixes[rows[first]], first + 1
        while end < len(rows) and fixes[rows[end]].x == fix.x and fixes[rows[end]].y == fix.y:
            end += 1
        kept_end = end
        if first + 1 < end < len(rows):
            repeat, thawed = fixes[rows[end - 1]], fixes[rows[end]]
            pace_mps = max(
                _speed_mps(fixes[rows[count - 1]], fix) if count else 0.0,
                _speed_mps(thawed, fixes[rows[min(end + 1, len(rows) - 1)]]),
            )
            seconds = (thawed.time_ms - repeat.time_ms) / 1000
            reach_m = (CATCHING_UP * pace_mps + CATCHING_UP_MPS) * seconds + CATCHING_UP_M
            drove_on = MOVING_MPS < _speed_mps(fix, thawed) < TOP_SPEED_MPS
            if drove_on and distance_m(repeat, thawed) > reach_m:
                kept_end = first + 1
        for i in range(first, kept_end):
            rows[count] = rows[i]
            count += 1
        first = end
    return count


@compiled
def drop_frozen_times(fixes: np.ndarray, rows: np.ndarray) -> int:
    """Of fixes that share a time and lie far apart, keep the one that the trace reaches first."""
    count = first = wide(0)
    while first < len(rows):
        fix, end, extent_m2 = fixes[rows[first]], first + 1, 0.0
        while end < len(rows) and fixes[rows[end]].time_ms == fix.time_ms:
            extent_m2 = max(extent_m2, squared_m2(fix, fixes[rows[end]]))
            end += 1
        if extent_m2 <= ONE_MOMENT_M**2:
            for i in range(first, end):
                rows[count] = rows[i]
                count += 1
        elif count:
            before, nearest = fixes[rows[count - 1]], rows[first]
            for row in rows[first:end]:
                if squared_m2(before, fixes[row]) < squared_m2(before, fixes[nearest]):
                    nearest = row
            rows[count] = nearest
            count += 1
        elif end < len(rows):
            # With nothing before it, the trace begins furthest from where it goes on.
            after, furthest = fixes[rows[end]], rows[first]
            for row in rows[first:end]:
                if squared_m2(after, fixes[row]) > squared_m2(after, fixes[furthest]):
                    furthest = row
            rows[0], count = furthest, 1
        first = end
    return count
