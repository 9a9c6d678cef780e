"""Find Valhalla's edges along our segments. The two cut a way at different nodes."""

import logging

import numpy as np
import pyarrow as pa
import shapely

from roadlake.maps.graph import RoadGraph
from roadlake.maps.runs import run_starts, walk
from roadlake.traffic.valhalla.server import Edge, ValhallaServer

log = logging.getLogger(__name__)

#: A row for each edge and segment that have a stretch in common.
OVERLAPS = pa.schema(
    [(name, pa.int64()) for name in ("level", "tile", "edge", "segment")]
    + [("metres", pa.float64())]
)

_ROADS_AT_ONCE = 200
# Valhalla rounds positions to a millionth of a degree.
_SAME_LINE_DEG = 3e-6


def overlaps_of(graph: RoadGraph, segments: np.ndarray, server: ValhallaServer) -> pa.Table:
    """Of ascending segments."""
    roads, tables = np.unique(graph.segment_road[segments]), [OVERLAPS.empty_table()]
    for first in range(0, len(roads), _ROADS_AT_ONCE):
        tables += _along(graph, roads[first : first + _ROADS_AT_ONCE], segments, server)
        log.info("Asked Valhalla about %d of %d roads", first, len(roads))
    return pa.concat_tables(tables)


def _along(
    graph: RoadGraph, roads: np.ndarray, wanted: np.ndarray, server: ValhallaServer
) -> list[pa.Table]:
    """Each round asks about the first line of each road that no edge has covered yet."""
    lines, _ = walk(graph.road_first_point[roads], graph.road_first_point[roads + 1] - 2)
    tables = []
    while len(lines):
        firsts = np.flatnonzero(run_starts(graph.point_road[lines]))
        answers = server.edges_at(_within(graph, lines[firsts], 0.5))
        ways = graph.road_way[graph.point_road[lines[firsts]]].tolist()
        found = [(n, e) for n, edges in enumerate(answers) for e in edges if e.way_id == ways[n]]
        asked, edges = np.array([n for n, _ in found], np.int64), [edge for _, edge in found]
        places, bounds = walk(firsts[asked], np.append(firsts[1:], len(lines))[asked] - 1)
        edge = np.repeat(np.arange(len(edges)), np.diff(bounds))
        direction = _directions(graph, lines[places], edges, edge)
        places, edge, is_against = (v[direction != 0] for v in (places, edge, direction < 0))
        tables.append(_overlaps(graph, lines[places], is_against, edges, edge, wanted))
        lines = np.delete(lines, np.concatenate([firsts, places]))
    return tables


def _directions(
    graph: RoadGraph, lines: np.ndarray, edges: list[Edge], edge: np.ndarray
) -> np.ndarray:
    """1 where the edge runs along the line, -1 where against it, and 0 where it lies elsewhere."""
    shapes = np.array([each.shape for each in edges], object)[edge]
    early, late = (shapely.points(_within(graph, lines, share)) for share in (0.25, 0.75))
    is_on = np.all([shapely.dwithin(shapes, end, _SAME_LINE_DEG) for end in (early, late)], axis=0)
    ahead = shapely.line_locate_point(shapes, late) - shapely.line_locate_point(shapes, early)
    return np.sign(ahead) * is_on


def _overlaps(
    graph: RoadGraph,
    lines: np.ndarray,
    is_against: np.ndarray,
    edges: list[Edge],
    edge: np.ndarray,
    wanted: np.ndarray,
) -> pa.Table:
    road = graph.point_road[lines]
    segment = graph.road_first_segment[road] + is_against
    metres = graph.point_offset_m[lines + 1] - graph.point_offset_m[lines]
    ids = np.array([each.id for each in edges], np.int64).reshape(-1, 3)[edge]
    is_wanted = wanted.take(np.searchsorted(wanted, segment), mode="clip") == segment
    # A graph of the first format has no segment against a one-way road.
    is_wanted &= (segment < graph.road_first_segment[road + 1]) & (metres > 0)
    return pa.table([*ids.T, segment, metres], schema=OVERLAPS).filter(is_wanted)


def _within(graph: RoadGraph, lines: np.ndarray, share: float) -> np.ndarray:
    """The longitude and latitude at that share of each line."""
    axes = graph.point_lon_e7, graph.point_lat_e7
    return np.column_stack([e7[lines] * (1 - share) + e7[lines + 1] * share for e7 in axes]) / 1e7
