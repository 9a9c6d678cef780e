"""Tell a place that the map does not cover from one where it has no road."""

from typing import NamedTuple

import numpy as np

from roadlake.maps.cells import DegreeGrid
from roadlake.maps.graph import RoadGraph, per_graph

_CELLS = DegreeGrid(0.02)  # A place is outside if no road runs through its cell or those around.
_EDGE_DEGREES = 0.002  # So is one that lies this far beyond the last road, at the equator.
_ROADS_AT_ONCE = 100_000


class _Extent(NamedTuple):
    west: float
    south: float
    east: float
    north: float
    cells: np.ndarray


def is_outside(graph: RoadGraph, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    west, south, east, north, covered = _extent_of(graph)
    cells = _CELLS.of(lon, lat)
    is_far = covered.take(np.searchsorted(covered, cells), mode="clip") != cells
    edge = _EDGE_DEGREES / np.cos(np.radians(lat))
    is_far |= (lon - west + edge) % 360 > east - west + 2 * edge
    return is_far | (lat < south - _EDGE_DEGREES) | (lat > north + _EDGE_DEGREES)


@per_graph
def _extent_of(graph: RoadGraph) -> _Extent:
    places_e7, found = (graph.point_lon_e7, graph.point_lat_e7), []
    for first in range(0, len(graph.road_way), _ROADS_AT_ONCE):
        bounds = graph.road_first_point[first : first + _ROADS_AT_ONCE + 1]
        lon, lat = (e7[bounds[0] : bounds[-1]] / 1e7 for e7 in places_e7)
        found.append(_CELLS.on_lines(lon, lat, bounds - bounds[0]))
    (west, east), (south, north) = ((e7.min() / 1e7, e7.max() / 1e7) for e7 in places_e7)
    if east - west > 180:  # A road may cross the antimeridian.
        west, east = -180, 180
    return _Extent(west, south, east, north, np.unique(_CELLS.around(np.concatenate(found))))
