"""How long segments take to drive, in steps of five minutes, from the traffic graph."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from roadlake.base.clock import MINUTE_MS
from roadlake.traffic.forecast import Forecast
from roadlake.traffic.model import TrafficModel
from roadlake.traffic.week import slots_of

STEP_MS = 5 * MINUTE_MS
# The traffic graph rounds no speed, so a standstill could take for ever.
_SLOWEST_KMH = 0.1


class DriveTimes(NamedTuple):
    """For one step. Arrays have an entry for each segment."""

    seconds: np.ndarray
    typical_s: np.ndarray
    is_observed: np.ndarray
    #: Otherwise its times are those of similar roads.
    is_driven: np.ndarray

    def of(self, segments: np.ndarray) -> "DriveTimes":
        return DriveTimes(*(values[segments] for values in self))


def step_of(time_ms: float) -> int:
    return int(time_ms // STEP_MS) * STEP_MS


def drive_times(
    model: TrafficModel, steps: Iterable[int], min_vehicles: int, few: np.ndarray | None = None
) -> Iterator[tuple[int, DriveTimes]]:
    """Of all segments, or of a `few` ascending ones."""
    if ordered := sorted(steps):
        for traffic in model.forecasts(ordered, min_vehicles, few):
            yield traffic.time_ms, _of_forecast(traffic, min_vehicles)


def _of_forecast(traffic: Forecast, min_vehicles: int) -> DriveTimes:
    profile, is_driven = traffic.profile, traffic.vehicles >= min_vehicles
    seconds, typical_s = (
        3.6 * profile.length_m / np.maximum(kmh, _SLOWEST_KMH)
        for kmh in (traffic.speed_kmh, traffic.typical_kmh)
    )
    if min_vehicles > 1:
        (slot,) = slots_of(np.array([traffic.time_ms]), profile.zone)
        similar_s = profile.similar_s(slot, min_vehicles)
        np.copyto(seconds, similar_s, where=~is_driven)
        np.copyto(typical_s, similar_s, where=profile.vehicles < min_vehicles)
    return DriveTimes(seconds, typical_s, traffic.is_observed, is_driven)


def drive_along(
    shares: np.ndarray, departure_ms: int, at: Callable[[int], DriveTimes], as_typical: bool = False
) -> DriveTimes:
    """The times of these shares of a route's segments, each `at` the step in which it is reached.

    The clock runs by the typical times if told so.
    """
    parts, first, now_ms = [], 0, float(departure_ms)
    while first < len(shares):
        times = at(step := step_of(now_ms))
        ahead_s = shares[first:] * (times.typical_s if as_typical else times.seconds)[first:]
        left_ms = now_ms + 1000 * np.cumsum(ahead_s)
        count = min(int(np.searchsorted(left_ms, step + STEP_MS)) + 1, len(left_ms))
        parts.append([values[first : first + count] for values in times])
        first, now_ms = first + count, left_ms[count - 1]
    seconds, typical_s, *flags = map(np.concatenate, zip(*parts, strict=True))
    return DriveTimes(shares * seconds, shares * typical_s, *flags)
