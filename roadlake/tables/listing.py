"""A table at one moment. Only the parts that changed since it was published are looked into."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import sqlalchemy as sa

from roadlake.base.parquet import packed_schema, unpacked_schema
from roadlake.lake.catalog.database import get_fact, set_fact
from roadlake.lake.files import Lake, awaiting_tables
from roadlake.tables.columns import Columns
from roadlake.tables.schema import parts, published
from roadlake.tables.source import DataFile, Part, TableSource


def address_of(lake: Lake, path: str) -> str:
    """With a scheme, which some readers need."""
    uri = lake.storage.uri(path)
    return f"file://{uri}" if uri.startswith("/") else uri


def folder_of(name: str) -> str:
    return f"tables/{name}"


def digest(lake: Lake, *values: object) -> str:
    """Metadata holds whole addresses, so all of it is out of date once storage has moved."""
    return hashlib.sha256(json.dumps([address_of(lake, "tables"), *values]).encode()).hexdigest()[
        :32
    ]


@dataclass(frozen=True)
class Listing:
    source: TableSource
    mark: str
    parts: list[Part]
    #: The catalog's rows of what is published, if anything is.
    table: sa.Row | None
    stored: dict[str, sa.Row]
    #: By the part's key: of those that changed, and those that were asked for.
    files: dict[str, list[DataFile]]
    exact: set[int]
    #: The ids of files that earlier versions listed, and that had been dropped by then.
    dropped: list[str]

    @classmethod
    def read(
        cls, tx: sa.Connection, source: TableSource, also: Callable[[Part], bool] = lambda _: False
    ) -> "Listing":
        lake, ours = source.lake, {"name": source.name}
        mark, found = digest(lake, source.mark(tx)), source.parts(tx)
        stored = {row.key: row for row in tx.execute(parts.select().filter_by(**ours))}
        files = {
            part.key: source.files(tx, part)
            for part in found
            if also(part) or part.key not in stored or stored[part.key].mark != mark_of(lake, part)
        }
        table = tx.execute(published.select().filter_by(**ours)).first()
        dropped = list(tx.scalars(awaiting_tables.filter_by(listed_in=source.name)))
        return cls(source, mark, found, table, stored, files, _exact(tx, source.name), dropped)

    @cached_property
    def shapes(self) -> dict[str, pa.Schema]:
        """Reads the end of one file for each that is new."""
        kept = (self.stored[part.key] for part in self.parts if part.key not in self.files)
        samples: dict[str, DataFile | None] = {shape: None for row in kept for shape in row.shapes}
        samples |= {file.shape: file for files in self.files.values() for file in files}
        known = self.table.shapes if self.table else {}
        return {
            shape: unpacked_schema(known[shape]) if shape in known else self.source.schema_of(file)
            for shape, file in sorted(samples.items())
        }

    @cached_property
    def columns(self) -> Columns:
        shapes = list(self.shapes.values()) or [self.source.schema_of(None)]
        if hidden := self.source.hidden:
            shapes = [pa.schema(f for f in shape if f.name not in hidden) for shape in shapes]
        return Columns.of(shapes, self.source.label_names, self.exact)

    def packed_shapes(self) -> dict[str, str]:
        """The nameless one is the code's own, which may gain columns."""
        return {shape: packed_schema(schema) for shape, schema in self.shapes.items() if shape}


def mark_of(lake: Lake, part: Part) -> str:
    return digest(lake, part.mark, part.day)


def keep_exact(source: TableSource, column_id: int) -> None:
    with source.lake.catalog.write() as tx:
        known = _exact(tx, source.name)
        set_fact(tx, _exact_fact(source.name), json.dumps(sorted(known | {column_id})))


def _exact(tx: sa.Connection, name: str) -> set[int]:
    return set(json.loads(get_fact(tx, _exact_fact(name)) or "[]"))


def _exact_fact(name: str) -> str:
    return f"exact_columns:{name}"
