"""Read Parquet and GeoParquet, and the Arrow batches of other formats."""

import json
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from functools import partial
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from roadlake.archive.tracefiles.chunks import (
    BATCH_CHARACTERS,
    Chunk,
    FileFault,
    batch_rows,
    distinct_headers,
    json_objects,
)
from roadlake.archive.tracefiles.options import ReadOptions
from roadlake.codecs.paths import Found, descend


def read_parquet(stream: IO[bytes], options: ReadOptions) -> Iterator[Chunk]:
    if not isinstance(stream, pa.NativeFile) or not stream.seekable():
        with tempfile.TemporaryFile() as unpacked:
            shutil.copyfileobj(stream, unpacked)
            yield from read_parquet(pa.PythonFile(unpacked, mode="r"), options)
        return
    file = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    row_bytes = max((group.total_byte_size // (group.num_rows or 1) for group in groups), default=0)
    rows = min(batch_rows(file.metadata.num_columns), BATCH_CHARACTERS // (row_bytes + 1) + 1)
    yield from chunks_of(file.iter_batches(rows, use_threads=False), *_geometry(file, options))


def chunks_of(
    batches: Iterable[pa.RecordBatch], geometry: str | None, crs: str | None
) -> Iterator[Chunk]:
    number = 1
    for batch in batches:
        batch_rows(batch.num_columns)
        headers = distinct_headers(batch.schema.names)
        columns = dict(_leaves(headers, batch.columns))
        originals = partial(_originals, headers, batch.columns, geometry)
        yield Chunk(np.arange(len(batch)) + number, originals, columns, crs=crs)
        number += len(batch)


def _originals(headers: list[str], columns: list[pa.Array], geometry: str | None) -> pa.Array:
    if geometry in headers and not pa.types.is_nested(columns[headers.index(geometry)].type):
        from roadlake.archive.tracefiles.geometry import as_wkt  # Slow to import.

        pairs = zip(headers, columns, strict=True)
        columns = [as_wkt(column) if header == geometry else column for header, column in pairs]
    return json_objects(headers, columns)


def _geometry(file: pq.ParquetFile, options: ReadOptions) -> tuple[str | None, str | None]:
    """The column and its system, as GeoParquet or Parquet's own geometry type state them."""
    if described := (file.metadata.metadata or {}).get(b"geo"):
        return geoparquet_geometry(described, options)
    for column in map(file.schema.column, range(len(file.schema))):
        if (kind := json.loads(column.logical_type.to_json()))["Type"] in ("Geometry", "Geography"):
            return column.path, (kind.get("crs") or "").replace("srid:", "EPSG:") or None
    return None, None


def geoparquet_geometry(described: bytes, options: ReadOptions) -> tuple[str | None, str | None]:
    try:
        geo = json.loads(described)
        name = options.columns.get("geometry")
        name = name if name in geo["columns"] else geo["primary_column"]
        crs = geo["columns"][name].get("crs")
    except (ValueError, LookupError, TypeError, AttributeError):
        raise FileFault("its GeoParquet metadata is damaged. Export it again.") from None
    return name, json.dumps(crs) if isinstance(crs, dict) else crs


def _leaves(names: list[str], columns: list[pa.Array]) -> Iterator[tuple[str, pa.Array]]:
    for name, column in zip(names, columns, strict=True):
        kind = column.type
        if pa.types.is_struct(kind):
            yield from _leaves([f"{name}.{key}" for key in kind.names], column.flatten())
            continue
        yield name, column.dictionary_decode() if pa.types.is_dictionary(kind) else column
        if pa.types.is_nested(kind) and pa.types.is_floating(getattr(kind, "value_type", kind)):
            pairs = Found(np.arange(len(column)), column.cast(pa.list_(kind.value_type)))
            yield from ((f"{name}.{step}", descend(pairs, (step,)).values) for step in "01")
