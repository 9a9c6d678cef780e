"""Lay one map's roads over another's: which road of the other runs along each bit of them?"""

from typing import NamedTuple

import numpy as np
import shapely

from roadlake.maps.change.twins import NONE
from roadlake.maps.earth import EQUATOR_RADIUS_M, to_lon_lat
from roadlake.maps.graph import RoadGraph
from roadlake.maps.rules import WRONG_WAY
from roadlake.maps.runs import expand_runs, run_starts

#: Providers draw the same road this far apart.
SAME_ROAD_M = 15.0

_SAMPLE_EVERY_M = 4.0
_FEWEST_SAMPLES, _MOST_SAMPLES = 3, 100
_LEAST_COSINE = 0.7  # about 45°
_ROADS_AT_ONCE = 20_000
_DEGREES_PER_M = 180 / np.pi / EQUATOR_RADIUS_M


class Samples(NamedTuple):
    """Evenly spread along each road. Each stands for `length_m` of it."""

    road: np.ndarray
    length_m: np.ndarray
    #: The nearest road of the other map that runs alongside, or `NONE`.
    other_road: np.ndarray
    apart_m: np.ndarray
    #: Whether that road's points run the other way.
    is_reversed: np.ndarray


class Overlay:
    """Some roads of a map, ready to be searched."""

    def __init__(self, graph: RoadGraph, roads: np.ndarray) -> None:
        road, place = expand_runs(np.diff(graph.road_first_point)[roads] - 1)
        self._graph, self._starts = graph, graph.road_first_point[roads][road] + place
        lon, lat = (
            np.stack([degrees[self._starts], degrees[self._starts + 1]]) / 1e7
            for degrees in (graph.point_lon_e7, graph.point_lat_e7)
        )
        margin_lat = SAME_ROAD_M * _DEGREES_PER_M * 1.01
        margin_lon = margin_lat / np.cos(np.radians(np.minimum(np.abs(lat).max(axis=0), 89.9)))
        west, east = lon.min(axis=0) - margin_lon, lon.max(axis=0) + margin_lon
        wraps = (east - west > 180) | (west < -180) | (east > 180)
        west[wraps], east[wraps] = -180, 180
        south, north = lat.min(axis=0) - margin_lat, lat.max(axis=0) + margin_lat
        self._tree = shapely.STRtree(shapely.box(west, south, east, north))

    def samples_along(self, graph: RoadGraph, roads: np.ndarray) -> list[Samples]:
        return [
            self._nearest(*_sample(graph, roads[first : first + _ROADS_AT_ONCE]))
            for first in range(0, len(roads), _ROADS_AT_ONCE)
        ]

    def _nearest(
        self, road: np.ndarray, length_m: np.ndarray, xyz_m: np.ndarray, heading: np.ndarray
    ) -> Samples:
        sample, line = self._tree.query(shapely.points(*to_lon_lat(xyz_m)))
        point = self._starts[line]
        start, along = _line(self._graph, point)
        towards = xyz_m[sample] - start
        share = np.clip(_dot(towards, along) / np.maximum(_dot(along, along), 1e-9), 0, 1)
        apart_m = np.linalg.norm(towards - share[:, None] * along, axis=1)
        cosine = _dot(heading[sample], _unit(along))
        other = self._graph.point_road[point]
        # Of a divided road's two halves, the one in our direction wins even if it is further.
        opposite = self._graph.segment_opposite[self._graph.road_first_segment[other]]
        against = (cosine < 0) & (
            (opposite == NONE) | (self._graph.segment_rule[opposite] == WRONG_WAY)
        )
        fits = np.flatnonzero((apart_m <= SAME_ROAD_M) & (np.abs(cosine) >= _LEAST_COSINE))
        fits = fits[np.lexsort((apart_m[fits] + against[fits] * SAME_ROAD_M / 2, sample[fits]))]
        best = fits[run_starts(sample[fits])]
        other_road, nearest_m = np.full(len(road), NONE), np.full(len(road), np.inf)
        found = Samples(road, length_m, other_road, nearest_m, np.zeros(len(road), bool))
        found.other_road[sample[best]] = other[best]
        found.apart_m[sample[best]] = apart_m[best]
        found.is_reversed[sample[best]] = cosine[best] < 0
        return found


def _sample(graph: RoadGraph, roads: np.ndarray) -> tuple[np.ndarray, ...]:
    lengths = graph.segment_length_m[graph.road_first_segment[roads]].astype(np.float64)
    counts = np.clip(lengths // _SAMPLE_EVERY_M, _FEWEST_SAMPLES, _MOST_SAMPLES).astype(np.int64)
    which, place = expand_runs(counts)
    step_m = (lengths / counts)[which]
    offset_m = (place + 0.5) * step_m

    # With the roads laid end to end, one search finds the line that each sample is on.
    before_m = np.cumsum(lengths) - lengths
    of_line, number = expand_runs(np.diff(graph.road_first_point)[roads] - 1)
    starts = graph.road_first_point[roads][of_line] + number
    line_m = before_m[of_line] + graph.point_offset_m[starts]
    point = starts[np.searchsorted(line_m, before_m[which] + offset_m, "right") - 1]
    start, along = _line(graph, point)
    from_m, to_m = graph.point_offset_m[point], graph.point_offset_m[point + 1]
    share = (offset_m - from_m) / np.maximum(to_m - from_m, 1e-6)
    return roads[which], step_m, start + share[:, None] * along, _unit(along)


def _line(graph: RoadGraph, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    start = graph.point_xyz_cm[point] / 100
    return start, graph.point_xyz_cm[point + 1] / 100 - start


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", a, b)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1), 1e-9)[:, None]
