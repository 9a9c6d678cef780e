"""The usual range of a route's time, from whole drives: segments' percentiles do not add up."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from roadlake.base.parquet import ranks_of
from roadlake.maps.runs import expand_runs, run_bounds, run_starts
from roadlake.matching.tables import PIECES
from roadlake.roads.result_files import starts_of, times_of
from roadlake.traffic.profile import Profile
from roadlake.traffic.week import neighbourhoods, slots_of

#: What it needs of the matched pieces.
COLUMNS = [
    *("window_start", "vehicle_id", "piece", "start", "end"),
    *("segments", "measured_m", "measured_s", "stands"),
]
SHARE = 0.8
_FEWEST = 10
# A passage was timed on this much of the route. Its ends seldom lie just where the route's do.
_WHOLE = 0.9
_ALIKE = 0.5  # in the widest neighbourhood: within an hour, on a like day
_MOST_STRETCHES = 5000
_SHORTEST_STRETCH_S = 15.0


@dataclass(frozen=True)
class UsualRange:
    low_s: float
    high_s: float
    #: Of drives take between the two. The others are as often quicker as slower.
    share: float
    #: `passages` drove this very route, and `similar_drives` drove for as long on any roads.
    basis: Literal["passages", "similar_drives"]
    #: How many of those it rests on.
    count: int


class _Sample(NamedTuple):
    ratio: np.ndarray  # of the time taken to the time expected
    step: np.ndarray  # its first


class Passages:
    """A *drive* is a vehicle's unbroken path, across windows. It has a *step* on each segment."""

    def __init__(self, profile: Profile, pieces: list[pa.Table], window_ms: int) -> None:
        table = pa.concat_tables([PIECES.empty_table().select(COLUMNS), *pieces])
        vehicle = ranks_of(table["vehicle_id"])
        order = np.lexsort((table["piece"].to_numpy(), starts_of(table), vehicle))
        table, vehicle = table.take(order), vehicle[order]
        piece = pc.list_parent_indices(table["segments"]).to_numpy()
        self._segment, metres, self._taken_s = (
            pc.list_flatten(table[name]).to_numpy().copy()
            for name in ("segments", "measured_m", "measured_s")
        )
        _add_queues(table, piece, self._segment, metres, self._taken_s)
        self._profile, self._vehicle = profile, vehicle[piece]
        self._passes = metres / profile.length_m[self._segment]
        self._slot = slots_of(starts_of(table) + window_ms // 2, profile.zone)[piece]

        begins = run_starts(vehicle)
        begins[1:] |= times_of(table, "start")[1:] > times_of(table, "end")[:-1]
        self._drive = np.cumsum(begins, dtype=np.int32)[piece]
        self._drive_bounds = np.append(np.flatnonzero(run_starts(self._drive)), len(piece))
        self._taken_before_s = np.append(0, np.cumsum(self._taken_s, dtype=float))
        self._expected_before_s = np.append(0, np.cumsum(self._expected_by_others_s()))

    def usual_range(
        self,
        segments: np.ndarray,
        shares: np.ndarray,
        departure_ms: int,
        typical_s: float,
        min_vehicles: int,
    ) -> UsualRange | None:
        """Of a route that takes in these shares of its segments. None if too few have driven."""
        (slot,) = slots_of(np.array([departure_ms + 500 * typical_s], np.int64), self._profile.zone)

        def enough(sample: _Sample, at_like_times: bool) -> np.ndarray | None:
            weight = neighbourhoods()[0, slot, self._slot[sample.step]]
            ratio, step = (values[weight >= _ALIKE * at_like_times] for values in sample)
            is_enough = len(step) >= _FEWEST and len(np.unique(self._vehicle[step])) >= min_vehicles
            return ratio if is_enough else None

        passages = self._along(segments, shares)
        if (ratio := enough(passages, True)) is not None:
            return _range(ratio * (shares @ self._profile.rough_s(segments, slot)), "passages")
        if (ratio := enough(passages, False)) is not None:
            return _range(ratio / ratio.mean() * typical_s, "passages")
        # Shorter drives vary more, so the range of a route that is longer than all errs wide.
        length_s = max(typical_s, _SHORTEST_STRETCH_S)
        while length_s >= _SHORTEST_STRETCH_S:
            stretches = self._stretches(length_s)
            for at_like_times in (True, False):
                if (ratio := enough(stretches, at_like_times)) is not None:
                    return _range(ratio * typical_s, "similar_drives")
            length_s /= 2
        return None

    def _along(self, segments: np.ndarray, shares: np.ndarray) -> _Sample:
        length_m = self._profile.length_m
        is_on_route = np.zeros(len(length_m), bool)
        is_on_route[segments] = True
        step = np.flatnonzero(is_on_route[self._segment])
        segment, order = self._segment[step], np.argsort(segments, kind="stable")
        place = order[np.searchsorted(segments[order], segment)]
        # A window's edge cuts a step in two, so a place may come twice.
        begins = run_starts(self._drive[step], step - np.arange(len(step)))
        begins[1:] |= ~np.isin(np.diff(place), (0, 1))
        passage = np.cumsum(begins) - 1
        passes = np.minimum(self._passes[step], shares[place])
        timed_m, taken_s, expected_s = (
            np.bincount(passage, passes * whole)
            for whole in (
                length_m[segment],
                self._taken_s[step] / np.maximum(self._passes[step], 1e-9),
                self._profile.rough_s(segment, self._slot[step]),
            )
        )
        is_whole = (timed_m >= _WHOLE * (shares @ length_m[segments])) & (expected_s > 0)
        return _Sample(taken_s[is_whole] / expected_s[is_whole], step[begins][is_whole])

    def _stretches(self, length_s: float) -> _Sample:
        """Parts of drives that do not overlap, each expected to take about so long."""
        before_s = self._expected_before_s
        bounds_s = before_s[self._drive_bounds]
        counts = (np.diff(bounds_s) // length_s).astype(np.int64)
        firsts = run_bounds(counts)
        chosen = np.arange(0, firsts[-1], firsts[-1] // _MOST_STRETCHES + 1)
        drive = np.searchsorted(firsts, chosen, "right") - 1
        since_s = bounds_s[drive] + (chosen - firsts[drive]) * length_s
        first, end = (np.searchsorted(before_s, at_s) for at_s in (since_s, since_s + length_s))
        first, end = first[first < end], np.minimum(end[first < end], len(before_s) - 1)
        taken_s = self._taken_before_s[end] - self._taken_before_s[first]
        return _Sample(taken_s / (before_s[end] - before_s[first]), first)

    def _expected_by_others_s(self) -> np.ndarray:
        """The profile learnt from these very drives, so it fits them better than the next one."""
        expected_s = self._passes * self._profile.rough_s(self._segment, self._slot)
        others = self._profile.traversals[self._segment]
        own = np.where(others > 0, 1 / np.maximum(others, 1), 0)
        return np.maximum(expected_s + own * (expected_s - self._taken_s), expected_s / 4)


def _add_queues(
    pieces: pa.Table, piece: np.ndarray, segment: np.ndarray, metres: np.ndarray, s: np.ndarray
) -> None:
    """Like parking, a long standstill is not in a piece's measured time."""
    stands, of_piece = pc.list_flatten(pieces["stands"]), pc.list_parent_indices(pieces["stands"])
    stands = pa.table([*stands.flatten(), of_piece], [*stands.type.names, "piece"])
    stands = stands.filter(stands["is_likely"])
    first, end = (
        np.searchsorted(piece, stands["piece"].to_numpy(), at) for at in ("left", "right")
    )
    stand, number = expand_runs(end - first)
    step = first[stand] + number
    is_there = segment[step] == stands["segment"].to_numpy()[stand]
    stand, step = stand[is_there], step[is_there]
    stand, step = stand[run_starts(stand)], step[run_starts(stand)]
    np.add.at(metres, step, stands["distance_m"].to_numpy()[stand])
    np.add.at(s, step, stands["duration_s"].to_numpy()[stand])


def _range(seconds: np.ndarray, basis: Literal["passages", "similar_drives"]) -> UsualRange:
    # With this method the next drive falls inside as often as stated, however few there were.
    low_s, high_s = np.quantile(seconds, [(1 - SHARE) / 2, (1 + SHARE) / 2], method="weibull")
    return UsualRange(round(float(low_s), 1), round(float(high_s), 1), SHARE, basis, len(seconds))
