"""What real drivers do and a map does not say: break its rules, queue, and leave its roads.

An offset is a complex number of metres: east, and north as the imaginary part.
"""

import numpy as np
import shapely

from roadlake.maps.earth import EQUATOR_RADIUS_M
from roadlake.maps.graph import RoadGraph
from roadlake.maps.rules import COPY, FERRY, OPEN
from roadlake.maps.stopping import MAIN_ROAD, NO_STOPPING, stopping_of

_SHARE_OF_WAYS_MISTAGGED, _SHARE_OF_TURNS_IGNORED = 0.03, 0.1
_SHARE_OF_MAIN_ROADS_BLOCKED, _SHARE_OF_FAST_ROADS_BLOCKED = 0.002, 0.02
_BLOCKED_EVERY_MS, _BLOCKED_FOR_MS = 1_800_000, (150_000, 420_000)
_SHARE_IN_YARDS, _SHARE_IN_GARAGES = 0.15, 0.1
_SHARE_ON_MISSING_ROADS, _SHARE_ON_TRAINS = 0.06, 0.02  # of trips
_MISSING_ROAD_M, _RAILWAY_M, _TRAIN_MPS = 400, 1200, 25
_CLEAR_M, _RAMP_M, _RAMP_MS = 25, 50, 15_000
_YARD_RADIUS_M, _YARD_MPS = 15, 2


class RoughRoads:
    def __init__(self, graph: RoadGraph, rng: np.random.Generator) -> None:
        self._graph, self._rng = graph, rng
        stopping = stopping_of(graph)[graph.segment_road]
        ways, way = np.unique(graph.road_way, return_inverse=True)
        mistagged = (rng.random(len(ways)) < _SHARE_OF_WAYS_MISTAGGED)[way[graph.segment_road]]
        used = (graph.segment_rule <= COPY) | (graph.segment_rule == FERRY)
        used |= mistagged & (stopping < NO_STOPPING)
        ignored = rng.random(len(graph.turn_rule)) < _SHARE_OF_TURNS_IGNORED
        self.turn_is_taken = used[graph.turn_segment] & (ignored | (graph.turn_rule == OPEN))

        shares = _SHARE_OF_FAST_ROADS_BLOCKED, _SHARE_OF_MAIN_ROADS_BLOCKED
        share = np.select([stopping >= NO_STOPPING, stopping == MAIN_ROAD], shares)
        is_blocked = (rng.random(len(share)) < share) & (graph.segment_length_m > 100)
        self._blocked_ms = rng.integers(*_BLOCKED_FOR_MS, len(share)) * is_blocked
        self._phase_ms = rng.integers(0, _BLOCKED_EVERY_MS, len(share))

        self._east_m = np.cos(np.radians(np.median(graph.point_lat_e7) / 1e7))
        places = self._places(np.arange(len(graph.point_road)))
        lines = shapely.linestrings(places.real, places.imag, indices=graph.point_road)
        self._roads = shapely.STRtree(lines)

    def queue_ms(self, segments: np.ndarray, due_ms: np.ndarray) -> np.ndarray:
        """Some roads are blocked now and then, and all who come wait until they are free."""
        since_ms = (due_ms + self._phase_ms[segments]) % _BLOCKED_EVERY_MS
        return np.maximum(self._blocked_ms[segments] - since_ms, 0)

    def lead_astray(self, trips: np.ndarray, bounds: np.ndarray, moving_ms: np.ndarray) -> None:
        """Move parts of some trips, and some of their stops, to where the map has no road."""
        graph, rng = self._graph, self._rng
        length_m = graph.segment_length_m[trips["segment"]].astype(np.float64)
        starts, ends = (
            self._places(points[trips["segment"]])
            for points in (graph.segment_from_point, graph.segment_to_point)
        )
        trips["is_astray"] = graph.segment_rule[trips["segment"]] == FERRY
        for first, end, luck in zip(bounds[:-1], bounds[1:], rng.random(len(bounds)), strict=False):
            by_train = luck < _SHARE_ON_TRAINS
            if luck < _SHARE_ON_TRAINS + _SHARE_ON_MISSING_ROADS and end - first > 2:
                since = rng.integers(first + 1, end - 1)
                along_m = np.cumsum(length_m[since : end - 1])
                along_m = along_m[along_m < (_RAILWAY_M if by_train else _MISSING_ROAD_M)]
                run = slice(since, since + len(along_m))
                if len(along_m) and along_m[-1] > 4 * _RAMP_M:
                    course = ends[run][-1] - starts[since]
                    if aside := self._clear_of_roads((starts[run] + ends[run]) / 2, course):
                        trips["is_astray"][run], trips["aside_m"][run] = True, aside
                        trips["astray_since_m"][run] = along_m - length_m[run]
                        trips["astray_until_m"][run] = along_m[-1] - along_m
                        if by_train:
                            moving_ms[run] = np.ceil(1000 * length_m[run] / _TRAIN_MPS)
        last, luck = bounds[1:] - 1, rng.random(len(bounds) - 1)
        trips["is_in_garage"][last[luck > 1 - _SHARE_IN_GARAGES]] = True
        for row in last[luck < _SHARE_IN_YARDS]:
            middle = (starts[row : row + 1] + ends[row]) / 2
            trips["yard_m"][row] = self._clear_of_roads(middle, ends[row] - starts[row])

    def _clear_of_roads(self, places: np.ndarray, course: complex) -> complex:
        """An offset to one side that takes most of these places away from all roads, or 0."""
        for metres in self._rng.uniform(35, 70, 6) * self._rng.choice([-1, 1], 6):
            moved = places + (offset := 1j * metres * np.exp(1j * np.angle(course)))
            points = shapely.points(moved.real, moved.imag)
            near = np.unique(self._roads.query(points, "dwithin", distance=_CLEAR_M)[0])
            if len(near) <= len(places) / 4:
                return complex(offset)
        return 0

    def _places(self, points: np.ndarray) -> np.ndarray:
        """On a plane that is true enough for one city."""
        lon, lat = self._graph.point_lon_e7[points] / 1e7, self._graph.point_lat_e7[points] / 1e7
        return (lon * self._east_m + 1j * lat) * np.radians(EQUATOR_RADIUS_M)


def offsets_m(
    traversals: np.ndarray, driven_m: np.ndarray, left_m: np.ndarray, at_ms: np.ndarray
) -> np.ndarray:
    """How far each vehicle is from the place on its segment."""
    edge_m = np.minimum(
        traversals["astray_since_m"] + driven_m, traversals["astray_until_m"] + left_m
    )
    edge_ms = np.minimum(at_ms - traversals["stopped"], traversals["resumed"] - at_ms)
    round_the_yard = np.exp(
        1j * (at_ms - traversals["stopped"]) / 1000 * _YARD_MPS / _YARD_RADIUS_M
    )
    in_yard = traversals["yard_m"] + _YARD_RADIUS_M * round_the_yard * (traversals["yard_m"] != 0)
    on_the_way = traversals["aside_m"] * np.minimum(edge_m / _RAMP_M, 1)
    return on_the_way + in_yard * np.clip(edge_ms / _RAMP_MS, 0, 1)
