"""The compiled part of finding spells. It cleans fixes as the matcher does, but needs no map.

`rows` lists fixes by their number, in time order. `steps[i]` leads to the fix `rows[i]`.
"""

import numpy as np

from roadlake.matching.kernels.cleaning import JUMP_SLACK_M, drop_jumps, drop_spikes, list_located
from roadlake.matching.kernels.compiling import compiled, inlined, kernel, wide
from roadlake.matching.kernels.geometry import distance_m, squared_m2
from roadlake.matching.kernels.records import TOP_SPEED_MPS, Record, record
from roadlake.matching.kernels.trackers import (
    drop_frozen_positions,
    drop_frozen_times,
    split_trackers,
)
from roadlake.roads.trips.tables import MOVING, SILENT, SILENT_MS, STANDING

NOISE_M = 10.0
LEAST_SHARE_OF_TRACKER = 0.2  # fewer fixes than this are jumps, and no second tracker
HALT_RADIUS_M, HALT_MS = 60.0, 60_000
# Fixes may stray from a halt for this long, and a single one for longer.
STRAYING_MS, ONE_STRAYING_MS = 20_000, 75_000
LEAST_CORE_M = 15.0
CREEPING_M = 25.0  # from each third of a halt to the next
CHORD_M = 30.0  # over shorter distances, noise looks like driving

# The time that a trace was given, and the pieces that may have a part of it.
CONTEXT = record(start_ms="i8", end_ms="i8", first_piece="i8", end_piece="i8")
PIECE = record(first="i8", end="i8")
PASSAGE = record(entry_ms="i8", exit_ms="i8", length_m="f8")
# In a halt, the position is the halt's centre.
STEP = record(
    x="f8", y="f8", z="f8", time_ms="i8", took_ms="i8", state="i8",
    chord_m="f8", matched_m="f8", matched_ms="i8",
)  # fmt: skip
SPELL = record(
    x="f8", y="f8", z="f8", end_x="f8", end_y="f8", end_z="f8", start_ms="i8", end_ms="i8",
    distance_m="f8", matched_m="f8", reach_m="f8", trace="i4", tracker="i4", state="i4", fixes="i4",
)  # fmt: skip
POINT = record(z="f8", y="f8", x="f8")  # In this order, Numba takes no other record for one.


@kernel
def write_spells(
    fixes: np.ndarray,
    traces: np.ndarray,
    contexts: np.ndarray,
    pieces: np.ndarray,
    passages: np.ndarray,
    rows: np.ndarray,
    spare: np.ndarray,
    steps: np.ndarray,
    means: np.ndarray,
    spells: np.ndarray,
) -> int:
    """Fill `spells`, and count them. `means` is room for three points."""
    count = wide(0)
    for number in range(len(traces)):
        trace, context = traces[number], contexts[number]
        second, end = _clean(fixes, trace, rows, spare)
        for first, last in ((wide(0), second), (second, end)):
            _find_halts(fixes, rows[first:last], steps[first:last], means)
            _measure_chords(steps[first:last])
        for piece in pieces[context.first_piece : context.end_piece]:
            for passage in passages[piece.first : piece.end]:
                if passage.exit_ms >= context.start_ms and passage.entry_ms < context.end_ms:
                    _share_out(passage, context, steps[:end], second)
        for tracker, (first, last) in enumerate(((wide(0), second), (second, end))):
            made = _gather(trace, rows[first:last], steps[first:last], spells[count:])
            for spell in spells[count : count + made]:
                spell.trace, spell.tracker = number, tracker
            count += made
    return count


@compiled
def _clean(
    fixes: np.ndarray, trace: Record, rows: np.ndarray, spare: np.ndarray
) -> tuple[int, int]:
    """List the usable fixes. Returns where those of a second tracker begin, and where they end."""
    end = list_located(fixes, trace, rows)
    second = split_trackers(fixes, rows[:end], spare)
    if second < end and min(second, end - second) < LEAST_SHARE_OF_TRACKER * end:
        second = list_located(fixes, trace, rows)
    ours, theirs = _keep_usable(fixes, rows[:second]), _keep_usable(fixes, rows[second:end])
    for i in range(theirs):
        rows[ours + i] = rows[second + i]
    return ours, ours + theirs


@compiled
def _keep_usable(fixes: np.ndarray, rows: np.ndarray) -> int:
    rows = rows[: drop_frozen_positions(fixes, rows)]
    rows = rows[: drop_frozen_times(fixes, rows)]
    rows = rows[: drop_jumps(fixes, rows)]
    return drop_spikes(fixes, rows, NOISE_M) if len(rows) else 0


@compiled
def _find_halts(fixes: np.ndarray, rows: np.ndarray, steps: np.ndarray, means: np.ndarray) -> None:
    for i in range(len(rows)):
        fix, step = fixes[rows[i]], steps[i]
        step.x, step.y, step.z, step.time_ms = fix.x, fix.y, fix.z, fix.time_ms
        step.took_ms = fix.time_ms - steps[max(i - 1, 0)].time_ms
        step.state = SILENT if step.took_ms >= SILENT_MS else MOVING
        step.chord_m, step.matched_m, step.matched_ms = 0.0, 0.0, 0
    first = wide(0)
    while first < len(steps):
        end = first + _count_near(steps[first:], means[0])
        if steps[end - 1].time_ms - steps[first].time_ms >= HALT_MS:
            low, high = _core(steps[first:end], means[0])
            halt = steps[first + low : first + high]
            if halt[-1].time_ms - halt[0].time_ms >= HALT_MS and not _creeps(halt, means):
                _mean(halt, means[0])
                for i in range(len(halt)):
                    halt[i].x, halt[i].y, halt[i].z = means[0].x, means[0].y, means[0].z
                    if i or first + low == 0:
                        halt[i].state = STANDING
                end = first + high
        first = end


