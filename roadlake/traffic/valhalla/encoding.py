"""A week of speeds as Valhalla stores it: the 200 slowest waves of its cosine transform."""

import base64
from functools import cache

import numpy as np

from roadlake.traffic.week import SLOTS_PER_DAY

_BUCKETS, _WAVES = 2016, 200
# Valhalla takes speeds under 5 or over 140 km/h for mistakes. Rounding needs some room.
_SLOWEST_KMH, _LEAST_DECODED_KMH = 6, 5.5
_FASTEST_KMH, _MOST_DECODED_KMH = 139, 139.5
# The waves ring around a sharp jam, down to below zero. They stay above this share of its speed.
_FLOOR = 0.8
_DAY_HOURS = 7, 19


def encode_weeks(kmh: np.ndarray) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """The night's speed, the day's and the week, of rows that hold quarter-hours from Monday."""
    kmh = np.clip(kmh, _SLOWEST_KMH, _FASTEST_KMH)
    from_sunday = np.roll(kmh, SLOTS_PER_DAY, axis=1)
    waves = _without_deep_ringing(np.repeat(from_sunday, _BUCKETS // kmh.shape[1], axis=1))
    weeks = [base64.b64encode(row.tobytes()).decode() for row in np.rint(waves).astype(">i2")]
    hour = np.arange(kmh.shape[1]) % SLOTS_PER_DAY // 4
    is_day = (_DAY_HOURS[0] <= hour) & (hour < _DAY_HOURS[1])
    night, day = (1 / (1 / kmh[:, when]).mean(axis=1) for when in (~is_day, is_day))
    return np.rint(night).astype(np.int64), np.rint(day).astype(np.int64), weeks


def _without_deep_ringing(kmh: np.ndarray) -> np.ndarray:
    """Each week is blurred only as far as its floor and Valhalla's top speed demand."""
    sharp = kmh @ _cosines().T
    # Fejér's weights make each value a mean of the true ones, so none lies beyond them.
    blurred = sharp * (1 - np.arange(_WAVES) / _WAVES)
    sharp_kmh, blurred_kmh = sharp @ _cosines(), blurred @ _cosines()
    lack = np.maximum(_FLOOR * kmh.min(axis=1, keepdims=True), _LEAST_DECODED_KMH) - sharp_kmh
    lack = np.maximum(lack, sharp_kmh - _MOST_DECODED_KMH)
    room = np.abs(blurred_kmh - sharp_kmh)
    needed = np.divide(lack, room, out=np.zeros_like(lack), where=lack > 0)
    return sharp + needed.max(axis=1, keepdims=True) * (blurred - sharp)


@cache
def _cosines() -> np.ndarray:
    """The first rows of the orthonormal DCT-II."""
    rows = np.cos(np.pi / _BUCKETS * np.outer(np.arange(_WAVES), np.arange(_BUCKETS) + 0.5))
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)
