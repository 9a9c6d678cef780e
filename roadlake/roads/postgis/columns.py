"""The columns that are copied into each table of the schema `roadlake`."""

from collections.abc import Iterable

import psycopg
import pyarrow as pa
from psycopg import sql

from roadlake.base.fixes import UTC_TIME
from roadlake.base.postgres.copy import copy_rows

_COLUMNS = {
    "segments": pa.schema(
        {
            "segment": pa.int32(),
            "way_id": pa.int64(),
            "from_node": pa.int64(),
            "to_node": pa.int64(),
            "length_m": pa.float64(),
            "highway": pa.string(),
            "name": pa.string(),
            "speed_limit_kmh": pa.float64(),
            "forbidden": pa.string(),
            "geometry": pa.large_binary(),
        }
    ),
    "speed_rows": pa.schema(
        {
            "window_start": UTC_TIME,
            "segment": pa.int32(),
            "distance_m": pa.float64(),
            "duration_s": pa.float64(),
            "traversals": pa.int32(),
            "vehicles": pa.int32(),
            "carried_over": pa.int8(),  # One byte, as COPY takes a boolean.
        }
    ),
    "crosswalk_rows": pa.schema(
        {
            "old_segment": pa.int32(),
            "new_segment": pa.int32(),
            "old_share": pa.float64(),
            "new_share": pa.float64(),
        }
    ),
    "map_error_rows": pa.schema(
        {
            "id": pa.int32(),
            "result_set": pa.string(),
            "kind": pa.string(),
            "way_id": pa.int64(),
            "lon": pa.float64(),
            "lat": pa.float64(),
            "vehicles": pa.int32(),
            "first": UTC_TIME,
            "last": UTC_TIME,
            "crossings": pa.int64(),
            "highway": pa.string(),
            "name": pa.string(),
            "geometry": pa.large_binary(),
        }
    ),
    "trace_rows": pa.schema(
        {
            "window_start": UTC_TIME,
            "vehicle_id": pa.string(),
            "piece": pa.int32(),
            "start": UTC_TIME,
            "end": UTC_TIME,
            "fixes": pa.int32(),
            "distance_m": pa.float64(),
            "confidence": pa.float64(),
            "geometry": pa.large_binary(),
        }
    ),
}


def copy_into(connection: psycopg.Connection, table: str, rows: pa.Table, **keys: int) -> None:
    """`keys` are columns with one value for all rows."""
    rows = rows.select(_COLUMNS[table].names).cast(_COLUMNS[table])
    rows = rows.rename_columns(["geom" if n == "geometry" else n for n in rows.column_names])
    for name, key in keys.items():
        rows = rows.append_column(name, pa.repeat(pa.scalar(key, pa.int32()), len(rows)))
    copy_rows(connection, sql.Identifier("roadlake", table), rows)


def as_array(numbers: Iterable[int]) -> str:
    """The driver takes many times as long to send a list."""
    return f"{{{','.join(map(str, numbers))}}}"
