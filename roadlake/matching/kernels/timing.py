"""Share the time of each step among its segments, and tell driving from parking."""

import math

import numpy as np

from roadlake.matching.kernels.compiling import compiled, inlined
from roadlake.matching.kernels.records import Network, Record

FASTEST_MEASURED_MPS = 55.0
STANDSTILL_M = 20.0
# A fast step that is this much faster than the road and than both neighbours has lost time.
SPIKE_RATIO = 1.8
SPIKE_MPS = 22.0
# How far the pace within a step may differ from its mean, and from that of its neighbours.
MOST_SPEEDING_UP, MOST_SLOWING_DOWN, MOST_STRETCH = 4.0, 2.0, 1.3


@inlined
def _seconds(samples: np.ndarray, step: int) -> float:
    """Step `i` leads from sample `i - 1` to sample `i`."""
    return (samples[step].time_ms - samples[step - 1].time_ms) / 1000


@inlined
def _metres(samples: np.ndarray, step: int) -> float:
    return samples[step].along_m - samples[step - 1].along_m


@inlined
def _typical_s(samples: np.ndarray, step: int) -> float:
    return samples[step].typical_s - samples[step - 1].typical_s


@inlined
def _speed_mps(samples: np.ndarray, step: int) -> float:
    if not 0 < step < len(samples):
        return 0.0
    return _metres(samples, step) / max(_seconds(samples, step), 0.001)


@compiled
def mark_measured(samples: np.ndarray, parking_ms: int) -> None:
    """Leave out steps that are impossible, and those that hold any part of a parking stop."""
    for step in range(1, len(samples)):
        seconds, speed_mps = _seconds(samples, step), _speed_mps(samples, step)
        is_spike = (
            speed_mps > SPIKE_MPS
            and _typical_s(samples, step) > SPIKE_RATIO * seconds
            and len(samples) > 2
            and speed_mps
            > SPIKE_RATIO * max(_speed_mps(samples, step - 1), _speed_mps(samples, step + 1))
        )
        is_whole = samples[step - 1].cut_m + samples[step].cut_m <= 0.05 * _metres(samples, step)
        is_possible = seconds > 0 and speed_mps <= FASTEST_MEASURED_MPS and not is_spike
        samples[step].measured = is_whole and is_possible

    last = marked = 0
    for first in range(len(samples)):
        limit_m = samples[first].along_m + max(STANDSTILL_M, 2.5 * samples[first].noise_m)
        last = max(last, first)
        while last + 1 < len(samples) and samples[last + 1].along_m <= limit_m:
            last += 1
        since_ms = samples[max(first - 1, 0)].time_ms
        if samples[min(last + 1, len(samples) - 1)].time_ms - since_ms <= parking_ms:
            continue
        # The stop began during the step before these fixes, and ended during the one after.
        cruise_mps = max(_speed_mps(samples, first - 1), _speed_mps(samples, last + 2))
        before_s = _standing_s(samples, first, cruise_mps, parking_ms)
        after_s = _standing_s(samples, last + 1, cruise_mps, parking_ms)
        seen_s = (samples[last].time_ms - samples[first].time_ms) / 1000
        if before_s + seen_s + after_s > parking_ms / 1000:
            for step in range(max(first, marked), min(last + 2, len(samples))):
                samples[step].measured = False
            marked = last + 2


@inlined
def _standing_s(samples: np.ndarray, step: int, cruise_mps: float, parking_ms: int) -> float:
    """The time of a step that driving does not explain."""
    if not 0 < step < len(samples):
        return 0.0
    seconds = _seconds(samples, step)
    driving_s = _metres(samples, step) / (cruise_mps + 1e-9)
    if cruise_mps == 0 and seconds * 1000 > parking_ms:
        driving_s = 2 * _typical_s(samples, step)
    return max(seconds - max(driving_s, _typical_s(samples, step)), 0.0)


