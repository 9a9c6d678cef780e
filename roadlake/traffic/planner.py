"""What is kept between the routes on one result set, so that each is quick."""

import threading
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from roadlake.base.clock import DAY_MS, HOUR_MS, Period
from roadlake.errors import InputError
from roadlake.roads.result_sets import ResultSets
from roadlake.traffic.drive_times import STEP_MS, DriveTimes, drive_times, step_of
from roadlake.traffic.forecast import FORGOTTEN_MS
from roadlake.traffic.model import TrafficModel
from roadlake.traffic.past_trips import NewestTrips
from roadlake.traffic.profile import Profile
from roadlake.traffic.route_ends import Place, spots_near
from roadlake.traffic.router import Router, Spots, Way, turn_costs_s
from roadlake.traffic.usual import MOST_TRIED, Experience, FindWay

_U_TURN_S = 60.0
# Paid on leaving a road that is open only to those with business there, so none is a short cut.
_TRESPASS_S = 3600.0
# For a first guess at how far ahead times are needed, by the straight line.
_SLOW_MPS, _LEAST_AHEAD_MS = 6.0, 2 * STEP_MS
# Limits of memory: the times of segments in one search and in all.
_MOST_STEPS, _MOST_SEARCHED, _MOST_KEPT = 24, 30_000_000, 10_000_000


class Plan(NamedTuple):
    way: Way
    #: Of the way's segments, at the steps that the search has worked out.
    times: dict[int, DriveTimes]


class _Step(NamedTuple):
    times: DriveTimes
    top_mps: float


class Planner:
    def __init__(self, sets: ResultSets, model: TrafficModel, trips: NewestTrips) -> None:
        self._sets, self.model, self._trips = sets, model, trips
        graph = model.graph
        turn_s = turn_costs_s(graph, graph.turn_is_legal, _U_TURN_S)
        is_restricted = graph.road_restricted[graph.segment_road]
        is_from_restricted = np.repeat(is_restricted, np.diff(graph.segment_first_turn))
        turn_s[is_from_restricted & ~is_restricted[graph.turn_segment]] += _TRESPASS_S
        self._router = Router(graph, turn_s)
        self._originals = graph.originals(np.arange(graph.segment_count))
        self._open_m = graph.segment_length_m * graph.segment_is_open
        self._lock = threading.Lock()
        self._steps: dict[tuple[object, ...], _Step] = {}
        self._experience: Experience | None = None
        self._usual_ways = lru_cache(1)(self._usual_ways_by)

    def plan(
        self, profile: Profile, starts: Spots, ends: Spots, departure_ms: int, min_vehicles: int
    ) -> Plan | None:
        straight_m = float(np.linalg.norm(ends.centre_m - starts.centre_m))
        ahead_ms = min(_LEAST_AHEAD_MS + 1000 * straight_m / _SLOW_MPS, HOUR_MS)
        most = int(np.clip(_MOST_SEARCHED // len(self._originals), 2, _MOST_STEPS))
        while True:
            first, until_ms = step_of(departure_ms), int(departure_ms + ahead_ms)
            stride_ms = ((until_ms - first) // STEP_MS // most + 1) * STEP_MS
            steps = self._at(profile, range(first, until_ms + 1, stride_ms), min_vehicles)
            drive_s = np.stack([step.times.seconds for step in steps.values()], dtype=float)
            top_mps = max(step.top_mps for step in steps.values())
            clock = stride_ms / 1000, (departure_ms - first) / 1000
            if (way := self._router.way(starts, ends, drive_s, top_mps, *clock)) is None:
                return None
            if 1000 * way.drive_s <= ahead_ms:
                return Plan(way, {ms: step.times.of(way.segments) for ms, step in steps.items()})
            ahead_ms = 1250 * way.drive_s

    def experience(self, profile: Profile, served: Period) -> Experience:
        """Of the trips on the days that this map serves: on others, the roads were different."""
        with self._lock:
            trips, known = self._trips.within(served), self._experience
            if known is None or known.trips is not trips or known.profile is not profile:
                known = self._experience = Experience(profile, trips, self._usual_ways(profile))
            return known

    def _usual_ways_by(self, profile: Profile) -> FindWay:
        graph, seconds = self.model.graph, profile.pass_s[self._originals][None]
        top_mps = max(float((self._open_m / seconds).max()), _SLOW_MPS)

        @lru_cache(4 * MOST_TRIED)
        def find(start: Place, end: Place) -> tuple[np.ndarray, np.ndarray] | None:
            try:
                (starts, _), (ends, _) = (
                    spots_near(graph, start, False),
                    spots_near(graph, end, True),
                )
            except InputError:
                return None
            if (way := self._router.way(starts, ends, seconds, top_mps)) is None:
                return None
            since, until = way.cuts(starts, ends)
            return way.segments, until - since

        return find

    def _at(self, profile: Profile, steps: range, min_vehicles: int) -> dict[int, _Step]:
        ours, now_ms = self.model.result_set, self._sets.lake.catalog.now_ms()
        since_ms = steps[0] - FORGOTTEN_MS - ours.window_ms
        days = self._sets.days(ours, Period(since_ms - since_ms % DAY_MS, steps[-1] + 1))
        version = tuple((day.start, day.changes) for day in days)
        keys = {ms: (ms, ms > now_ms, min_vehicles, profile, version) for ms in steps}
        with self._lock:
            lacking = [ms for ms in steps if keys[ms] not in self._steps]
            for ms, times in drive_times(self.model, lacking, min_vehicles):
                top_mps = max(float((self._open_m / times.seconds).max()), _SLOW_MPS)
                self._steps[keys[ms]] = _Step(times.of(self._originals), top_mps)
            # Those used last come last, and stay longest.
            found = {key: self._steps.pop(key) for key in keys.values()}
            room = max(_MOST_KEPT // len(self._originals) - len(found), 0)
            others = [item for item in self._steps.items() if item[0][3] is profile]
            self._steps = dict(others[max(len(others) - room, 0) :]) | found
        return dict(zip(steps, found.values(), strict=True))
