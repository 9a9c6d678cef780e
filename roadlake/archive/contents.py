"""Which records share a file.

Most files hold records with the same index keys. A flush over many tiles would make very many of
those, so it writes a mixed file: the same contents one after another, with each index entry naming
its rows. Compaction sorts them into their cells.
"""

from collections import defaultdict
from typing import Any

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from roadlake.archive.layer import Layer
from roadlake.archive.placing import Placed
from roadlake.archive.schema import index_entries
from roadlake.base.clock import DAY_MS
from roadlake.errors import ConflictError, DamagedFileError
from roadlake.lake.catalog.schema import files

#: The `key_set` of a mixed file, and its folder.
MIXED = "mixed"

_FEW_FILES = 4
_ENOUGH_FOR_A_FILE = 20_000
_ROWS = "first_row", "end_row"

Entries = list[dict[str, Any]]
#: A table, and the index entries that all its records share: none in the quarantine.
Content = tuple[pa.Table, Entries]


def contents_of(layer: Layer, placed: Placed) -> list[Content]:
    indexed = [(g.table, [layer.index.entry(key) for key in g.keys]) for g in placed.groups]
    return [*indexed, (placed.quarantine, [])] if len(placed.quarantine) else indexed


def contents_in(
    layer: Layer, file: sa.Row, table: pa.Table, keep: np.ndarray | None = None
) -> list[Content]:
    """Of a file's whole table. `keep` has a flag for each row."""
    places: dict[tuple[int, int], Entries] = defaultdict(list)
    for entry in _entries_of(layer, file):
        first, end = (entry.pop(name) for name in _ROWS)
        places[first or 0, end or len(table)].append(entry)
    contents = [
        (table[first:end] if keep is None else table[first:end].filter(keep[first:end]), entries)
        for (first, end), entries in (places or {(0, len(table)): []}).items()
    ]
    return [content for content in contents if len(content[0])]


def mixed(contents: list[Content]) -> list[Content]:
    """If they are many, the small ones of each schema become one."""
    if sum(bool(entries) for _, entries in contents) <= _FEW_FILES:
        return contents
    apart, alike = [], defaultdict(list)
    for table, entries in contents:
        if entries and len(table) < _ENOUGH_FOR_A_FILE:
            alike[table.schema].append((table, entries))
        else:
            apart.append((table, entries))
    return apart + [_as_one(some) if some[1:] else some[0] for some in alike.values()]


def is_mixed(entries: Entries) -> bool:
    return bool(entries) and "first_row" in entries[0]


def mixed_files(layer: str) -> sa.Select:
    ids = sa.select(index_entries.c.file_id).filter_by(first_row=0, layer=layer)
    return files.select().where(files.c.id.in_(ids))


def files_of_day(tx: sa.Connection, layer: str, day: int | None) -> list[sa.Row]:
    """Each file is in one day, but for the mixed ones, which None gives.

    `first` and `last` are the earliest and the latest of its windows' starts.
    """
    entries, others = index_entries.c, index_entries.alias().c
    chosen = mixed_files(layer)
    if day is not None:
        ids = sa.select(entries.file_id).filter_by(layer=layer, number=0, first_row=None)
        ids = ids.where(entries.window_start.between(day, day + DAY_MS - 1))
        chosen = files.select().where(files.c.id.in_(ids))
    ends = (
        sa.select(end(others.window_start)).where(others.file_id == files.c.id).label(name)
        for name, end in (("first", sa.func.min), ("last", sa.func.max))
    )
    described = files.c["id", "path", "size", "rows", "schema_hash"]
    return list(tx.execute(chosen.with_only_columns(*described, *ends).order_by(files.c.path)))


def _as_one(contents: list[Content]) -> Content:
    placed, first = [], 0
    for table, entries in contents:
        rows = dict(zip(_ROWS, (first, first := first + len(table)), strict=True))
        placed += [entry | rows for entry in entries]
    return pa.concat_tables(table for table, _ in contents).combine_chunks(), placed


def _entries_of(layer: Layer, file: sa.Row) -> Entries:
    """Only a quarantine file has none."""
    values = [c for c in index_entries.c if c.name not in ("file_id", "number", "layer")]
    ours = sa.select(*values).filter_by(file_id=file.id).order_by(index_entries.c.number)
    entries = [entry._asdict() for entry in layer.lake.catalog.rows(ours)]
    if file.kind == "records" and not entries:
        if layer.lake.catalog.rows(layer.live_files("records").filter_by(id=file.id)):
            raise DamagedFileError(layer.lake.storage.uri(file.path), "the index lacks it")
        raise ConflictError("Another writer replaced the file first.")
    return entries