@inlined
def _pace(samples: np.ndarray, step: int, own_pace: float) -> float:
    """Time taken over typical time in a neighbouring step, kept near that of the step itself."""
    if not (0 < step < len(samples) and samples[step].measured):
        return own_pace
    pace = _seconds(samples, step) / (_typical_s(samples, step) + 1e-9)
    return min(max(pace, own_pace / MOST_SPEEDING_UP), own_pace * MOST_SLOWING_DOWN)


@compiled
def time_passages(
    network: Network,
    legs: np.ndarray,
    spans: np.ndarray,
    samples: np.ndarray,
    first: int,
    last: int,
    passages: np.ndarray,
) -> int:
    """Write a passage for each leg from sample `first` to sample `last`, and count them."""
    first_leg = samples[first].leg
    count = samples[last].leg - first_leg + 1
    for number in range(count):
        passage, leg, span = passages[number], legs[first_leg + number], spans[first_leg + number]
        passage.segment, passage.measured_m, passage.measured_s = leg.segment, 0.0, 0.0
        passage.entry_m = leg.entry_m + max(samples[first].along_m - span.start_m, 0.0)
        passage.exit_m = leg.entry_m + (min(samples[last].along_m, span.end_m) - span.start_m)
    passages[0].entry_ms = samples[first].time_ms
    passages[count - 1].exit_ms = samples[last].time_ms
    for step in range(first + 1, last + 1):
        a, b = samples[step - 1], samples[step]
        if a.leg < b.leg:
            _share_step(network, legs, spans, samples, step, passages[a.leg - first_leg :])
        elif b.measured:
            passages[a.leg - first_leg].measured_m += _metres(samples, step)
            passages[a.leg - first_leg].measured_s += _seconds(samples, step)
    return count


@inlined
def _driven_m(span: Record, a: Record, b: Record) -> float:
    return min(span.end_m, b.along_m) - max(span.start_m, a.along_m)


@inlined
def _share_step(
    network: Network,
    legs: np.ndarray,
    spans: np.ndarray,
    samples: np.ndarray,
    step: int,
    passages: np.ndarray,
) -> None:
    """The vehicle leaves at the pace of the step before and arrives at that of the step after.

    Time left over was spent waiting, which happens before junctions.
    """
    a, b = samples[step - 1], samples[step]
    seconds, metres = _seconds(samples, step), _metres(samples, step)
    own_pace = seconds / (_typical_s(samples, step) + 1e-9)
    leaving, arriving = _pace(samples, step - 1, own_pace), _pace(samples, step + 1, own_pace)
    between = min(leaving, arriving, own_pace)

    # No segment is crossed faster than can be measured; only the rest of the time is shared.
    least_s_per_m = min(1 / FASTEST_MEASURED_MPS, seconds / (metres + 1e-9))
    free_s = seconds - least_s_per_m * metres
    wanted_s, scale, wait_s, elapsed_s = 1e-9, 0.0, 0.0, 0.0
    for sharing in (False, True):
        for leg in range(a.leg, b.leg + 1):
            driven_m = _driven_m(spans[leg], a, b)
            pace = leaving if leg == a.leg else arriving if leg == b.leg else between
            s_per_m = pace / network.segment_speed_mps[legs[leg].segment]
            wish_s = driven_m * max(s_per_m - least_s_per_m, 0.0)
            if not sharing:
                wanted_s += wish_s
                continue
            spent_s = driven_m * least_s_per_m + wish_s * scale + (wait_s if leg < b.leg else 0.0)
            elapsed_s += spent_s
            passage = passages[leg - a.leg]
            if b.measured:
                passage.measured_m += driven_m
                passage.measured_s += spent_s
            if leg < b.leg:
                passage.exit_ms = min(a.time_ms + math.floor(elapsed_s * 1000 + 0.5), b.time_ms)
                passages[leg - a.leg + 1].entry_ms = passage.exit_ms
        scale = min(free_s / wanted_s, MOST_STRETCH)
        wait_s = (free_s - wanted_s * scale) / (b.leg - a.leg)
