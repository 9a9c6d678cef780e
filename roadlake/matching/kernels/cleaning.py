"""Judge a trace before matching it: impossible positions, noise, and the worth of its headings.

`rows` lists fixes by their number, in time order.
"""

import math

import numpy as np

from roadlake.matching.kernels.candidates import SEARCH_RADIUS_M, nearby_roads, nearest_m
from roadlake.matching.kernels.compiling import compiled, inlined, wide
from roadlake.matching.kernels.geometry import distance_m, squared_m2
from roadlake.matching.kernels.records import TOP_SPEED_MPS, Network, Record

JUMP_SLACK_M = 150.0  # noise, and clocks that count whole seconds
LONGEST_EXCURSION = 30  # fixes
LONGEST_LOOSE_END = 4  # fixes

HARDEST_ACCELERATION_MPS2 = 3.5
SPIKE_DEVIATIONS = 5.0

USUAL_NOISE_M = 8.0
USUAL_NOISE_WEIGHT = 3  # as much as this many samples
NOISE_SAMPLES = 16
NOISE_PER_ROAD_DISTANCE = 1.4  # 1.25 for a lone road, and more where there are others
LEAST_NOISE_M = 5.0
BESIDE_ROAD_M = 30.0  # a fix that is further from any road may be in a yard, and not noisy
JITTER_SAMPLES, LEAST_JITTER_SAMPLES = 100, 12
STRAIGHT_M = 80.0  # over longer distances, bends look like noise


@inlined
def _is_jump(a: Record, b: Record) -> bool:
    reach_m = TOP_SPEED_MPS / 1000 * abs(b.time_ms - a.time_ms) + JUMP_SLACK_M
    return squared_m2(a, b) > reach_m**2


@inlined
def list_located(fixes: np.ndarray, trace: Record, rows: np.ndarray) -> int:
    """List the trace's fixes that have a position, and count them."""
    count = wide(0)
    for row in range(trace.first, trace.end):
        rows[count] = row
        count += not np.isnan(fixes[row].x)
    return count


@compiled
def drop_jumps(fixes: np.ndarray, rows: np.ndarray) -> int:
    """Remove the fixes that leave the trace at an impossible speed, and count the others."""
    if len(rows):
        _mark_jumps(fixes, rows)
    count = wide(0)
    for row in rows:
        if row >= 0:
            rows[count] = row
            count += 1
    return count


@inlined
def _mark_jumps(fixes: np.ndarray, rows: np.ndarray) -> None:
    """Replace their rows by -1."""
    # The trace is believed where it moves longest without a jump, and judged outwards from there.
    trusted = moves = most_moves = wide(0)
    for i in range(1, len(rows)):
        before, fix = fixes[rows[i - 1]], fixes[rows[i]]
        moves = 0 if _is_jump(before, fix) else moves + (before.x != fix.x)
        if moves > most_moves:
            trusted, most_moves = i, moves
    for step, end in ((1, len(rows)), (-1, -1)):
        good = trusted
        while good + step != end:
            resume = good + step
            if _is_jump(fixes[rows[good]], fixes[rows[resume]]):
                resume = _end_of_excursion(fixes, rows, good, step, end)
                for i in range(good + step, resume, step):
                    rows[i] = -1
            if resume == end:
                break
            good = resume


@inlined
def _end_of_excursion(fixes: np.ndarray, rows: np.ndarray, good: int, step: int, end: int) -> int:
    """Where the trace comes back. If it stays away, time was lost and its fixes are sound."""
    left = abs(end - good) - 1
    home = fixes[rows[good]]
    for away in range(1, min(left, LONGEST_EXCURSION + 1)):
        before, fix = fixes[rows[good + away * step]], fixes[rows[good + (away + 1) * step]]
        if not _is_jump(home, fix) and distance_m(home, fix) < distance_m(before, fix):
            return good + (away + 1) * step
    return end if left <= LONGEST_LOOSE_END else good + step


