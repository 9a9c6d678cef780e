"""What the vehicles' GPS trackers report, and when they get to send it."""

import math

import numpy as np

from roadlake.maps.earth import heading_vectors, to_lon_lat
from roadlake.maps.graph import RoadGraph
from roadlake.simulation.journeys import driven_share
from roadlake.simulation.rough_roads import offsets_m
from roadlake.simulation.rough_trackers import RoughTrackers

REPORT = np.dtype(
    [
        ("vehicle", np.int64),
        ("lon", np.float64),
        ("lat", np.float64),
        ("timestamp", np.int64),
        ("sent", np.int64),
    ]
)

_BATCH_MS = 120_000
_DRIFT_MEMORY_MS = 30_000
_LATE_SHARE = 0.01
_TYPICAL_DELAY_MS, _LONGEST_DELAY_MS = 60_000, 600_000


class Trackers:
    """Reports in batches of fixed length, so the random draws don't depend on who asks when."""

    def __init__(
        self,
        graph: RoadGraph,
        start_ms: int,
        vehicles: int,
        interval_ms: int,
        noise_m: float,
        rng: np.random.Generator,
        rough: RoughTrackers | None = None,
    ) -> None:
        self._graph, self._rng, self._rough = graph, rng, rough
        self._interval_ms, self._noise_m = interval_ms, noise_m
        self._ticks = math.ceil(_BATCH_MS / interval_ms)
        # Each tracker keeps its own beat, on whole seconds of the clock where the interval allows.
        beat_ms = 1000 * rng.integers(0, math.ceil(interval_ms / 1000), vehicles)
        self._phase_ms = (beat_ms + -start_ms % 1000) % interval_ms
        self._drift = rng.standard_normal((vehicles, 2))
        # All roads laid end to end, a metre apart, so that one search finds any position.
        road_length_m = graph.point_offset_m[graph.road_first_point[1:] - 1].astype(np.float64)
        road_start_m = np.cumsum(road_length_m + 1) - road_length_m
        self._point_m = road_start_m[graph.point_road] + graph.point_offset_m
        self.reported_until_ms = start_ms

    @property
    def next_batch_end_ms(self) -> int:
        return self.reported_until_ms + self._ticks * self._interval_ms

    def next_batch(self, planned: np.ndarray) -> np.ndarray:
        """`planned` must cover the batch for every vehicle, in order of vehicle and then time."""
        start_ms, span_ms = self.reported_until_ms, self.next_batch_end_ms - self.reported_until_ms
        since_ms = (self._phase_ms[:, None] + np.arange(0, span_ms, self._interval_ms)).ravel()
        reports = np.empty(len(since_ms), REPORT)
        reports["vehicle"] = np.repeat(np.arange(len(self._phase_ms)), self._ticks)
        reports["timestamp"] = start_ms + since_ms
        # All vehicles' batches laid end to end, too.
        ends_ms = planned["vehicle"] * span_ms + np.clip(planned["left"] - start_ms, 0, span_ms)
        now = planned.take(
            np.searchsorted(ends_ms, reports["vehicle"] * span_ms + since_ms, "right")
        )
        at_ms = reports["sent"] = reports["timestamp"].copy()
        share, errors_m = driven_share(now, at_ms), self._errors_m()
        if self._rough:
            length_m = self._graph.segment_length_m[now["segment"]]
            in_garage = now["is_in_garage"] & (now["stopped"] < at_ms) & (at_ms < now["resumed"])
            aside_m = offsets_m(now, share * length_m, (1 - share) * length_m, at_ms)
            aside_m += self._rough.errors_m(in_garage)
            errors_m += np.column_stack([aside_m.real, aside_m.imag])
        xyz_m = _moved(self._positions(now["segment"], share), errors_m)
        reports["lon"], reports["lat"] = np.round(to_lon_lat(xyz_m), 6)
        if self._rough:
            in_tunnel = self._graph.road_tunnel[self._graph.segment_road[now["segment"]]]
            self._rough.freeze(*(each.reshape(-1, self._ticks) for each in (reports, in_tunnel)))
        late = np.flatnonzero(self._rng.random(len(reports)) < _LATE_SHARE)
        delay_ms = self._rng.exponential(_TYPICAL_DELAY_MS, len(late))
        reports["sent"][late] += np.minimum(delay_ms, _LONGEST_DELAY_MS).astype(np.int64)
        self.reported_until_ms += span_ms
        return reports

    def _positions(self, segments: np.ndarray, share: np.ndarray) -> np.ndarray:
        graph = self._graph
        first, last = graph.segment_from_point[segments], graph.segment_to_point[segments]
        at_m = self._point_m[first] + share * (self._point_m[last] - self._point_m[first])
        after = np.searchsorted(self._point_m, at_m)
        after = np.clip(after, np.minimum(first, last) + 1, np.maximum(first, last))
        before_m = self._point_m[after - 1]
        part = (at_m - before_m) / np.maximum(self._point_m[after] - before_m, 1e-6)
        before_cm = graph.point_xyz_cm.take(after - 1, axis=0).astype(np.float64)
        after_cm = graph.point_xyz_cm.take(after, axis=0)
        return (before_cm + part[:, None] * (after_cm - before_cm)) / 100

    def _errors_m(self) -> np.ndarray:
        """Eastward and northward. Half of the variance drifts slowly, as real GPS errors do."""
        memory = math.exp(-self._interval_ms / _DRIFT_MEMORY_MS)
        errors, shocks = self._rng.standard_normal((2, len(self._drift), self._ticks, 2))
        for tick in range(self._ticks):
            self._drift = memory * self._drift + math.sqrt(1 - memory**2) * shocks[:, tick]
            errors[:, tick] += self._drift
        return errors.reshape(-1, 2) * (self._noise_m / math.sqrt(2))


def _moved(xyz_m: np.ndarray, east_north_m: np.ndarray) -> np.ndarray:
    east_m, north_m = east_north_m.T
    directions = heading_vectors(*to_lon_lat(xyz_m), np.degrees(np.arctan2(east_m, north_m)))
    return xyz_m + directions * np.hypot(east_m, north_m)[:, None]
