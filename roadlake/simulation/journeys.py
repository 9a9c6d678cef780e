"""Plan what each vehicle really does: its routes, speeds, waits, calls and parking."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np

from roadlake.base.clock import DAY_MS, to_ms
from roadlake.maps.earth import to_lon_lat
from roadlake.maps.graph import RoadGraph
from roadlake.maps.runs import run_bounds
from roadlake.simulation.destinations import Destinations, roads_of_class
from roadlake.simulation.rough_roads import RoughRoads
from roadlake.traffic.router import Router, Spots, turn_costs_s

# A vehicle crosses a segment at one speed, with at most one stop. Times are epoch milliseconds.
TRAVERSAL = np.dtype(
    [
        ("vehicle", np.int64),
        ("segment", np.int64),
        ("entered", np.int64),
        ("stopped", np.int64),
        ("resumed", np.int64),
        ("left", np.int64),
        ("parks", np.bool_),
        # The rest is for `rough_roads`. A vehicle that is astray drives beside its segment.
        ("is_astray", np.bool_),
        ("is_in_garage", np.bool_),
        ("aside_m", np.complex64),
        ("astray_since_m", np.float32),
        ("astray_until_m", np.float32),
        ("yard_m", np.complex64),
    ],
    align=True,
)

_ROUND_MS = 120_000  # No longer than a parking stop, so one trip a round keeps a vehicle busy.
_SHORTEST_PARKING_S = 180
_LIGHT_CYCLE_S, _LIGHT_RED_S = 70, 35
_STOP_LINE_M = 8
_SHARE_OF_CALLS, _CALL_S = 0.6, (15, 45)  # at the stops that a bus passes
_RUSH_HOURS = (8.0, 17.5)
# What drivers would rather spend on a detour, which keeps U-turns rare outside dead ends.
_U_TURN_RELUCTANCE_S = 180.0
_RESTRICTED_ROAD_RELUCTANCE = 4.0
_FAVOURED_ROAD_RELUCTANCE = 0.8


@dataclass(frozen=True)
class Jam:
    """Vehicles that are due on these segments in this time crawl. They do not turn aside."""

    segments: np.ndarray
    start: datetime
    end: datetime
    speed_kmh: float


class Traffic:
    """Plans in rounds of fixed length, so the random draws don't depend on who asks when."""

    def __init__(
        self,
        graph: RoadGraph,
        start_ms: int,
        vehicles: int,
        rng: np.random.Generator,
        jams: Sequence[Jam] = (),
        rough: RoughRoads | None = None,
    ) -> None:
        self._graph, self._rng, self._jams, self._rough = graph, rng, jams, rough
        self._destinations = Destinations(graph, rng)
        self._free_mps = graph.segment_speed_mps * rng.uniform(0.75, 0.95, graph.segment_count)
        turn_is_taken = rough.turn_is_taken if rough else graph.turn_is_legal
        self._router = Router(graph, turn_costs_s(graph, turn_is_taken, _U_TURN_RELUCTANCE_S))
        self._felt_s = (graph.segment_length_m / self._free_mps * _reluctance(graph))[None]
        self._mean_mps = self._free_mps[graph.segment_is_open].mean()
        main = roads_of_class(graph, "motorway", "trunk", "primary", "secondary", "tertiary")
        self._rush_delay = np.where(main[graph.segment_road], 1.0, 0.25)
        self._rush_delay *= rng.lognormal(-0.3, 0.5, graph.segment_count)
        self._rush_delay *= graph.profile != "bike"
        self._ends_at_light, self._bus_stop_m = ends_at_light(graph), _bus_stop_m(graph)
        self._driver_pace = rng.uniform(0.9, 1.1, vehicles)
        self._last_segment = self._destinations.starts(vehicles)
        self._free_at_ms = np.full(vehicles, start_ms)
        self._planned_until_ms = start_ms
        self.planned = np.empty(0, TRAVERSAL)
        """Traversals not yet taken, in order of vehicle and then time."""

    def plan_until(self, until_ms: int) -> None:
        while self._planned_until_ms < until_ms:
            self._planned_until_ms += _ROUND_MS
            idle = np.flatnonzero(self._free_at_ms < self._planned_until_ms)
            if len(idle):
                planned = np.concatenate([self.planned, self._next_trips(idle)])
                self.planned = planned.take(np.argsort(planned["vehicle"], kind="stable"))

    def take_finished(self, until_ms: int) -> np.ndarray:
        """Remove and return the traversals that have ended, in the order in which they did."""
        ended = self.planned["left"] <= until_ms
        finished, self.planned = self.planned.compress(ended), self.planned.compress(~ended)
        return finished.take(np.argsort(finished["left"], kind="stable"))

    def _next_trips(self, vehicles: np.ndarray) -> np.ndarray:
        origins = self._last_segment[vehicles]
        destinations = self._destinations.after(origins)
        routes = list(map(self._route, origins.tolist(), destinations.tolist()))
        sizes = np.array([len(route) for route in routes])
        bounds = run_bounds(sizes)
        trips = np.zeros(bounds[-1], TRAVERSAL)
        trips["vehicle"], trips["segment"] = np.repeat(vehicles, sizes), np.concatenate(routes)
        trips["parks"][bounds[1:] - 1] = True

        def starts_ms(durations_ms: np.ndarray) -> np.ndarray:
            before_ms = np.cumsum(durations_ms) - durations_ms
            return before_ms + np.repeat(self._free_at_ms[vehicles] - before_ms[bounds[:-1]], sizes)

        segments = trips["segment"]
        length_m = self._graph.segment_length_m[segments].astype(np.float64)
        free_ms = 1000 * length_m / self._free_mps[segments] * self._driver_pace[trips["vehicle"]]
        lon, _ = to_lon_lat(self._graph.point_xyz_cm[self._graph.segment_to_point[segments]])
        solar_ms = starts_ms(free_ms) + lon / 360 * DAY_MS
        delay = 1 + rush(solar_ms) * self._rush_delay[segments]
        due_ms = starts_ms(free_ms * delay)
        for jam in self._jams:
            during = (due_ms >= to_ms(jam.start)) & (due_ms < to_ms(jam.end))
            crawl = self._free_mps[segments] * 3.6 / jam.speed_kmh
            delay = np.maximum(delay, crawl * (during & np.isin(segments, jam.segments)))
        moving_ms = np.ceil(free_ms * delay * self._rng.lognormal(0, 0.08, len(trips)))
        stop_m, standing_ms = self._stops(trips, length_m, solar_ms)
        if len(self._graph.stop_road):
            self._call_at_stops(trips, stop_m, standing_ms)
        if self._rough:
            self._rough.lead_astray(trips, bounds, moving_ms)
            standing_ms *= ~trips["is_astray"]
            due_ms = starts_ms(moving_ms + standing_ms) + moving_ms * stop_m / length_m
            queue_ms = self._rough.queue_ms(segments, np.floor(due_ms))
            queue_ms *= ~(trips["parks"] | trips["is_astray"])
            # Only a trip's first queue, since the vehicle is then late for all others.
            earlier: np.ndarray = np.cumsum(queue_ms > 0) - (queue_ms > 0)
            is_first = earlier == np.repeat(earlier[bounds[:-1]], sizes)
            standing_ms = np.maximum(standing_ms, queue_ms * is_first)

        trips["entered"] = starts_ms(moving_ms + standing_ms)
        trips["stopped"] = trips["entered"] + np.floor(moving_ms * stop_m / length_m)
        trips["resumed"] = trips["stopped"] + standing_ms
        trips["left"] = trips["entered"] + moving_ms + standing_ms
        self._free_at_ms[vehicles] = trips["left"][bounds[1:] - 1]
        self._last_segment[vehicles] = destinations
        return trips

    def _route(self, origin: int, destination: int) -> np.ndarray:
        """The segments after `origin`. Like a driver, it may miss a faster road far aside."""
        start, end = (Spots.end_of(self._graph, segment) for segment in (origin, destination))
        way = self._router.way(start, end, self._felt_s, self._mean_mps)
        return way.segments[1:] if way else np.empty(0, np.int64)

    def _stops(
        self, trips: np.ndarray, length_m: np.ndarray, solar_ms: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Where on each segment the vehicle stands, and for how many milliseconds."""
        count, parks = len(trips), trips["parks"]
        until_green_s = _LIGHT_RED_S - self._rng.uniform(0, _LIGHT_CYCLE_S, count)
        waiting_s = np.maximum(until_green_s, 0) * self._ends_at_light[trips["segment"]]
        night = _near_hour(solar_ms, 2.5, spread_h=2.5)
        parked_s = _SHORTEST_PARKING_S + self._rng.exponential(40 + 160 * night)
        stop_m = np.where(
            parks,
            length_m * self._rng.uniform(0.2, 0.8, count),
            np.maximum(length_m - _STOP_LINE_M, length_m / 2),
        )
        return stop_m, np.rint(1000 * np.where(parks, parked_s, waiting_s))

    def _call_at_stops(
        self, trips: np.ndarray, stop_m: np.ndarray, standing_ms: np.ndarray
    ) -> None:
        """Like parking, a call is no part of the road's true speed."""
        at_m = self._bus_stop_m[trips["segment"]]
        calls = ~np.isnan(at_m) & ~trips["parks"] & (self._rng.random(len(trips)) < _SHARE_OF_CALLS)
        stop_m[calls] = at_m[calls]
        standing_ms[calls] = np.rint(1000 * self._rng.uniform(*_CALL_S, calls.sum()))
        trips["parks"] |= calls


def _reluctance(graph: RoadGraph) -> np.ndarray:
    """How much longer than it is each segment feels."""
    of_road = np.where(graph.road_restricted, _RESTRICTED_ROAD_RELUCTANCE, 1)
    of_road[graph.road_favour > 0] *= _FAVOURED_ROAD_RELUCTANCE
    return of_road[graph.segment_road]


def _bus_stop_m(graph: RoadGraph) -> np.ndarray:
    """How far along each segment one of its stops lies, or NaN."""
    along_m = np.full(len(graph.road_way), np.nan, np.float32)
    along_m[graph.stop_road] = graph.stop_offset_m
    along_m, length_m = along_m[graph.segment_road], graph.segment_length_m
    is_along = graph.segment_from_point < graph.segment_to_point
    return np.clip(np.where(is_along, along_m, length_m - along_m), 0, length_m)


def busiest_stretch(graph: RoadGraph, driven: np.ndarray, length_m: float = 700) -> np.ndarray:
    """A place for a jam: a segment that is often in `driven`, and those straight ahead."""
    # A jam would hardly show where roads are short and slow anyway, as in a roundabout.
    weight = np.minimum(graph.segment_length_m[driven], 100) * graph.segment_speed_mps[driven]
    stretch = [np.bincount(driven, weight, minlength=1).argmax()]
    while graph.segment_length_m[stretch].sum() < length_m:
        turns = np.arange(*graph.segment_first_turn[stretch[-1] : stretch[-1] + 2])
        turns = turns[graph.turn_is_legal[turns] & (graph.turn_angle_deg[turns] < 60)]
        if not len(turns):
            break
        stretch.append(graph.turn_segment[turns[graph.turn_angle_deg[turns].argmin()]])
    return graph.originals(np.array(stretch))


def driven_share(traversals: np.ndarray, at_ms: np.ndarray | int) -> np.ndarray:
    """How much of its segment each vehicle has behind it."""
    stopped, resumed = traversals["stopped"], traversals["resumed"]
    stood_ms = np.clip(at_ms, stopped, resumed) - stopped
    moving_ms = traversals["left"] - traversals["entered"] - (resumed - stopped)
    return (at_ms - traversals["entered"] - stood_ms) / moving_ms


def rush(solar_ms: np.ndarray) -> np.ndarray:
    """From 0 on empty roads to 1 at the height of a weekday's rush hour."""
    weekday = (solar_ms // DAY_MS + 3) % 7  # The epoch was a Thursday.
    peaks = sum(_near_hour(solar_ms, hour, spread_h=1.0) for hour in _RUSH_HOURS)
    return peaks * np.where(weekday < 5, 1, 0.3)


def ends_at_light(graph: RoadGraph) -> np.ndarray:
    """The graph knows no signals, so lights stand wherever main town roads cross or meet."""
    main = roads_of_class(graph, "primary", "secondary", "tertiary")
    main &= graph.road_is_open
    ends = graph.point_node[graph.segment_to_point]
    nodes, approaches = np.unique(
        ends[main[graph.segment_road] & graph.segment_is_open], return_counts=True
    )
    road_ends = [graph.road_first_point[:-1][main], graph.road_first_point[1:][main] - 1]
    joints, arms = np.unique(graph.point_node[np.concatenate(road_ends)], return_counts=True)
    # Three arms alone could be a slip road or the entry to a roundabout.
    return np.isin(ends, np.union1d(nodes[approaches >= 3], joints[arms >= 4]))


def _near_hour(solar_ms: np.ndarray, hour: float, spread_h: float) -> np.ndarray:
    apart_h = (solar_ms / DAY_MS * 24 - hour + 12) % 24 - 12
    return np.exp(-0.5 * (apart_h / spread_h) ** 2)
