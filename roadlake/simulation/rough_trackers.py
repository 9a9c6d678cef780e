"""How real trackers lie: reflections, garages, frozen positions and frozen clocks."""

import numpy as np

_GARAGE_NOISE_M = 20.0
_SHARE_REFLECTED, _REFLECTION_M = 0.003, (40.0, 200.0)
_FREEZES_EVERY_MS, _FROZEN_FOR_MS = 7_200_000, (20_000, 90_000)
_SHARE_FROZEN_IN_TUNNELS = 0.5  # of trackers
_SHARE_OF_IDS_SHARED = 0.02


class RoughTrackers:
    """Arrays have a row for each vehicle, and a column for each of its reports in a batch."""

    def __init__(self, vehicles: int, interval_ms: int, rng: np.random.Generator) -> None:
        self._rng, self._interval_ms = rng, interval_ms
        self._freezes_in_tunnels = rng.random(vehicles) < _SHARE_FROZEN_IN_TUNNELS
        self._thaws_at_ms = np.zeros((2, vehicles), np.int64)
        self._last: np.ndarray | None = None
        has_twin = rng.random(vehicles) < _SHARE_OF_IDS_SHARED
        #: The vehicle whose id each one's tracker sends.
        self.ids = np.maximum(np.arange(vehicles) - has_twin, 0)

    def errors_m(self, in_garage: np.ndarray) -> np.ndarray:
        """Eastward, and northward as the imaginary part."""
        rng, shape = self._rng, in_garage.shape
        scatter_m = rng.normal(0, _GARAGE_NOISE_M, shape) + 1j * rng.normal(
            0, _GARAGE_NOISE_M, shape
        )
        reflection_m = rng.uniform(*_REFLECTION_M, shape) * np.exp(2j * np.pi * rng.random(shape))
        return scatter_m * in_garage + reflection_m * (rng.random(shape) < _SHARE_REFLECTED)

    def freeze(self, reports: np.ndarray, in_tunnel: np.ndarray) -> None:
        """Repeat the last position, or the last time, for a while."""
        last = reports[:, 0] if self._last is None else self._last
        for tick, now in enumerate(reports.T):
            begins = (
                self._rng.random(self._thaws_at_ms.shape) < self._interval_ms / _FREEZES_EVERY_MS
            )
            until_ms = now["timestamp"] + self._rng.integers(*_FROZEN_FOR_MS, begins.shape)
            self._thaws_at_ms[begins] = until_ms[begins]
            position, clock = now["timestamp"] < self._thaws_at_ms
            position |= in_tunnel[:, tick] & self._freezes_in_tunnels
            for name, is_frozen in (("lon", position), ("lat", position), ("timestamp", clock)):
                now[name][is_frozen] = last[name][is_frozen]
            last = now
        self._last = last.copy()