@compiled
def drop_spikes(fixes: np.ndarray, rows: np.ndarray, noise_m: float) -> int:
    """Remove single fixes that no steering or braking explains, and count the rows left."""
    count = 1
    for i in range(1, len(rows)):
        before, fix = fixes[rows[count - 1]], fixes[rows[i]]
        if i + 1 < len(rows):
            after = fixes[rows[i + 1]]
            swerve_m = _swerve_m(before, fix, after)
            # A spike also makes the fix before it seem to swerve, but only half as far.
            if swerve_m > SPIKE_DEVIATIONS * max(noise_m, fix.accuracy_m) and (
                i + 2 == len(rows) or swerve_m > _swerve_m(fix, after, fixes[rows[i + 2]])
            ):
                continue
        rows[count] = rows[i]
        count += 1
    return count


@inlined
def _swerve_m(a: Record, fix: Record, b: Record) -> float:
    """How much further from a steady course between its neighbours a fix is than it can be."""
    since_s, until_s = (fix.time_ms - a.time_ms) / 1000, (b.time_ms - fix.time_ms) / 1000
    if since_s == 0 or until_s == 0:
        return 0.0
    share = since_s / (since_s + until_s)
    away_m = math.sqrt(
        (a.x + (b.x - a.x) * share - fix.x) ** 2
        + (a.y + (b.y - a.y) * share - fix.y) ** 2
        + (a.z + (b.z - a.z) * share - fix.z) ** 2
    )
    return away_m - HARDEST_ACCELERATION_MPS2 * since_s * until_s / 2


@compiled
def estimate_noise_m(
    network: Network, fixes: np.ndarray, rows: np.ndarray, found: np.ndarray
) -> float:
    """The standard deviation on each axis, from how far a sample of the fixes is from any road."""
    total_m, weight = USUAL_NOISE_M * USUAL_NOISE_WEIGHT, USUAL_NOISE_WEIGHT
    sampled = 0
    for i in range(0, len(rows), min(max(len(rows) // NOISE_SAMPLES, 3), 50)):
        fix = fixes[rows[i]]
        # A vehicle that stands in a yard is one observation, however many fixes it sends.
        if i > 0 and distance_m(fix, fixes[rows[sampled]]) < SEARCH_RADIUS_M:
            continue
        sampled = i
        for radius_m in (2 * USUAL_NOISE_M, BESIDE_ROAD_M):
            roads = nearby_roads(network, (fix.x, fix.y, fix.z), radius_m, found)
            if roads:
                total_m += NOISE_PER_ROAD_DISTANCE * nearest_m(found, roads)
                weight += 1
                break
    return max(total_m / weight, _jitter_m(fixes, rows), LEAST_NOISE_M)


@inlined
def _jitter_m(fixes: np.ndarray, rows: np.ndarray) -> float:
    """Noise judged by how far fixes lie to the side of the line between their close neighbours.

    Where streets are dense, even a noisy fix is near one of them, but this still shows.
    """
    log_sum, count = 0.0, 0
    for i in range(1, len(rows) - 1, max(len(rows) // JITTER_SAMPLES, 1)):
        a, fix, b = fixes[rows[i - 1]], fixes[rows[i]], fixes[rows[i + 1]]
        chord_m = distance_m(a, b)
        if 0 < chord_m < STRAIGHT_M:
            along_m = (distance_m(a, fix) ** 2 - distance_m(b, fix) ** 2 + chord_m**2) / (
                2 * chord_m
            )
            log_sum += math.log(max(distance_m(a, fix) ** 2 - along_m**2, 0.25)) / 2
            count += 1
    # The geometric mean, which corners hardly move, is about 0.7 deviations.
    return math.exp(log_sum / count) / 0.7 if count >= LEAST_JITTER_SAMPLES else 0.0


@compiled
def headings_follow_travel(fixes: np.ndarray, rows: np.ndarray) -> bool:
    """Some devices send a constant, or a compass reading, in place of their course."""
    along_m = travelled_m = 0.0
    for i in range(1, len(rows)):
        a, b = fixes[rows[i - 1]], fixes[rows[i]]
        if b.heading_x != 0 or b.heading_y != 0:
            dx, dy, dz = b.x - a.x, b.y - a.y, b.z - a.z
            along_m += dx * b.heading_x + dy * b.heading_y + dz * b.heading_z
            travelled_m += math.sqrt(dx * dx + dy * dy + dz * dz)
    return along_m > 0.5 * travelled_m
