"""Find in our graph what OSRM names by two neighbouring OSM nodes."""

import numpy as np

from roadlake.maps.earth import to_xyz_m
from roadlake.maps.graph import RoadGraph

_MIXER = np.int64(0x5851F42D4C957F2D)


class LineFinder:
    """Each line of a map, once for each direction that the graph has."""

    def __init__(self, graph: RoadGraph) -> None:
        self.graph = graph
        starts = first_points(graph)
        two_way = starts[np.diff(graph.road_first_segment)[graph.point_road[starts]] > 1]
        from_point = np.concatenate([starts, two_way + 1])
        to_point = np.concatenate([starts + 1, two_way])
        keys = _keys(graph.point_node[from_point], graph.point_node[to_point])
        order = np.argsort(keys, kind="stable")
        self._keys, self._from, self._to = keys[order], from_point[order], to_point[order]

    def find(self, from_node: np.ndarray, to_node: np.ndarray) -> tuple[np.ndarray, ...]:
        """Whether each is known, and if so its two points."""
        at = np.searchsorted(self._keys, _keys(from_node, to_node))
        start, end = self._from.take(at, mode="clip"), self._to.take(at, mode="clip")
        nodes = self.graph.point_node
        return (nodes[start] == from_node) & (nodes[end] == to_node), start, end


def first_points(graph: RoadGraph) -> np.ndarray:
    """A line runs from each of these points to the next."""
    return np.flatnonzero(np.diff(graph.point_road) == 0).astype(np.int32)


def locate(
    graph: RoadGraph, start: np.ndarray, end: np.ndarray, lon_lat: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """How far along its line each position is, from 0 to 1, and whether it lies on it at all."""
    origin_m = graph.point_xyz_cm[start] / 100
    line_m = graph.point_xyz_cm[end] / 100 - origin_m
    away_m = to_xyz_m(*lon_lat.reshape(-1, 2).T) - origin_m
    squared_m2 = (line_m**2).sum(axis=1)
    share = np.clip((away_m * line_m).sum(axis=1) / (squared_m2 + 1e-9), 0, 1)
    # OSRM rounds to a decimetre, and its long lines bend with the Mercator projection.
    slack_m = 1 + squared_m2 / 1e7
    return share, np.linalg.norm(away_m - share[:, None] * line_m, axis=1) <= slack_m


def _keys(from_node: np.ndarray, to_node: np.ndarray) -> np.ndarray:
    return from_node.astype(np.int64) * _MIXER + to_node
