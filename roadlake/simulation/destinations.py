"""Choose where vehicles start and where they go next, so that none is ever stranded."""

import numpy as np

from roadlake.errors import InputError
from roadlake.maps.graph import RoadGraph, per_graph
from roadlake.simulation.components import strong_components

_TYPICAL_TRIP_M = 3000
_CANDIDATES = 24
# Smaller parts are car parks and scraps cut off by the map's edge, not islands or other towns.
_SMALLEST_PART_OF_LARGEST = 0.05


class Destinations:
    """A *part* is a set of segments that can all be reached from each other."""

    def __init__(self, graph: RoadGraph, rng: np.random.Generator) -> None:
        self._graph, self._rng = graph, rng
        self._part = strong_components(graph)
        source = np.repeat(self._part, np.diff(graph.segment_first_turn))
        comes_back = graph.turn_is_legal & (source == self._part[graph.turn_segment])
        on_circuit = np.isin(self._part, source[comes_back]) & graph.segment_is_open
        if not on_circuit.any():
            raise InputError(
                "No vehicle can keep driving on this map: every road leads one way to a dead end.\n"
                "Use a map with a two-way road or a circuit."
            )
        size_m = np.bincount(self._part, graph.segment_length_m * on_circuit)
        is_large = size_m[self._part] >= _SMALLEST_PART_OF_LARGEST * size_m.max()
        usable = np.flatnonzero(is_large & on_circuit)
        self._segments = usable[np.argsort(self._part[usable], kind="stable")]
        self._sorted_parts = self._part[self._segments]
        self._appeal_before = np.append(0, np.cumsum(_appeal(graph)[self._segments]))

    def starts(self, count: int) -> np.ndarray:
        return self._draw(np.zeros(count, int), np.full(count, len(self._segments)))

    def after(self, origins: np.ndarray) -> np.ndarray:
        """For each origin, a segment of the same part, at about the distance of a usual trip."""
        parts = np.repeat(self._part[origins, None], _CANDIDATES, axis=1)
        candidates = self._draw(
            np.searchsorted(self._sorted_parts, parts, "left"),
            np.searchsorted(self._sorted_parts, parts, "right"),
        )
        away_m = np.linalg.norm(self._end_m(candidates) - self._end_m(origins[:, None]), axis=2)
        wanted_m = _TYPICAL_TRIP_M * self._rng.lognormal(0, 0.5, (len(origins), 1))
        return candidates[np.arange(len(origins)), np.abs(away_m - wanted_m).argmin(axis=1)]

    def _draw(self, first: np.ndarray, end: np.ndarray) -> np.ndarray:
        appeal = self._rng.uniform(self._appeal_before[first], self._appeal_before[end])
        chosen = np.searchsorted(self._appeal_before, appeal, "right") - 1
        return self._segments[np.minimum(chosen, end - 1)]

    def _end_m(self, segments: np.ndarray) -> np.ndarray:
        return self._graph.point_xyz_cm[self._graph.segment_to_point[segments]] / 100


@per_graph
def usual_trip(graph: RoadGraph) -> np.ndarray:
    """The longitude and latitude of two places with a legal way between them."""
    destinations = Destinations(graph, np.random.default_rng(0))
    start = destinations.starts(1)
    points = graph.segment_to_point[np.append(start, destinations.after(start))]
    return np.column_stack([graph.point_lon_e7[points], graph.point_lat_e7[points]]) / 1e7


def roads_of_class(graph: RoadGraph, *endings: str) -> np.ndarray:
    """Which roads have a `highway` tag that ends in one of these."""
    wanted = [highway.endswith(endings) for highway in graph.highways.to_pylist()]
    return np.array(wanted)[graph.road_highway]


def _appeal(graph: RoadGraph) -> np.ndarray:
    """Never zero, because a map may hold nothing but motorway."""
    no_stopping = roads_of_class(graph, "motorway", "trunk", "_link") | graph.road_tunnel
    share = np.select([no_stopping, graph.road_restricted], [0.0001, 0.1], 1.0)
    return share[graph.segment_road] * np.minimum(graph.segment_length_m, 300)
