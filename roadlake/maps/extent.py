"""Tell a place that the map does not cover from one where it has no road."""

from itertools import product
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from roadlake.maps.graph import RoadGraph
from roadlake.maps.runs import run_starts

_CELL_DEGREES = 0.02  # A place is outside if no road has a point in its cell or those around.
_EDGE_DEGREES = 0.002  # So is one that lies this far beyond the last road.
_POINTS_AT_ONCE = 1_000_000


class _Extent(NamedTuple):
    low: tuple[float, float]
    high: tuple[float, float]
    cells: np.ndarray


_extents: WeakKeyDictionary[RoadGraph, _Extent] = WeakKeyDictionary()


def is_outside(graph: RoadGraph, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    if (extent := _extents.get(graph)) is None:
        extent = _extents[graph] = _extent_of(graph)
    cells = _cells(lon, lat)
    outside = extent.cells.take(np.searchsorted(extent.cells, cells), mode="clip") != cells
    for degrees, low, high in zip((lon, lat), extent.low, extent.high, strict=True):
        outside |= (degrees < low - _EDGE_DEGREES) | (degrees > high + _EDGE_DEGREES)
    return outside


def _extent_of(graph: RoadGraph) -> _Extent:
    lon_e7, lat_e7, found = graph.point_lon_e7, graph.point_lat_e7, []
    for first in range(0, len(lon_e7), _POINTS_AT_ONCE):
        cells = _cells(*(e7[first : first + _POINTS_AT_ONCE] / 1e7 for e7 in (lon_e7, lat_e7)))
        found.append(np.unique(cells[run_starts(cells)]))
    around = [(east << 16) + north for east, north in product((-1, 0, 1), repeat=2)]
    return _Extent(
        (lon_e7.min() / 1e7, lat_e7.min() / 1e7),
        (lon_e7.max() / 1e7, lat_e7.max() / 1e7),
        np.unique(np.concatenate(found)[:, None] + around),
    )


def _cells(lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    column, row = ((degrees / _CELL_DEGREES).astype(np.int64) for degrees in (lon + 180, lat + 90))
    return (column << 16) + row
