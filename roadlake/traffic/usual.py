"""The usual range of a route's time, from whole drives: segments' percentiles do not add up."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from roadlake.maps.runs import run_starts
from roadlake.traffic.drives import Steps
from roadlake.traffic.profile import Profile
from roadlake.traffic.week import neighbourhoods, slots_of

Basis = Literal["passages", "similar_drives"]
#: A segment, and the metres from its start.
Matched = tuple[int, float]
#: The segments of the quickest way between two places, and the share of each that is driven.
FindWay = Callable[[Matched, Matched], tuple[np.ndarray, np.ndarray] | None]

SHARE = 0.8
_FEWEST = 10
# A passage takes in this much of the route. Its ends seldom lie just where the route's do.
_WHOLE = 0.9
_ALIKE = 0.5  # in the widest neighbourhood: within an hour, on a like day
# Each drive that is tried costs a search.
_MOST_TRIED, _MOST_TRIED_M, _MOST_SIMILAR = 250, 1_500_000, 80
_SHORTEST_M = 100
# A drive that is so much longer than the way between its ends had other places to go to.
_ERRAND = 2.0
# Longer drives vary less, so they would make the range too narrow. Shorter ones err wide.
_TOO_LONG = 3.0


@dataclass(frozen=True)
class UsualRange:
    low_s: float
    high_s: float
    #: Of drives take between the two. The others are as often quicker as slower.
    share: float
    #: `passages` drove this very route, and `similar_drives` went about as far elsewhere.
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
    """How the times of real drives compare with what the profile expects."""

    def __init__(self, profile: Profile, steps: Steps, find_way: FindWay) -> None:
        self._profile, self._steps, self._find_way = profile, steps, find_way

    def usual_range(
        self,
        segments: np.ndarray,
        shares: np.ndarray,
        departure_ms: int,
        typical_s: float,
        min_vehicles: int,
    ) -> UsualRange | None:
        """Of a route that takes in these shares of its segments. None if too few have driven."""
        (slot,) = slots_of(np.array([departure_ms]), self._profile.zone)
        likeness = neighbourhoods()[0, slot]
        passages = self._passages(segments, shares)
        if (alike := passages.take(likeness[passages.slot] >= _ALIKE)).is_enough(min_vehicles):
            # These show how the hour treats this route, so the profile need not.
            return _range(
                alike.ratio * (shares @ self._profile.rough_s(segments, slot)), "passages"
            )
        if passages.is_enough(min_vehicles):
            return _range(passages.ratio / passages.ratio.mean() * typical_s, "passages")
        drives = self._tried.take(self._tried.expected_s <= _TOO_LONG * typical_s)
        unlike = np.abs(np.log2(drives.expected_s / typical_s)) - likeness[drives.slot]
        similar = drives.take(np.argsort(unlike, kind="stable")[:_MOST_SIMILAR])
        if similar.is_enough(min_vehicles):
            return _range(similar.ratio * typical_s, "similar_drives")
        return None

    def _passages(self, segments: np.ndarray, shares: np.ndarray) -> _Sample:
        length_m = self._profile.length_m
        is_on_route = np.zeros(len(length_m), bool)
        is_on_route[segments] = True
        found = np.flatnonzero(is_on_route[self._steps.segment])
        steps, order = self._steps.take(found), np.argsort(segments, kind="stable")
        place = order[np.searchsorted(segments[order], steps.segment)]
        begins = run_starts(steps.drive, found - place, found - np.arange(len(found)))
        driven = np.maximum(steps.exit_m - steps.entry_m, 0) / length_m[steps.segment]
        passes, passage = np.minimum(driven, shares[place]), np.cumsum(begins) - 1
        driven_m = np.bincount(passage, passes * length_m[steps.segment])
        is_whole = driven_m >= _WHOLE * (shares @ length_m[segments])

        ours = is_whole[passage]
        steps, passes, driven, begins = steps.take(ours), passes[ours], driven[ours], begins[ours]
        passage = np.cumsum(begins) - 1
        slot = slots_of(steps.entry_ms[begins], self._profile.zone)
        taken_s = (steps.exit_ms - steps.entry_ms) / 1000 * passes / np.maximum(driven, 1e-9)
        expected_s = passes * self._profile.rough_s(steps.segment, slot[passage])
        sums = np.bincount(passage, taken_s), np.bincount(passage, expected_s)
        return _Sample(*sums, slot, steps.vehicle[begins])

    @cached_property
    def _tried(self) -> _Sample:
        """Drives against the route between their ends, so that detours and short stops count."""
        steps = self._steps
        first = np.flatnonzero(run_starts(steps.drive))
        end = np.append(first, len(steps.drive))[1:]
        driven_m = np.add.reduceat(steps.exit_m - steps.entry_m, first)
        # As good as at random, but new drives displace few of those whose ways are known.
        lot = steps.entry_ms[first].astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        order = np.argsort(lot, kind="stable")
        order = order[driven_m[order] >= _SHORTEST_M][:_MOST_TRIED]
        order = order[
            : max(np.searchsorted(np.cumsum(driven_m[order]), _MOST_TRIED_M), 2 * _FEWEST)
        ]
        first, end = first[order], end[order]
        slot = slots_of(steps.entry_ms[first], self._profile.zone)
        drives = (steps.take(slice(*bounds)) for bounds in zip(first, end, strict=True))
        expected_s = np.fromiter(map(self._expected_s, drives, slot), float)
        taken_s = (steps.exit_ms[end - 1] - steps.entry_ms[first]) / 1000
        return _Sample(taken_s, expected_s, slot, steps.vehicle[first]).take(expected_s > 0)

    def _expected_s(self, drive: Steps, slot: int) -> float:
        """What a route would have said of it beforehand. 0 if it tells nothing."""
        ends = (drive.segment[0], drive.entry_m[0]), (drive.segment[-1], drive.exit_m[-1])
        if (found := self._find_way(*ends)) is None:
            return 0
        profile, (way, shares), driven_m = self._profile, found, drive.exit_m - drive.entry_m
        if driven_m.sum() > _ERRAND * (shares @ profile.length_m[way]):
            return 0
        expected_s = shares @ profile.rough_s(way, slot)
        # The profile has learnt from this very drive, and fits it better than it will the next.
        own = np.isin(drive.segment, way) & (drive.measured_s > 0)
        segments, own_s = drive.segment[own], drive.measured_s[own]
        fitted_s = driven_m[own] / profile.length_m[segments] * profile.rough_s(segments, slot)
        traversals = profile.traversals[segments]
        learnt_s = ((own_s - fitted_s) / np.maximum(traversals, 1)) @ (traversals > 0)
        return max(expected_s - learnt_s, expected_s / 2)


def _range(seconds: np.ndarray, basis: Basis) -> UsualRange:
    # With this method the next drive falls inside as often as stated, however few there were.
    low_s, high_s = np.quantile(seconds, [(1 - SHARE) / 2, (1 + SHARE) / 2], method="weibull")
    return UsualRange(round(float(low_s), 1), round(float(high_s), 1), SHARE, basis, len(seconds))
