"""Tables to archive files and back. A file's extension tells its format."""

from collections.abc import Callable, Collection

import pyarrow as pa
import pyarrow.parquet as pq
import sqlalchemy as sa

from roadlake.archive.avro_files import read_avro, read_avro_schema, write_avro
from roadlake.base.parquet import (
    ROW_GROUP,
    Among,
    is_among,
    own_schema,
    read_parquet,
    write_parquet,
)
from roadlake.lake.files import Lake

#: The names of columns, or a test of a name. None is all.
Columns = Collection[str] | Callable[[str], bool] | None


def encode(table: pa.Table, file_format: str) -> bytes | pa.Buffer:
    if file_format == "avro":
        return write_avro(table)
    counting = {"_offset", "_received", "timestamp"}
    deltas = [f.name for f in table.schema if f.name in counting and _is_integral(f.type)]
    return write_parquet(
        table,
        row_group_size=ROW_GROUP,
        use_dictionary=["vehicle_id", "_source", "_partition", "_key"],
        column_encoding=dict.fromkeys(deltas, "DELTA_BINARY_PACKED"),
        write_statistics=[*deltas, "vehicle_id"],
    )


def read_table(
    lake: Lake, path: str, columns: Columns = None, among: Among | None = None
) -> pa.Table:
    """Columns that the file lacks are left out."""
    with lake.opening(path) as file:
        return _decode(file, path, columns, among)


def read_checked(lake: Lake, file: sa.Row, columns: Columns = None) -> pa.Table:
    """For whatever replaces a file: its damage must not get a new, sound checksum."""
    return _decode(pa.BufferReader(lake.read_checked(file)), file.path, columns)


def read_schema(lake: Lake, path: str) -> pa.Schema:
    with lake.opening(path) as file:
        if path.endswith(".avro"):
            return read_avro_schema(file)
        return own_schema(pq.ParquetFile(file))


def format_of(path: str) -> str:
    return path.rpartition(".")[2]


def _decode(
    file: pa.NativeFile, path: str, columns: Columns, among: Among | None = None
) -> pa.Table:
    wanted = columns if callable(columns) else lambda name: columns is None or name in columns
    if not path.endswith(".avro"):
        return read_parquet(file, wanted, among)[0]
    table = read_avro(file)
    table = table.filter(is_among(table, among)) if among else table
    return table.select(list(filter(wanted, table.column_names)))


def _is_integral(kind: pa.DataType) -> bool:
    return bool(pa.types.is_int64(kind) or pa.types.is_timestamp(kind))
