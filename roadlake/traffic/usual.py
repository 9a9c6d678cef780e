"""The usual range of a route's time, from whole trips: segments' percentiles do not add up.

Vehicles that merely pass along the route will not do. They are the ones that made no detour, and
they neither set out nor arrive on it, so they are quicker and more alike than trips are.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from roadlake.traffic.past_trips import PastTrips, apart_m
from roadlake.traffic.profile import Profile
from roadlake.traffic.route_ends import Place
from roadlake.traffic.week import neighbourhoods, slots_of

Basis = Literal["passages", "similar_trips"]
#: The segments of the usual way between two places, and the share of each that is driven.
FindWay = Callable[[Place, Place], tuple[np.ndarray, np.ndarray] | None]

SHARE = 0.8
_FEWEST = 10
# A passage begins and ends this near to the route's ends, as a share of the line between those.
_NEAR = 0.1
_LEAST_M_PER_DEGREE = 110_000  # of latitude
_ALIKE = 0.5  # in the widest neighbourhood: within an hour, on a like day
_MOST_PASSAGES, _MOST_SIMILAR = 500, 80
# Each trip that is tried costs a search.
MOST_TRIED, _MOST_TRIED_M = 250, 1_500_000
# Longer trips vary less, so they would make the range too narrow. Shorter ones err wide.
_TOO_LONG = 3.0


@dataclass(frozen=True)
class UsualRange:
    low_s: float
    high_s: float
    #: Of trips take between the two. The others are as often quicker as slower.
    share: float
    #: `passages` are trips between these two places, and `similar_trips` went as far elsewhere.
    basis: Basis
    #: How many of those it rests on.
    count: int


class _Sample(NamedTuple):
    taken_s: np.ndarray
    expected_s: np.ndarray
    slot: np.ndarray
    vehicle: np.ndarray

    @property
    def ratio(self) -> np.ndarray:
        return self.taken_s / self.expected_s

    def take(self, chosen: np.ndarray) -> "_Sample":
        return _Sample(*(values[chosen] for values in self))

    def is_enough(self, min_vehicles: int) -> bool:
        return len(self.vehicle) >= _FEWEST and len(np.unique(self.vehicle)) >= min_vehicles


class Experience:
    """How the times of real trips compare with what the profile expects."""

    def __init__(self, profile: Profile, trips: PastTrips, find_way: FindWay) -> None:
        self.profile, self.trips, self._find_way = profile, trips, find_way
        self._tried = self._try()

    def usual_range(
        self,
        ends: tuple[Place, Place],
        segments: np.ndarray,
        shares: np.ndarray,
        departure_ms: int,
        typical_s: float,
        min_vehicles: int,
    ) -> UsualRange | None:
        """Of a route that takes in these shares of its segments. None if too few have driven."""
        (slot,) = slots_of(np.array([departure_ms]), self.profile.zone)
        likeness = neighbourhoods()[0, slot]
        passages = self._passages(ends, segments, shares)
        if (alike := passages.take(likeness[passages.slot] >= _ALIKE)).is_enough(min_vehicles):
            # These show how the hour treats this route, so the profile need not.
            return _range(alike.ratio * (shares @ self.profile.rough_s(segments, slot)), "passages")
        if passages.is_enough(min_vehicles):
            return _range(passages.ratio * typical_s, "passages")
        trips = self._tried.take(self._tried.expected_s <= _TOO_LONG * typical_s)
        unlike = np.abs(np.log2(trips.expected_s / typical_s)) - likeness[trips.slot]
        similar = trips.take(np.argsort(unlike, kind="stable")[:_MOST_SIMILAR])
        if similar.is_enough(min_vehicles):
            return _range(similar.ratio * typical_s, "similar_trips")
        return None

    def _passages(
        self, ends: tuple[Place, Place], segments: np.ndarray, shares: np.ndarray
    ) -> _Sample:
        """By whichever way they went."""
        start, end = np.array(ends, float)[:, None]
        (line_m,), trips = apart_m(start, end), self.trips
        near_m = _NEAR * line_m
        is_near = np.abs(trips.start[:, 1] - start[0, 1]) < near_m / _LEAST_M_PER_DEGREE
        is_near &= np.abs(trips.end[:, 1] - end[0, 1]) < near_m / _LEAST_M_PER_DEGREE
        trips = trips.take(np.flatnonzero(is_near))
        is_near = np.maximum(apart_m(trips.start, start), apart_m(trips.end, end)) < near_m
        trips = trips.take(np.flatnonzero(is_near)).sample(_MOST_PASSAGES)
        slot = slots_of(trips.start_ms, self.profile.zone)
        slots, which = np.unique(slot, return_inverse=True)
        expected_s = (self.profile.rough_s(segments, slots[:, None]) @ shares)[which]
        expected_s *= apart_m(trips.start, trips.end) / line_m
        return _Sample(trips.taken_s, expected_s, slot, trips.vehicle)

    def _try(self) -> _Sample:
        """Trips against the route between their ends, so that detours and short stops count."""
        trips = self.trips.sample(MOST_TRIED)
        trips = trips.take(np.argsort(trips.lot, kind="stable"))
        most = max(np.searchsorted(np.cumsum(trips.distance_m), _MOST_TRIED_M), 2 * _FEWEST)
        trips = trips.take(np.arange(len(trips.lot))[:most])
        slot = slots_of(trips.start_ms, self.profile.zone)
        columns = trips.start, trips.end, trips.distance_m, trips.taken_s, slot
        expected_s = np.fromiter(map(self._expected_s, *(each.tolist() for each in columns)), float)
        return _Sample(trips.taken_s, expected_s, slot, trips.vehicle).take(expected_s > 0)

    def _expected_s(
        self, start: Place, end: Place, distance_m: float, taken_s: float, slot: int
    ) -> float:
        """What a route would have said of a trip beforehand. 0 if it would have found no way."""
        if (found := self._find_way(tuple(start), tuple(end))) is None:
            return 0
        profile, (way, shares) = self.profile, found
        seconds = shares * profile.rough_s(way, slot)
        if not (expected_s := seconds.sum()):
            return 0
        # The profile has learnt from this very trip, and fits it better than it will the next.
        traversals = profile.traversals[way]
        own_share = seconds @ ((traversals > 0) / np.maximum(traversals, 1)) / expected_s
        on_the_way_s = taken_s * min(shares @ profile.length_m[way] / distance_m, 1)
        return max(expected_s - own_share * (on_the_way_s - expected_s), expected_s / 2)


def _range(seconds: np.ndarray, basis: Basis) -> UsualRange:
    # With this method the next trip falls inside as often as stated, however few there were.
    low_s, high_s = np.quantile(seconds, [(1 - SHARE) / 2, (1 + SHARE) / 2], method="weibull")
    return UsualRange(round(float(low_s), 1), round(float(high_s), 1), SHARE, basis, len(seconds))
