"""Segments as people know them: OSM ids, names and shapes."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from roadlake.maps.graph import RoadGraph
from roadlake.maps.rules import NAMES
from roadlake.maps.runs import walk

SEGMENTS = pa.schema(
    [
        ("segment", pa.int32()),
        ("way_id", pa.int64()),
        ("from_node", pa.int64()),
        ("to_node", pa.int64()),
        ("length_m", pa.float64()),
        ("highway", pa.string()),
        ("name", pa.string()),
        ("geometry", pa.binary()),  # WKB LineString in WGS 84, in driving direction
        ("speed_limit_kmh", pa.float64()),
        ("forbidden", pa.string()),  # wrong_way or closed_road, if the map says so
    ]
)
#: What tables of speeds say of a segment after their own columns.
ABOUT_ROAD = [
    SEGMENTS.field(name)
    for name in ("segment", "highway", "name", "speed_limit_kmh", "forbidden", "geometry")
]


def describe_segments(graph: RoadGraph, segments: np.ndarray) -> pa.Table:
    """One row for each of `segments`, in the same order."""
    segments = np.asarray(segments, np.int32)
    road = graph.segment_road[segments]
    names = graph.names.take(graph.road_name[road])
    points, bounds = segment_points(graph, segments)
    limit_kmh = graph.segment_limit_kmh[segments].astype(np.float64).round(1)
    columns = [
        segments,
        graph.road_way[road],
        graph.point_node[graph.segment_from_point[segments]],
        graph.point_node[graph.segment_to_point[segments]],
        graph.segment_length_m[segments].astype(np.float64).round(2),
        graph.highways.take(graph.road_highway[road]),
        pc.if_else(pc.equal(names, ""), None, names),
        wkb_lines(graph.point_lon_e7[points] / 1e7, graph.point_lat_e7[points] / 1e7, bounds),
        pa.array(limit_kmh, mask=limit_kmh == 0),
        pa.array(NAMES, pa.string()).take(graph.segment_rule[segments]),
    ]
    return pa.table(columns, schema=SEGMENTS)


def segment_points(graph: RoadGraph, segments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The points of `segments[i]`, in driving order, are `points[bounds[i]:bounds[i + 1]]`."""
    return walk(graph.segment_from_point[segments], graph.segment_to_point[segments])


def wkb_lines(lon: np.ndarray, lat: np.ndarray, bounds: np.ndarray) -> pa.BinaryArray:
    import shapely  # Slow to import.

    if len(bounds) == 1:
        return pa.array([], pa.binary())
    lines = shapely.from_ragged_array(
        shapely.GeometryType.LINESTRING, np.column_stack([lon, lat]), (bounds,)
    )
    return pa.array(shapely.to_wkb(lines, byte_order=1), pa.binary())
