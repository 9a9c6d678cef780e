"""Which road a click means.

The page keeps a *spot* and not a segment's number, which means another road on another map.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import shapely

from roadlake.maps.earth import EQUATOR_RADIUS_M, from_mercator, to_mercator
from roadlake.web.map_page.vector_tiles import RoadShapes

IsWanted = Callable[[np.ndarray], np.ndarray]

_CLICK_PIXELS = 12
_TILE_PIXELS = 512
# How far another map may have moved the road.
_SPOT_REACH_M = 25
# As a share of the reach. A junction itself would belong to several roads.
_STEP = 0.01


@dataclass(frozen=True)
class Spot:
    """A place on a road, and the direction of travel there, in degrees from north."""

    lon: float
    lat: float
    bearing: int


def roads_under(
    shapes: RoadShapes, lon: float, lat: float, zoom: float
) -> tuple[np.ndarray, np.ndarray]:
    """Those within a click's reach, and how far each is, as a share of that."""
    near = shapes.around(to_mercator(np.array([lon]), np.array([lat]))[0], _click_reach(zoom))
    apart = shapely.distance(near.shapes(), shapely.Point(0, 0))
    return near.road[apart <= 1], apart[apart <= 1]


def spot_under(
    shapes: RoadShapes, lon: float, lat: float, zoom: float, is_wanted: IsWanted
) -> Spot | None:
    """Of a two-way road, the direction that has the click on its right, as it is drawn."""
    found = _nearest(shapes, lon, lat, _click_reach(zoom), None, is_wanted)
    return found and found[1]


def segment_at(
    shapes: RoadShapes, lon: float, lat: float, bearing: int | None, is_wanted: IsWanted
) -> tuple[int, Spot] | None:
    around_earth_m = 2 * np.pi * EQUATOR_RADIUS_M * np.cos(np.radians(min(abs(lat), 85)))
    return _nearest(shapes, lon, lat, _SPOT_REACH_M / around_earth_m, bearing, is_wanted)


def _click_reach(zoom: float) -> float:
    return _CLICK_PIXELS / _TILE_PIXELS / 2 ** max(zoom, 8)


def _nearest(
    shapes: RoadShapes,
    lon: float,
    lat: float,
    reach: float,
    bearing: int | None,
    is_wanted: IsWanted,
) -> tuple[int, Spot] | None:
    graph, (place,) = shapes.graph, to_mercator(np.array([lon]), np.array([lat]))
    near, origin = shapes.around(place, reach).among(graph, is_wanted), shapely.Point(0, 0)
    lines = near.shapes()
    if not (apart := shapely.distance(lines, origin)).size or apart.min() > 1:
        return None
    length = shapely.length(lines)
    step = np.minimum(_STEP, length / 4)
    along = np.clip(shapely.line_locate_point(lines, origin), 2 * step, length - 2 * step)
    before, on_line, after = (
        shapely.get_coordinates(shapely.line_interpolate_point(lines, along + side * step))
        for side in (-1, 0, 1)
    )
    # Rows are the two directions of each line. Mercator's y runs south.
    first = graph.road_first_segment[near.road]
    segments = np.stack([first, graph.segment_opposite[first]])
    east, south = (after - before).T
    bearings = np.degrees(np.arctan2(east, -south)) + np.array([[0], [180]])
    if bearing is None:
        is_left = before[:, 0] * after[:, 1] < before[:, 1] * after[:, 0]
        misfit = _STEP * np.stack([is_left, ~is_left])
    else:
        misfit = (1 - np.cos(np.radians(bearings - bearing))) / 2
    costs = np.where((segments >= 0) & is_wanted(segments) & (apart <= 1), apart + misfit, np.inf)
    direction, line = np.unravel_index(costs.argmin(), costs.shape)
    spot_lon, spot_lat = from_mercator(place + reach * on_line[line])
    heading = round(bearings[direction, line]) % 360
    return int(segments[direction, line]), Spot(round(spot_lon, 7), round(spot_lat, 7), heading)
