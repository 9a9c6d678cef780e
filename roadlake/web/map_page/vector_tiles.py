"""Cut a map's roads into Mapbox vector tiles.

Roads that look alike share one feature, so a browser reads dozens of features where the map has
tens of thousands of roads.
"""

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import shapely

from roadlake.maps.earth import to_mercator
from roadlake.maps.graph import RoadGraph
from roadlake.maps.runs import expand_runs, run_bounds, run_starts, walk

EXTENT = 4096
_MARGIN = 128
_TOLERANCE = 2  # A quarter of a pixel.
_MOST_ROADS = 60_000
_TILES_CACHED = 128
_MOVE_TO, _LINE_TO, _LINESTRING = 1, 2, 2


class RoadLines(NamedTuple):
    """Line `i` is part of `road[i]`, and runs through `xy[bounds[i]:bounds[i + 1]]`."""

    road: np.ndarray
    bounds: np.ndarray
    xy: np.ndarray

    def take(self, lines: np.ndarray) -> "RoadLines":
        points, bounds = walk(self.bounds[lines], self.bounds[lines + 1] - 1)
        return RoadLines(self.road[lines], bounds, self.xy[points])

    def among(self, graph: RoadGraph, is_wanted: Callable[[np.ndarray], np.ndarray]) -> "RoadLines":
        """Those of roads with a wanted segment."""
        along = graph.road_first_segment[self.road]
        against = graph.segment_opposite[along]
        return self.take(np.flatnonzero(is_wanted(along) | ((against >= 0) & is_wanted(against))))

    def shapes(self) -> np.ndarray:
        if not len(self.road):
            return np.empty(0, object)
        kind = shapely.GeometryType.LINESTRING
        return shapely.from_ragged_array(kind, self.xy.astype(np.float64), (self.bounds,))

    @classmethod
    def of(cls, road: np.ndarray, shapes: np.ndarray) -> "RoadLines":
        parts, owner = shapely.get_parts(shapes, return_index=True)
        sizes = shapely.get_num_coordinates(parts)
        xy = shapely.get_coordinates(parts[sizes > 1]).round().astype(np.int32)
        return cls(road[owner[sizes > 1]], run_bounds(sizes[sizes > 1]), xy)


class RoadShapes:
    def __init__(self, graph: RoadGraph) -> None:
        self.graph = graph
        xy = to_mercator(graph.point_lon_e7 / 1e7, graph.point_lat_e7 / 1e7)
        self._all = RoadLines(np.arange(len(graph.road_way)), graph.road_first_point, xy)
        self._low = np.minimum.reduceat(xy, graph.road_first_point[:-1])
        self._high = np.maximum.reduceat(xy, graph.road_first_point[:-1])
        # A road across the antimeridian would be drawn right round the world.
        self._high[self._high[:, 0] - self._low[:, 0] > 0.5] = -1
        self.in_tile = lru_cache(_TILES_CACHED)(self._cut)

    def around(self, place: np.ndarray, reach: float) -> RoadLines:
        """The roads that may come that near a place in Mercator, in units of `reach` from it."""
        near = self._all.take(self._touching(place - reach, place + reach))
        return near._replace(xy=(near.xy - place) / reach)

    def _touching(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        return np.flatnonzero(((self._high >= low) & (self._low <= high)).all(axis=1))

    def _cut(self, z: int, x: int, y: int) -> RoadLines:
        corner, scale = np.array([x, y]) * EXTENT, EXTENT << z
        low, high = (corner - _MARGIN) / scale, (corner + EXTENT + _MARGIN) / scale
        roads = self._touching(low, high)
        # A road within one cell of the grid would be invisible, and leaves no gap.
        first, last = (np.floor(ends[roads] * scale / 4) for ends in (self._low, self._high))
        roads = roads[(first != last).any(axis=1)]
        if len(roads) > _MOST_ROADS:
            speed_mps = self.graph.segment_speed_mps[self.graph.road_first_segment[roads]]
            roads = roads[np.argsort(-speed_mps, kind="stable")[:_MOST_ROADS]]
        lines = self._all.take(roads)
        shapes = lines._replace(xy=lines.xy * scale - corner).shapes()
        bent = np.diff(lines.bounds) > 2
        shapes[bent] = shapely.simplify(shapes[bent], _TOLERANCE, preserve_topology=False)
        out = ((self._low[roads] < low) | (self._high[roads] > high)).any(axis=1)
        shapes[out] = shapely.clip_by_rect(shapes[out], *[-_MARGIN] * 2, *[EXTENT + _MARGIN] * 2)
        return RoadLines.of(roads, shapes)


def encode_layer(name: str, lines: RoadLines, /, **columns: np.ndarray) -> bytes:
    """A feature for each combination of values, in ascending order. Layers can be concatenated."""
    if not len(lines.road):
        return b""
    order = np.lexsort(list(columns.values())[::-1])
    lines, columns = lines.take(order), {key: values[order] for key, values in columns.items()}
    firsts = np.flatnonzero(run_starts(*columns.values()))
    content = [_field(15, 2), _field(1, name), _field(5, EXTENT), *(_field(3, k) for k in columns)]
    values: dict[int | str, int] = {}
    for first, geometry in zip(firsts, _geometries(lines, firsts), strict=True):
        tags = []
        for key, column in enumerate(columns.values()):
            tags += [key, values.setdefault(column.item(first), len(values))]
        feature = _field(2, _packed(tags)) + _field(3, _LINESTRING) + _field(4, geometry)
        content.append(_field(2, feature))
    content += [_field(4, _field(1 if isinstance(v, str) else 5, v)) for v in values]
    return _field(3, b"".join(content))


def _geometries(lines: RoadLines, firsts: np.ndarray) -> Iterable[bytes]:
    """Each line is: move to, x, y, line to, x, y, ...; positions count from the one before."""
    starts, sizes = lines.bounds[:-1], np.diff(lines.bounds)
    steps = np.diff(lines.xy, axis=0, prepend=0)
    steps[starts[firsts]] = lines.xy[starts[firsts]]
    zigzag = ((steps << 1) ^ (steps >> 31)).ravel()
    commands = np.column_stack(
        [np.full(len(sizes), 1 << 3 | _MOVE_TO), (sizes - 1) << 3 | _LINE_TO]
    )
    numbers = np.insert(zigzag, (2 * starts[:, None] + [0, 2]).ravel(), commands.ravel())
    return map(_packed, np.split(numbers, 2 * (starts[firsts] + firsts)[1:]))


def _packed(numbers: np.ndarray | list[int]) -> bytes:
    """Protobuf's varints: seven bits a byte, lowest first."""
    wide = np.asarray(numbers, np.int64)
    sizes = 1 + np.searchsorted([1 << 7, 1 << 14, 1 << 21, 1 << 28], wide, side="right")
    number, place = expand_runs(sizes)
    more = place < sizes[number] - 1
    return (wide[number] >> 7 * place & 127 | more << 7).astype(np.uint8).tobytes()


def _field(number: int, value: int | str | bytes) -> bytes:
    if isinstance(value, int):
        return _packed([number << 3, value])
    content = value.encode() if isinstance(value, str) else value
    return _packed([number << 3 | 2, len(content)]) + content
