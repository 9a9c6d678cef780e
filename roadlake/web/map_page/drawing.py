"""What the speed map's tiles say about each road."""

import numpy as np
import shapely

from roadlake.maps.graph import RoadGraph
from roadlake.traffic.forecast import Forecast
from roadlake.traffic.selection import in_use
from roadlake.web.map_page.vector_tiles import RoadLines, encode_layer

#: Shares of free flow. Band 1 is above the first, band 4 below the last, and 0 has no speed.
BAND_LIMITS = (0.75, 0.5, 0.25)
#: Where a line lies, looking along its points. A road drawn as one shows its slower direction.
RIGHT, BOTH_AS_ONE, LEFT, ONE_WAY = range(4)

# In a tile with more roads, the two directions could not be told apart.
_MOST_WITH_SIDES = 12_000
_NAMES_FROM_ZOOM = 13


def bands_of(traffic: Forecast, segments: np.ndarray) -> np.ndarray:
    ratio = traffic.speed_kmh[segments] / traffic.profile.free_flow_kmh[segments]
    return np.where(traffic.vehicles[segments] > 0, 1 + np.digitize(ratio, BAND_LIMITS), 0)


def speed_layer(lines: RoadLines, traffic: Forecast) -> bytes:
    graph = traffic.profile.graph
    along = graph.road_first_segment[lines.road]
    against = graph.segment_opposite[along]
    against = np.where(in_use(graph, traffic.vehicles, against), against, -1)
    segments = np.stack([along, np.where(against < 0, along, against)])
    band = bands_of(traffic, segments)
    split = (against >= 0) & band.any(axis=0) & (len(along) <= _MOST_WITH_SIDES)
    whole, halves = np.flatnonzero(~split), np.flatnonzero(split)
    line = np.concatenate([whole, halves, halves])
    counts = [len(whole), len(halves), len(halves)]
    direction = np.concatenate([band[:, whole].argmax(axis=0), np.repeat([0, 1], counts[1:])])
    return encode_layer(
        "roads",
        lines.take(line),
        band=band[direction, line],
        observed=traffic.is_observed[segments[direction, line]].astype(int),
        size=_sizes(graph, lines.road[line]),
        side=np.where(against[line] < 0, ONE_WAY, np.repeat([BOTH_AS_ONE, RIGHT, LEFT], counts)),
    )


def change_layer(name: str, graph: RoadGraph, lines: RoadLines, status: np.ndarray) -> bytes:
    road_status = status[graph.road_first_segment[lines.road]]
    return encode_layer(name, lines, status=road_status, size=_sizes(graph, lines.road))


def name_layer(graph: RoadGraph, lines: RoadLines, zoom: int) -> bytes:
    """Roads of one name are joined, since most are too short for a label."""
    if zoom < _NAMES_FROM_ZOOM or not 0 < len(lines.road) <= _MOST_WITH_SIDES:
        return b""
    lines = lines.take(np.argsort(graph.road_name[lines.road], kind="stable"))
    _, first, name = np.unique(graph.road_name[lines.road], return_index=True, return_inverse=True)
    joined = shapely.line_merge(shapely.multilinestrings(lines.shapes(), indices=name))
    lines = RoadLines.of(lines.road[first], joined)
    names = graph.names.take(graph.road_name[lines.road]).to_numpy(zero_copy_only=False)
    named = np.flatnonzero(names != "")
    sizes = _sizes(graph, lines.road[named])
    return encode_layer("names", lines.take(named), size=sizes, name=names[named].astype(str))


def _sizes(graph: RoadGraph, roads: np.ndarray) -> np.ndarray:
    sizes = {"motorway": 2, "trunk": 2, "primary": 2, "secondary": 2, "tertiary": 1}
    by_class = np.array([sizes.get(name, 0) for name in graph.highways.to_pylist()])
    return by_class[graph.road_highway[roads]]
