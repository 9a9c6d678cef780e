"""Write Parquet that other engines read right, and read no more of it than is wanted."""

import base64
import json
from bisect import bisect_left
from collections.abc import Callable, Collection
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from roadlake.base.conforming import conform_table
from roadlake.base.far_times import columns_to_read, with_far_times
from roadlake.base.stored_columns import stored_schema

#: Small enough for one vehicle or road to be a small part of a sorted file.
ROW_GROUP = 16_384
#: The catalog keeps this with each file that is fit for a table: one from `write_parquet`, with
#: all of today's columns. The first release's files have no number, and upkeep rewrites them.
WRITER = 3

FILE_OPTIONS: dict[str, Any] = {
    "compression": "zstd",
    "write_page_checksum": True,
    "store_schema": False,
    "data_page_version": "1.0",  # Spark cannot read the booleans of later pages.
}

_OWN_SCHEMA = b"roadlake.schema"


class Among(NamedTuple):
    """The rows that have one of these values in a column, which is not one of times."""

    column: str
    values: Collection[Any]


def write_parquet(table: pa.Table, **options: Any) -> pa.Buffer:
    """In the types of `stored_schema`. `options` are those of Arrow's writer."""
    own, sink = packed_schema(table.schema), pa.BufferOutputStream()
    try:
        stored = conform_table(table, _stored_form(own))
    except pa.ArrowInvalid:
        stored = with_far_times(table)
    rows = options.pop("row_group_size", None)
    with pq.ParquetWriter(sink, stored.schema, **FILE_OPTIONS, **options) as writer:
        writer.write_table(stored, rows)
        writer.add_key_value_metadata((table.schema.metadata or {}) | {_OWN_SCHEMA: own})
    return sink.getvalue()


def geo_metadata(column: str, *geometry_types: str) -> str:
    """GeoParquet's description of a column in WGS 84. With no types named, it may hold any."""
    described = {column: {"encoding": "WKB", "geometry_types": geometry_types}}
    return json.dumps({"version": "1.1.0", "primary_column": column, "columns": described})


def own_schema(parquet: pq.ParquetFile) -> pa.Schema:
    """That of the table which was written."""
    own = (parquet.metadata.metadata or {}).get(_OWN_SCHEMA)
    return unpacked_schema(own.decode()) if own else parquet.schema_arrow


def packed_schema(schema: pa.Schema) -> str:
    return (
        base64.b64encode(pa.compress(raw := schema.serialize(), "zstd")).decode() + f" {len(raw)}"
    )


@lru_cache(256)
def unpacked_schema(text: str) -> pa.Schema:
    packed, size = text.split()
    return pa.ipc.read_schema(pa.decompress(base64.b64decode(packed), int(size), "zstd"))


@lru_cache(256)
def _stored_form(packed: str) -> pa.Schema:
    return stored_schema(unpacked_schema(packed))


def read_parquet(
    file: pa.NativeFile, wanted: Callable[[str], bool], among: Among | None = None
) -> tuple[pa.Table, np.ndarray]:
    """The wanted columns of some rows, and each row's number in the file."""
    parquet = pq.ParquetFile(file, page_checksum_verification=True)
    paths = parquet.reader.column_paths
    groups = [parquet.metadata.row_group(n) for n in range(parquet.num_row_groups)]
    chosen = list(range(len(groups)))
    if among:
        column, values = paths.index([among.column]), sorted(among.values)
        chosen = [n for n in chosen if _may_hold(groups[n].column(column).statistics, values)]
    own, stored = own_schema(parquet), list(dict.fromkeys(path[0] for path in paths))
    names = {its: name for name, its in columns_to_read(stored, own.names).items() if wanted(name)}
    columns = [n for n, path in enumerate(paths) if path[0] in names]
    table = parquet.reader.read_row_groups(chosen, column_indices=columns, use_threads=False)
    if len(stored) > len(own):
        table = table.rename_columns([names[name] for name in table.column_names])
    firsts = np.cumsum([0, *(group.num_rows for group in groups)])
    numbers = np.concatenate([firsts[:0], *(np.arange(*firsts[n : n + 2]) for n in chosen)])
    if among:  # First, so that only these rows are cast.
        is_ours = is_among(table, among)
        table, numbers = table.filter(is_ours), numbers[is_ours]
    wanted_schema = pa.schema(map(own.field, names.values()), own.metadata)
    return conform_table(table, wanted_schema), numbers


def is_among(table: pa.Table, among: Among) -> np.ndarray:
    column = table[among.column]
    return is_in(column, pa.array(list(among.values), column.type))


def is_in(values: pa.ChunkedArray | np.ndarray, chosen: pa.Array | np.ndarray) -> np.ndarray:
    """As `np.isin`, which would sort them."""
    return np.asarray(pc.is_in(values, pa.array(chosen)), bool)


def ranks_of(column: pa.ChunkedArray) -> np.ndarray:
    """Each value's place among the distinct ones, in a type that NumPy sorts quickly."""
    encoded = column.combine_chunks().dictionary_encode(null_encoding="encode")
    places = np.argsort(pc.sort_indices(encoded.dictionary).to_numpy())
    return places.astype(np.min_scalar_type(len(places)))[encoded.indices.to_numpy()]


def sorted_by(table: pa.Table, name: str, time: str) -> pa.Table:
    """Rows that agree in both columns keep their order."""
    column, times = table[name], table[time].cast(pa.int64()).to_numpy()
    this, following = column[:-1], column[1:]
    is_later = pc.and_(pc.equal(this, following), pa.array(times[:-1] <= times[1:]))
    if pc.all(pc.or_(pc.less(this, following), is_later), min_count=0).as_py():
        return table  # As when a file is rewritten. Looking is far quicker than sorting.
    return table.take(np.lexsort((times, ranks_of(column))))


def _may_hold(statistics: pq.Statistics | None, values: list[Any]) -> bool:
    if statistics is None or not statistics.has_min_max:
        return True
    place = bisect_left(values, statistics.min)
    return place < len(values) and values[place] <= statistics.max
