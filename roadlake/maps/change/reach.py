"""Where the differences between two maps can change a match."""

import numpy as np

from roadlake.maps.cells import DegreeGrid
from roadlake.maps.change.diff import MapDiff
from roadlake.maps.change.twins import NONE
from roadlake.maps.graph import RoadGraph
from roadlake.maps.segments import segment_points

# About 100 m. A change reaches into the cells around its own, which covers the matcher's search.
_CELLS = DegreeGrid(0.0009)
_BUCKET_BITS = 26


class Reach:
    """Cells are hashed into a table of flags, so a few far places count as near too."""

    def __init__(self, diff: MapDiff) -> None:
        twins, self._flags = diff.twins, np.zeros(1 << _BUCKET_BITS, bool)
        old_changed = (twins.new_of_old == NONE) | twins.turns_differ
        for graph, changed in ((diff.old, old_changed), (diff.new, twins.old_of_new == NONE)):
            self._mark(graph, np.flatnonzero(changed))
        self.is_empty = not old_changed.any() and not (twins.old_of_new == NONE).any()
        #: Old segments that changed, or that end near a change, where a route could turn off.
        self.old_segments = old_changed
        for point in (diff.old.segment_from_point, diff.old.segment_to_point):
            lon, lat = diff.old.point_lon_e7[point] / 1e7, diff.old.point_lat_e7[point] / 1e7
            self.old_segments |= self.covers(lon, lat)

    def covers(self, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        return self._flags[_bucket(_CELLS.of(lon, lat))]

    def _mark(self, graph: RoadGraph, segments: np.ndarray) -> None:
        points, bounds = segment_points(graph, segments)
        lon, lat = graph.point_lon_e7[points] / 1e7, graph.point_lat_e7[points] / 1e7
        self._flags[_bucket(_CELLS.around(_CELLS.on_lines(lon, lat, bounds)))] = True


def _bucket(cells: np.ndarray) -> np.ndarray:
    row, column = np.divmod(cells, _CELLS.columns)
    return (column + row * 8209) & ((1 << _BUCKET_BITS) - 1)
