"""The traffic graph at one time: fresh measurements, fading into the profile."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from roadlake.base.clock import MINUTE_MS
from roadlake.base.fixes import UTC_TIME
from roadlake.maps.segments import ABOUT_ROAD, SEGMENTS, describe_segments
from roadlake.traffic.borrowing import trust
from roadlake.traffic.profile import Profile
from roadlake.traffic.week import slots_of

#: A measurement holds in full for the first, and has faded away after the second.
FRESH_MS, FORGOTTEN_MS = 15 * MINUTE_MS, 90 * MINUTE_MS
# Within a segment, newer windows count for more.
_HALF_LIFE_MS = 5 * MINUTE_MS
# A profile counts as this many fresh passes: the first with no history, the second with plenty.
_DOUBT_PASSES = (0.25, 4.0)
_PLENTY_TRAVERSALS = 50
_ENOUGH_SHARE = 0.6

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


def forecast(
    profile: Profile, speeds: pa.Table, window_ms: int, time_ms: int, is_ahead: bool = False
) -> Forecast:
    """From the measured `speeds` that are known. Nothing that `is_ahead` counts as observed."""
    length_m, count = profile.length_m, len(profile.length_m)
    starts = speeds["window_start"].cast(pa.int64()).to_numpy()
    recent = (starts <= time_ms) & (starts + window_ms > time_ms - FORGOTTEN_MS)
    speeds, starts = speeds.filter(recent), starts[recent]
    seen, place = np.unique(speeds["segment"].to_numpy(), return_inverse=True)

    def most(values: np.ndarray) -> np.ndarray:
        found = np.full(len(seen), values.min(initial=0), values.dtype)
        np.maximum.at(found, place, values)
        return found

    newest = most(starts)
    weight = 0.5 ** ((newest[place] - starts) / _HALF_LIFE_MS)
    passes = np.bincount(place, weight * speeds["distance_m"].to_numpy()) / length_m[seen]
    taken_s = np.bincount(place, weight * speeds["duration_s"].to_numpy())

    # What carries over is the departure from what was typical then, so a daily jam clears on time.
    usual_s = np.empty(len(seen))
    slots = slots_of(newest + window_ms // 2, profile.zone)
    for slot in np.unique(slots).tolist():
        usual_s[slots == slot] = profile.typical_s(slot)[seen[slots == slot]]
    doubt = np.interp(profile.traversals[seen], (0, _PLENTY_TRAVERSALS), _DOUBT_PASSES)
    factor, share = trust(passes, taken_s, usual_s, doubt)
    age_ms = time_ms - (newest + window_ms)
    fade = np.interp(age_ms, (FRESH_MS, FORGOTTEN_MS), (1, 0)) ** 2
    observed = (age_ms <= FRESH_MS) & (share >= _ENOUGH_SHARE) & (not is_ahead)

    (slot,) = slots_of(np.array([time_ms]), profile.zone).tolist()
    typical_kmh = (3.6 * length_m / profile.typical_s(slot)).astype(np.float32)
    measured_kmh = 3.6 * passes * length_m[seen] / taken_s
    predicted_kmh = typical_kmh[seen] / (1 + (factor - 1) * fade)

    def spread(values: np.ndarray, others: np.ndarray) -> np.ndarray:
        others[seen] = values
        return others

    vehicles = np.maximum(most(speeds["vehicles"].to_numpy()), profile.vehicles[seen])
    traversals = np.bincount(place, speeds["traversals"].to_numpy())
    return Forecast(
        profile,
        time_ms,
        speed_kmh=spread(np.where(observed, measured_kmh, predicted_kmh), typical_kmh.copy()),
        typical_kmh=typical_kmh,
        is_observed=spread(observed, np.zeros(count, bool)),
        recent_share=spread(np.where(observed, 1, share * fade), np.zeros(count, np.float32)),
        recent_traversals=spread(traversals, np.zeros(count, np.int32)),
        vehicles=spread(vehicles, profile.vehicles.copy()),
    )
