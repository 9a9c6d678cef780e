"""The path of each matched piece, as OSM nodes or as a line."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from roadlake.maps.graph import RoadGraph
from roadlake.maps.runs import run_bounds, run_starts, walk
from roadlake.maps.segments import segment_points, wkb_lines

# A path that reaches less far than this past a node has not really touched the next line.
_TOUCH_M = 0.005


class _Passages(NamedTuple):
    """The segments of all pieces, each cut to the lines that were driven."""

    piece: np.ndarray
    first_point: np.ndarray
    last_point: np.ndarray
    step: np.ndarray  # 1 or -1, from each point to the next
    entry_m: np.ndarray  # in the terms of `point_offset_m`
    exit_m: np.ndarray


def piece_nodes(graph: RoadGraph, pieces: pa.Table) -> pa.ListArray:
    """For each piece, the OSM ids of both ends of every line that it touches, in driving order."""
    passages = _passages(graph, pieces)
    points, bounds = walk(passages.first_point, passages.last_point)
    piece = np.repeat(passages.piece, np.diff(bounds))
    nodes = graph.point_node[points]
    # Segments share their junction. After turning round between two nodes, one is repeated too.
    keep = run_starts(piece, nodes)
    bounds = run_bounds(np.bincount(piece[keep], minlength=len(pieces)))
    return pa.ListArray.from_arrays(pa.array(bounds, pa.int32()), nodes[keep])


def piece_geometries(graph: RoadGraph, pieces: pa.Table) -> pa.BinaryArray:
    """For each piece, a WKB LineString in WGS 84 from its first fix's place to its last's."""
    passages = _passages(graph, pieces)
    first, last, step = passages.first_point, passages.last_point, passages.step
    points, bounds = walk(first, last)
    lon_e7, lat_e7 = graph.point_lon_e7[points], graph.point_lat_e7[points]
    for ends, place in (
        (bounds[:-1], _place(graph, first, first + step, passages.entry_m)),
        (bounds[1:] - 1, _place(graph, last, last - step, passages.exit_m)),
    ):
        lon_e7[ends], lat_e7[ends] = place
    piece = np.repeat(passages.piece, np.diff(bounds))
    keep = run_starts(piece, lon_e7, lat_e7)
    sizes = np.bincount(piece[keep], minlength=len(pieces))
    # A line of one position is invalid, so a vehicle that stood still gets one of a centimetre.
    still = np.flatnonzero(sizes == 1)
    last_of_still = np.searchsorted(piece, still, "right") - 1
    keep[last_of_still] = True
    lat_e7[last_of_still] -= np.where(lat_e7[last_of_still] > 0, 1, -1)
    sizes[still] = 2
    return wkb_lines(lon_e7[keep] / 1e7, lat_e7[keep] / 1e7, run_bounds(sizes))


def snapped_places(
    graph: RoadGraph, segment: np.ndarray, offset_m: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The longitude and latitude of places on segments. An offset of NaN gives NaN."""
    if not len(segment):
        return np.empty(0), np.empty(0)
    # The segments are laid end to end on one axis, a metre apart, and read off it at once.
    firsts = np.flatnonzero(run_starts(segment))
    used, which = np.unique(segment[firsts], return_inverse=True)
    points, bounds = segment_points(graph, used)
    axis_m, sizes = graph.point_offset_m[points].astype(np.float64), np.diff(bounds)
    axis_m = np.abs(axis_m - np.repeat(axis_m[bounds[:-1]], sizes))
    length_m = axis_m[bounds[1:] - 1]
    start_m = np.cumsum(length_m + 1) - (length_m + 1)
    axis_m += np.repeat(start_m, sizes)
    counts = np.diff(firsts, append=len(segment))
    at_m = np.clip(offset_m, 0, np.repeat(length_m[which], counts))
    at_m += np.repeat(start_m[which], counts)
    lon_e7 = np.unwrap(graph.point_lon_e7[points].astype(np.float64), period=360e7)
    lon = np.rint(np.interp(at_m, axis_m, lon_e7))
    if np.abs(lon_e7).max() > 180e7:
        lon = (lon + 180e7) % 360e7 - 180e7
    return lon / 1e7, np.rint(np.interp(at_m, axis_m, graph.point_lat_e7[points])) / 1e7


def _passages(graph: RoadGraph, pieces: pa.Table) -> _Passages:
    segment, entry_m, exit_m = (
        pc.list_flatten(pieces[name]).to_numpy() for name in ("segments", "entry_m", "exit_m")
    )
    start, end = graph.segment_from_point[segment], graph.segment_to_point[segment]
    step = np.sign(end - start)
    first = start + step * _lines_before(graph, start, end, entry_m + _TOUCH_M)
    last = start + step * (_lines_before(graph, start, end, exit_m - _TOUCH_M) + 1)
    last = np.where((last - first) * step > 0, last, first + step)
    origin_m = graph.point_offset_m[start].astype(np.float64)
    piece = pc.list_parent_indices(pieces["segments"]).to_numpy()
    return _Passages(piece, first, last, step, origin_m + step * entry_m, origin_m + step * exit_m)


def _lines_before(
    graph: RoadGraph, start: np.ndarray, end: np.ndarray, offset_m: np.ndarray
) -> np.ndarray:
    """How many of a segment's lines end before the one that holds an offset: a binary search."""
    step, origin_m = np.sign(end - start), graph.point_offset_m[start]
    low, high = np.zeros_like(start), np.abs(end - start) - 1
    todo = np.flatnonzero(low < high)
    while len(todo):
        middle = (low[todo] + high[todo] + 1) // 2
        middle_m = np.abs(graph.point_offset_m[start[todo] + step[todo] * middle] - origin_m[todo])
        passed = middle_m <= offset_m[todo]
        low[todo[passed]], high[todo[~passed]] = middle[passed], middle[~passed] - 1
        todo = todo[low[todo] < high[todo]]
    return low


def _place(
    graph: RoadGraph, point: np.ndarray, towards: np.ndarray, offset_m: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Longitude and latitude, in degrees × 10⁷, of an offset between two neighbouring points."""
    from_m, to_m = graph.point_offset_m[point], graph.point_offset_m[towards]
    ahead_m = np.abs(offset_m - from_m)
    share = np.where(
        ahead_m < _TOUCH_M, 0, ahead_m / np.maximum(np.abs(to_m - from_m), ahead_m + 1e-9)
    )
    lon_e7, lat_e7 = graph.point_lon_e7[point].astype(np.float64), graph.point_lat_e7[point]
    east_e7 = _wrapped(graph.point_lon_e7[towards] - lon_e7)
    north_e7 = graph.point_lat_e7[towards] - lat_e7
    return np.rint(_wrapped(lon_e7 + share * east_e7)), np.rint(lat_e7 + share * north_e7)


def _wrapped(lon_e7: np.ndarray) -> np.ndarray:
    return np.where(np.abs(lon_e7) > 180e7, lon_e7 - np.copysign(360e7, lon_e7), lon_e7)
