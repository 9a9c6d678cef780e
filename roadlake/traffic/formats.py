"""Write speeds for spreadsheets, GIS programs and OSRM. Valhalla's folder is in `valhalla/`."""

from collections.abc import Iterable
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.csv
import shapely

from roadlake.archive.export import CsvWriter, table_writer, write_json_list
from roadlake.archive.rows import Rows
from roadlake.base.parquet import geo_metadata
from roadlake.maps.graph import RoadGraph
from roadlake.maps.rules import OPEN
from roadlake.maps.runs import expand_runs, run_bounds
from roadlake.maps.segments import segment_points
from roadlake.roads.base_maps import Maps
from roadlake.roads.labels import LABELS
from roadlake.settings.choices import Format
from roadlake.traffic.road_speeds import map_id_of

FILE_NAMES: dict[Format, str] = {
    "csv": "speeds.csv",
    "geojson": "speeds.geojson",
    "geoparquet": "speeds.parquet",
    "osrm": "osrm-speeds.csv",
}

_MEASURED_COLUMNS = [
    *("window_start", "period_start", "period_end", "timezone", "way_id", "from_node", "to_node"),
    *("length_m", "speed_kmh", "traversals", "vehicles"),
    *("distance_m", "duration_s", "speed_limit_kmh", "forbidden", *LABELS),
]
_SEGMENTS_AT_ONCE = 200_000


def write_speeds(rows: Rows, file_format: Format, maps: Maps, out: BinaryIO) -> None:
    """`rows` come from `RoadSpeeds.read` or `RoadSpeeds.at`."""
    schema, map_id = rows.schemas[0], map_id_of(rows)
    is_measured = "duration_s" in schema.names
    if file_format == "csv":
        writer = CsvWriter(out, csv_columns(schema))
        for table in rows:
            writer.write(table)
    elif file_format == "geojson":
        write_geojson(rows, map_id, out)
    elif file_format == "geoparquet":
        schema = schema.with_metadata(
            schema.metadata | {b"geo": geo_metadata("geometry", "LineString")}
        )
        with table_writer(schema, "parquet", out) as write:
            for table in rows:
                write(table)
    else:
        graph = maps.graph(map_id)
        for table in _means(maps, map_id, rows) if is_measured else rows:
            _write_node_pairs(graph, table, out)


def csv_columns(schema: pa.Schema) -> list[str]:
    if "duration_s" in schema.names:
        return [name for name in _MEASURED_COLUMNS if name in schema.names]
    return list(schema.names[:-1])


def write_geojson(tables: Iterable[pa.Table], map_id: str, out: BinaryIO) -> None:
    """Of rows whose `geometry` is a line."""
    out.write(f'{{"type": "FeatureCollection", "map": "{map_id}", "features": '.encode())
    write_json_list((_features(table) for table in tables if len(table)), out)
    out.write(b"}\n")


def geojson_lines(wkb: pa.Array | pa.ChunkedArray) -> pa.StructArray:
    lines = shapely.from_wkb(wkb.to_numpy(zero_copy_only=False))
    places = shapely.get_coordinates(lines).ravel()
    points = pa.ListArray.from_arrays(np.arange(0, len(places) + 1, 2, dtype=np.int32), places)
    bounds = run_bounds(shapely.get_num_coordinates(lines)).astype(np.int32)
    geometry = [pa.repeat("LineString", len(wkb)), pa.ListArray.from_arrays(bounds, points)]
    return pa.StructArray.from_arrays(geometry, ["type", "coordinates"])


def _features(table: pa.Table) -> pa.Table:
    return pa.table(
        {
            "type": pa.repeat("Feature", len(table)),
            "properties": table.drop("geometry").to_struct_array(),
            "geometry": geojson_lines(table["geometry"]),
        }
    )


def _means(maps: Maps, map_id: str, windows: Iterable[pa.Table]) -> Iterable[pa.Table]:
    """Each table is of one map. Those of an earlier map come through the crosswalk."""
    sums = {map_id: np.zeros((2, maps.graph(map_id).segment_count))}
    for table in filter(len, windows):
        if (its_map := table["map_id"][0].as_py()) not in sums:
            sums[its_map] = np.zeros((2, maps.graph(its_map).segment_count))
        for total, name in zip(sums[its_map], ("distance_m", "duration_s"), strict=True):
            np.add.at(total, table["segment"].to_numpy(), table[name].to_numpy())
    distance_m, duration_s = ours = sums.pop(map_id)
    for old_id, theirs in sums.items():
        pairs = maps.diff(old_id, map_id).open_crosswalk
        old, new, share = (pairs[n].to_numpy() for n in ("old_segment", "new_segment", "old_share"))
        for total, its_total in zip(ours, theirs, strict=True):
            np.add.at(total, new, its_total[old] * share)
    driven = np.flatnonzero(duration_s)
    means = pa.table(
        {"segment": driven, "speed_kmh": 3.6 * distance_m[driven] / duration_s[driven]}
    )
    return means.to_batches(_SEGMENTS_AT_ONCE)


def _write_node_pairs(graph: RoadGraph, speeds: pa.Table, out: BinaryIO) -> None:
    speeds = speeds.filter(graph.segment_rule[speeds["segment"].to_numpy()] == OPEN)
    points, bounds = segment_points(graph, speeds["segment"].to_numpy())
    row, step = expand_runs(np.diff(bounds) - 1)
    nodes, first = graph.point_node[points], bounds[row] + step
    # OSRM reads whole numbers only, and 0 would close the road.
    kmh = np.maximum(np.rint(speeds["speed_kmh"].to_numpy()), 1).astype(np.int64)
    pairs = pa.table({"from": nodes[first], "to": nodes[first + 1], "kmh": kmh[row]})
    pyarrow.csv.write_csv(pairs, out, pyarrow.csv.WriteOptions(include_header=False))
