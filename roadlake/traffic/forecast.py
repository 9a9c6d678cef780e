"""The traffic graph at one time: fresh measurements, fading into the profile."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from roadlake.base.clock import MINUTE_MS
from roadlake.base.fixes import UTC_TIME
from roadlake.maps.segments import ABOUT_ROAD, SEGMENTS, describe_segments
from roadlake.traffic.borrowing import trust
from roadlake.traffic.profile import Profile
from roadlake.traffic.week import slots_of
from roadlake.traffic.window_speeds import MEASURED

#: A measurement holds in full for the first, and has faded away after the second.
FRESH_MS, FORGOTTEN_MS = 15 * MINUTE_MS, 90 * MINUTE_MS
# Within a segment, newer windows count for more.
_HALF_LIFE_MS = 5 * MINUTE_MS
# A profile counts as this many fresh passes: the first with no history, the second with plenty.
_DOUBT_PASSES = (0.25, 4.0)
_PLENTY_TRAVERSALS = 50
_ENOUGH_SHARE = 0.6
# Segments times the windows and times that are worked out together.
_VALUES_AT_ONCE = 500_000

VALUES = pa.schema(
    [
        ("time", UTC_TIME),
        ("segment", pa.int32()),
        ("speed_kmh", pa.float64()),
        ("source", pa.string()),  # observed or predicted
        ("recent_share", pa.float64()),  # the weight of recent traversals; the rest is profile
        ("recent_traversals", pa.int32()),
        ("profile_traversals", pa.int64()),
        ("vehicles", pa.int32()),  # at least so many different ones are behind it
        ("typical_kmh", pa.float64()),
        ("free_flow_kmh", pa.float64()),
    ]
)
TRAFFIC = pa.schema(
    [
        VALUES.field("time"),
        *map(SEGMENTS.field, ["way_id", "from_node", "to_node", "length_m"]),
        *list(VALUES)[2:],
        *ABOUT_ROAD,
    ]
)


@dataclass(frozen=True)
class Forecast:
    """Arrays have one entry for each segment of the map."""

    profile: Profile
    time_ms: int
    speed_kmh: np.ndarray
    typical_kmh: np.ndarray
    is_observed: np.ndarray
    recent_share: np.ndarray
    recent_traversals: np.ndarray
    vehicles: np.ndarray

    def values(self, segments: np.ndarray) -> pa.Table:
        def rounded(numbers: np.ndarray) -> np.ndarray:
            return numbers[segments].astype(np.float64).round(2)

        columns = [
            np.full(len(segments), self.time_ms),
            segments,
            rounded(self.speed_kmh),
            pa.array(["predicted", "observed"]).take(self.is_observed[segments].view(np.int8)),
            rounded(self.recent_share),
            self.recent_traversals[segments],
            self.profile.traversals[segments],
            self.vehicles[segments],
            rounded(self.typical_kmh),
            rounded(self.profile.free_flow_kmh),
        ]
        return pa.table(columns, schema=VALUES)

    def described(self, segments: np.ndarray) -> pa.Table:
        tables = self.values(segments), describe_segments(self.profile.graph, segments)
        columns = {name: table[name] for table in tables for name in table.column_names}
        return pa.table(columns, schema=TRAFFIC)


def forecasts(
    profile: Profile,
    windows: Mapping[int, np.ndarray],
    window_ms: int,
    times_ms: Sequence[int],
    now_ms: int,
    min_vehicles: int = 1,
) -> Iterator[Forecast]:
    """From the `MEASURED` windows that are known, by ascending start.

    Nothing after `now_ms` counts as observed.
    """
    count, starts, times = len(profile.length_m), np.array([*windows], int), np.array(times_ms)
    # NumPy joins records field by field, and bytes at once.
    rows = np.frombuffer(b"".join(each.tobytes() for each in windows.values()), MEASURED)
    window = np.repeat(np.arange(len(starts)), [len(each) for each in windows.values()])
    is_used = rows["vehicles"] >= min_vehicles
    if not is_used.all():
        rows, window = rows[is_used], window[is_used]
    is_seen, segment = np.zeros(count, bool), rows["segment"].astype(int)
    is_seen[segment] = True
    seen, place = np.flatnonzero(is_seen), (np.cumsum(is_seen) - 1)[segment]

    slots = slots_of(np.append(times, starts + window_ms // 2), profile.zone)
    distinct, which = np.unique(slots, return_inverse=True)
    usual_s = np.stack([profile.typical_s(slot)[seen] for slot in distinct.tolist()])
    kinds = np.float32, bool, np.float32, np.int32, np.int32
    found = [np.empty((len(times), len(seen)), kind) for kind in kinds]
    at_once = _VALUES_AT_ONCE // len(slots) + 1
    for first in range(0, len(seen), at_once):
        some = slice(first, first + at_once)
        ours = np.flatnonzero((first <= place) & (place < some.stop))
        measured = np.zeros((len(starts), len(seen[some])), MEASURED)
        measured.put(window[ours] * measured.shape[1] + place[ours] - first, rows.take(ours))
        now_s, then_s = np.split(usual_s[which, some], [len(times)])
        recent = _recent(measured, starts, window_ms, times)
        blended = _blend(profile, seen[some], recent, then_s, now_s, times <= now_ms)
        for whole, part in zip(found, blended, strict=True):
            whole[:, some] = part

    for time_ms, slot, *values in zip(times_ms, slots.tolist(), *found, strict=False):
        typical_kmh = (3.6 * profile.length_m / profile.typical_s(slot)).astype(np.float32)
        unseen = [np.zeros(count, kind) for kind in kinds[1:-1]]
        speed_kmh, *others = arrays = [typical_kmh.copy(), *unseen, profile.vehicles.copy()]
        for array, of_seen in zip(arrays, values, strict=True):
            array[seen] = of_seen
        yield Forecast(profile, time_ms, speed_kmh, typical_kmh, *others)


class _Recent(NamedTuple):
    """What is not yet forgotten, as `[time, segment]`."""

    newest: np.ndarray  # the number of its window
    age_ms: np.ndarray  # since that ended
    # Older windows count for less in these two.
    distance_m: np.ndarray
    duration_s: np.ndarray
    traversals: np.ndarray
    vehicles: np.ndarray


def _recent(measured: np.ndarray, starts: np.ndarray, window_ms: int, times: np.ndarray) -> _Recent:
    """Of `MEASURED` as `[window, segment]`, with zeros where nobody drove."""
    vehicles, since_ms = measured["vehicles"].copy(), times[:, None] - starts
    counts = (since_ms >= 0) & (since_ms < FORGOTTEN_MS + window_ms)
    weights = np.exp2(-since_ms / _HALF_LIFE_MS, where=counts, out=np.zeros(counts.shape))
    numbers = np.arange(len(starts))[:, None] * (measured["duration_s"] > 0)
    for before, row in pairwise(numbers):
        np.maximum(before, row, out=row)
    newest = numbers[np.maximum((since_ms >= 0).sum(axis=1) - 1, 0)]
    scale = np.take_along_axis(weights, newest, axis=1)
    np.divide(1, scale, where=scale > 0, out=scale)
    return _Recent(
        newest,
        times[:, None] - (starts + window_ms)[newest],
        weights @ measured["distance_m"].astype(float) * scale,
        weights @ measured["duration_s"].astype(float) * scale,
        counts.astype(float) @ measured["traversals"].astype(float),
        np.stack([vehicles[those].max(axis=0, initial=0) for those in counts]),
    )


def _blend(
    profile: Profile,
    segments: np.ndarray,
    recent: _Recent,
    then_s: np.ndarray,
    now_s: np.ndarray,
    is_past: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """`then_s` has the typical times of each window, and `now_s` those of each time."""
    length_m = profile.length_m[segments]
    # What carries over is the departure from what was typical then, so a daily jam clears on time.
    usual_s = np.take_along_axis(then_s, recent.newest, axis=0)
    doubt = np.interp(profile.traversals[segments], (0, _PLENTY_TRAVERSALS), _DOUBT_PASSES)
    factor, share = trust(recent.distance_m / length_m, recent.duration_s, usual_s, doubt)
    fade = np.clip((FORGOTTEN_MS - recent.age_ms) / (FORGOTTEN_MS - FRESH_MS), 0, 1) ** 2
    is_observed = (recent.age_ms <= FRESH_MS) & (share >= _ENOUGH_SHARE) & is_past[:, None]
    kmh = 3.6 * length_m / now_s / (1 + (factor - 1) * fade)
    np.divide(3.6 * recent.distance_m, recent.duration_s, where=is_observed, out=kmh)
    vehicles = np.maximum(recent.vehicles, profile.vehicles[segments])
    return kmh, is_observed, np.where(is_observed, 1, share * fade), recent.traversals, vehicles
