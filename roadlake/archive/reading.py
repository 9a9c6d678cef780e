"""Find and read a layer's records through its index."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from roadlake.archive.first_times import doubtful_schemas
from roadlake.archive.formats import read_schema, read_table
from roadlake.archive.index import tiling_of
from roadlake.archive.layer import Layer
from roadlake.archive.placing import blank_table
from roadlake.archive.rows import Rows
from roadlake.archive.rsql.literals import Attribute
from roadlake.archive.rsql.parse import parse_filter
from roadlake.archive.rsql.records import check_names, to_mask
from roadlake.archive.rsql.sql import to_sql
from roadlake.archive.rsql.tree import Node
from roadlake.archive.schema import index_entries
from roadlake.errors import InputError
from roadlake.lake.catalog.schema import files
from roadlake.settings.layers import TILE_TYPES
from roadlake.streams.records import RAW

_entries_with_files = index_entries.join(files, files.c.id == index_entries.c.file_id)


def list_entries(layer: Layer, rsql: str | None = None) -> list[dict[str, Any]]:
    """One index entry for each file and combination of attribute values."""
    attributes = _attributes(layer)
    found = (
        sa.select(index_entries, *files.c["path", "size", "checksum", "crc", "rows"])
        .select_from(_entries_with_files)
        .where(index_entries.c.layer == layer.name)
        .order_by(*index_entries.c["window_start", "tile", "file_id", "number"])
    )
    if rsql:
        queryable = {"size": Attribute(files.c.size, "int"), **attributes}
        found = found.where(to_sql(parse_filter(rsql), queryable, strict=True))
    entries = [row._mapping for row in layer.readable_rows(found)]
    columns = list(layer.index.columns())
    return [
        {
            "dataHandle": entry["file_id"],
            **{a.name: layer.index.label(a, entry[column]) for a, column in columns},
            "rows": entry["rows"],
            "size": entry["size"],
            "checksum": entry["checksum"],
            "CRC": entry["crc"],
            "path": layer.lake.storage.uri(entry["path"]),
        }
        for entry in entries
    ]


def totals_by_tile(layer: Layer, most_tiles: int) -> dict[int, dict[str, int]]:
    """By the layer's tiles, or coarser ones if they are too many. A file counts in each of its."""
    entries, ours = index_entries.c, index_entries.c.layer == layer.name
    with layer.lake.catalog.read() as tx:
        for coarser in count():
            tile = (entries.tile // sa.literal(4**coarser, sa.BigInteger)).label("parent")
            tiles = sa.select(sa.func.count(tile.distinct())).where(ours)
            if tx.execute(tiles).scalar_one() <= most_tiles:
                break
        start = entries.window_start
        first, last = sa.func.min(start).label("first"), sa.func.max(start).label("last")
        by_file = sa.select(tile, entries.file_id, first, last).where(ours)
        each = by_file.group_by("parent", entries.file_id).subquery()
        sums = {
            "records": sa.func.sum(files.c.rows),
            "files": sa.func.count(),
            "bytes": sa.func.sum(files.c.size),
            "first": sa.func.min(each.c.first),
            "last": sa.func.max(each.c.last),
        }
        joined = sa.select(each.c.parent, *sums.values()).join(files, files.c.id == each.c.file_id)
        found = tx.execute(joined.group_by(each.c.parent))
        return {number: dict(zip(sums, map(int, row), strict=True)) for number, *row in found}


def fetch_file(layer: Layer, data_handle: str) -> pa.Buffer:
    (file,) = layer.lake.catalog.rows(files.select().where(files.c.id == data_handle))
    return layer.lake.read_checked(file)


def find_files(layer: Layer, condition: sa.ColumnElement[bool]) -> list[sa.Row[Any]]:
    """The files with an index entry that meets the condition, each once, oldest window first."""
    chosen = files.c["id", "path", "schema_hash", "archived_at"]
    found = (
        sa.select(*chosen)
        .select_from(_entries_with_files)
        .where(index_entries.c.layer == layer.name, condition)
        .group_by(*chosen)
        .order_by(sa.func.min(index_entries.c.window_start), files.c.archived_at, files.c.id)
    )
    return layer.readable_rows(found)


def query(layer: Layer, rsql: str | None = None, original: bool = False) -> Rows:
    """The matching records, each once. `original` adds their bytes, keys, headers and offsets."""
    node = parse_filter(rsql) if rsql else None
    attributes = _attributes(layer)
    found = find_files(layer, _may_match(layer, node, attributes) if node else sa.true())
    hidden = [] if original else RAW.names
    samples = {file.schema_hash: file.path for file in found}
    schemas = [read_schema(layer.lake, path) for path in samples.values()]
    schemas = schemas or [pa.schema([*blank_table(layer).schema, *RAW])]
    if node:
        _check_names(layer, node, schemas)

    def tables() -> Iterator[pa.Table]:
        for file in found:
            table = read_table(layer.lake, file.path)
            if node:
                table = table.filter(to_mask(node, table, _Values(layer, table, attributes)))
            if len(table):
                yield table.drop_columns(hidden)

    return Rows([schema.empty_table().drop_columns(hidden).schema for schema in schemas], tables)


def _may_match(
    layer: Layer, node: Node, attributes: dict[str, Attribute]
) -> sa.ColumnElement[bool]:
    condition = to_sql(node, attributes)
    if doubtful := doubtful_schemas(layer):
        timeless = {name: each for name, each in attributes.items() if not each.window_ms}
        condition |= files.c.schema_hash.in_(doubtful) & to_sql(node, timeless)
    return condition


def _check_names(layer: Layer, node: Node, schemas: list[pa.Schema]) -> None:
    """A name that the chosen files lack is fine if any other file of the layer has it."""
    attributes = [attribute.name for attribute in layer.index.attributes]
    try:
        check_names(node, attributes, schemas)
    except InputError:
        samples = layer.live_files("records").with_only_columns(sa.func.min(files.c.path))
        paths = layer.lake.catalog.values(samples.group_by(files.c.schema_hash))
        if paths or len(blank_table(layer).columns):
            check_names(node, attributes, schemas + [read_schema(layer.lake, p) for p in paths])


def _attributes(layer: Layer) -> dict[str, Attribute]:
    attributes = {}
    for attribute, name in layer.index.columns():
        column = index_entries.c[name]
        if attribute.type in TILE_TYPES:
            attributes[attribute.name] = Attribute(column, "tile", tiling=tiling_of(attribute))
        else:
            kind: Any = attribute.type
            attributes[attribute.name] = Attribute(column, kind, window_ms=attribute.size or None)
    return attributes


@dataclass(frozen=True)
class _Values:
    """The index values of a file's records, as the filter asks for them."""

    layer: Layer
    table: pa.Table
    attributes: dict[str, Attribute]

    def of(self, name: str) -> tuple[np.ndarray, pa.Array]:
        attribute = next(a for a in self.layer.index.attributes if a.name == name)
        found = self.layer.index.values(attribute, self.table, faults={})
        return found.rows, found.values

    def positions(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        found = self.layer.codec.positions(self.table)
        return found.rows, found.lon, found.lat