@inlined
def _count_near(steps: np.ndarray, mean: Record) -> int:
    """How long the fixes stay near their own mean."""
    mean.x, mean.y, mean.z = steps[0].x, steps[0].y, steps[0].z
    last, count = 0, 1
    for i in range(1, len(steps)):
        step = steps[i]
        if squared_m2(mean, step) <= HALT_RADIUS_M**2:
            last, count = i, count + 1
            mean.x += (step.x - mean.x) / count
            mean.y += (step.y - mean.y) / count
            mean.z += (step.z - mean.z) / count
        elif step.time_ms - steps[last].time_ms > (
            ONE_STRAYING_MS if i == last + 1 else STRAYING_MS
        ):
            break
    return last + 1


@inlined
def _core(steps: np.ndarray, mean: Record) -> tuple[int, int]:
    """Without the fixes on which it arrives and leaves: they lie outside the usual scatter."""
    scatter_m = 0.0
    for step in steps:
        scatter_m += min(distance_m(mean, step), HALT_RADIUS_M) / len(steps)
    limit_m2, low, high = max(2 * scatter_m, LEAST_CORE_M) ** 2, 0, len(steps)
    while low + 1 < high and squared_m2(mean, steps[low]) > limit_m2:
        low += 1
    while low + 1 < high and squared_m2(mean, steps[high - 1]) > limit_m2:
        high -= 1
    return low, high


@inlined
def _creeps(steps: np.ndarray, means: np.ndarray) -> bool:
    if len(steps) < 3:
        return False
    for third in range(3):
        _mean(steps[third * len(steps) // 3 : (third + 1) * len(steps) // 3], means[third])
    least_m = min(distance_m(means[0], means[1]), distance_m(means[1], means[2]))
    return least_m > CREEPING_M and distance_m(means[0], means[2]) > 2 * CREEPING_M


@compiled
def _mean(steps: np.ndarray, mean: Record) -> None:
    x = y = z = 0.0
    for step in steps:
        x, y, z = x + step.x, y + step.y, z + step.z
    mean.x, mean.y, mean.z = x / len(steps), y / len(steps), z / len(steps)


@compiled
def _measure_chords(steps: np.ndarray) -> None:
    """Straight lines between fixes that are far enough apart, shared by time among their steps."""
    base = 0
    for i in range(1, len(steps)):
        chord_m, took_ms = distance_m(steps[base], steps[i]), steps[i].time_ms - steps[base].time_ms
        goes_on = i + 1 < len(steps) and steps[i].state == steps[i + 1].state == MOVING
        if goes_on and (chord_m < CHORD_M or took_ms == 0):
            continue
        if took_ms and chord_m <= TOP_SPEED_MPS / 1000 * took_ms + JUMP_SLACK_M:
            for step in steps[base + 1 : i + 1]:
                step.chord_m = chord_m * step.took_ms / took_ms
        base = i


@compiled
def _share_out(passage: Record, context: Record, steps: np.ndarray, second: int) -> None:
    """Give a passage's metres to the steps of its time, by how far each of them leads.

    So none goes to a halt, unless the vehicle stood throughout.
    """
    entry_ms = min(passage.entry_ms, passage.exit_ms - 1)
    is_seen_whole = context.start_ms <= entry_ms and passage.exit_ms < context.end_ms
    ours, theirs = _first_after(steps[:second], entry_ms), _first_after(steps[second:], entry_ms)
    total_m = 0.0
    for is_summed in (False, True):
        for first, end in ((ours, second), (second + theirs, wide(len(steps)))):
            for step in steps[first:end]:
                since_ms = max(step.time_ms - step.took_ms, entry_ms)
                if since_ms >= passage.exit_ms:
                    break
                shared_ms = min(step.time_ms, passage.exit_ms) - since_ms
                led_m = shared_ms * (step.chord_m / max(step.took_ms, 1) + 1e-9)
                if not is_summed:
                    total_m += led_m
                elif shared_ms:
                    step.matched_m += led_m * (passage.length_m / total_m if is_seen_whole else 1.0)
                    step.matched_ms += shared_ms


@inlined
def _first_after(steps: np.ndarray, time_ms: int) -> int:
    low, high = wide(0), wide(len(steps))
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if steps[middle].time_ms > time_ms else (middle + 1, high)
    return low


@compiled
def _gather(trace: Record, rows: np.ndarray, steps: np.ndarray, spells: np.ndarray) -> int:
    count = 0
    for i in range(len(rows)):
        if not trace.own_first <= rows[i] < trace.own_end:
            continue
        before, step = steps[max(i - 1, 0)], steps[i]
        if not count or step.state == SILENT or step.state != spells[count - 1].state:
            spell = spells[count]
            spell.x, spell.y, spell.z = before.x, before.y, before.z
            spell.start_ms, spell.state, spell.fixes = before.time_ms, step.state, 0
            spell.distance_m = spell.matched_m = spell.reach_m = 0.0
            count += 1
        spell = spells[count - 1]
        spell.end_x, spell.end_y, spell.end_z, spell.end_ms = step.x, step.y, step.z, step.time_ms
        unmatched_m = step.chord_m * max(step.took_ms - step.matched_ms, 0) / max(step.took_ms, 1)
        spell.distance_m += step.matched_m + unmatched_m
        spell.matched_m += step.matched_m
        spell.reach_m = max(spell.reach_m, distance_m(spell, step))
        spell.fixes += 1
    return count
