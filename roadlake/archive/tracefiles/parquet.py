"""Read Parquet files."""

import shutil
import tempfile
from collections.abc import Iterator
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from roadlake.archive.tracefiles.chunks import (
    BATCH_CHARACTERS,
    Chunk,
    batch_rows,
    connect,
    distinct_headers,
    json_objects,
)


def read_parquet(stream: IO[bytes], given: dict[str, str]) -> Iterator[Chunk]:
    if not isinstance(stream, pa.NativeFile) or not stream.seekable():
        with tempfile.TemporaryFile() as unpacked:
            shutil.copyfileobj(stream, unpacked)
            yield from read_parquet(pa.PythonFile(unpacked, mode="r"), given)
        return
    file = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    row_bytes = max((group.total_byte_size // (group.num_rows or 1) for group in groups), default=0)
    rows = min(batch_rows(file.metadata.num_columns), BATCH_CHARACTERS // (row_bytes + 1) + 1)
    number = 1
    with connect() as database:
        for batch in file.iter_batches(rows, use_threads=False):
            headers = distinct_headers(batch.schema.names)
            columns = dict(_leaves(headers, batch.columns))
            originals = json_objects(database, headers, batch.columns)
            yield Chunk(np.arange(len(batch)) + number, list(columns), columns, originals)
            number += len(batch)


def _leaves(names: list[str], columns: list[pa.Array]) -> Iterator[tuple[str, pa.Array]]:
    for name, column in zip(names, columns, strict=True):
        if pa.types.is_struct(column.type):
            yield from _leaves([f"{name}.{key}" for key in column.type.names], column.flatten())
        elif pa.types.is_dictionary(column.type):
            yield name, column.dictionary_decode()
        else:
            yield name, column
