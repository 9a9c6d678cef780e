"""Read a layer's archived records, quarantined ones too, between offsets and in stream order."""

import heapq
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from roadlake.archive.formats import read_table
from roadlake.archive.layer import Layer
from roadlake.archive.schema import positions
from roadlake.base.duckdb_connection import open_duckdb
from roadlake.lake.catalog.schema import files
from roadlake.streams.records import SMALL_BATCH_ROWS

#: A source and one of its partitions.
Log = tuple[str, int]

_COLUMNS = ["_source", "_partition", "_offset", "_received", "_key", "_value"]
_BATCH_BYTES = 32 << 20
# Times merge the partitions. Their running maximum keeps each in the order of its offsets.
_IN_STREAM_ORDER = """
SELECT * FROM records ORDER BY
    list_position($sources, _source),
    max(_received) OVER (PARTITION BY _source, _partition ORDER BY _offset) NULLS FIRST,
    _partition, _offset
"""


@dataclass(frozen=True)
class LogPosition:
    next_offset: int = 0
    #: How many records come before it, which offsets alone do not tell.
    records: int = 0


LogPositions = dict[Log, LogPosition]


def archived(layer: Layer) -> LogPositions:
    """Where the archive ends. Earlier generations of the topic come first."""
    found = layer.lake.catalog.rows(positions.select().filter_by(layer=layer.name))
    ended = {row.source: row.moved_at for row in sorted(found, key=lambda row: row.moved_at)}
    found = sorted(found, key=lambda row: (ended[row.source], len(row.source), row.source))
    return {(row.source, row.partition): LogPosition(row.next_offset, row.records) for row in found}


def due(starts: LogPositions, ends: LogPositions) -> Counter[Log]:
    return +Counter(
        {log: end.records - starts.get(log, LogPosition()).records for log, end in ends.items()}
    )


def read_between(layer: Layer, starts: LogPositions, ends: LogPositions) -> Iterator[pa.Table]:
    """Each file is read once. What does not fit in memory is sorted on disk."""
    with tempfile.TemporaryDirectory(prefix="roadlake-") as folder, open_duckdb(folder) as db:
        rows = size = 0
        for chunk in _chunks(layer, starts, ends):
            relation = db.from_arrow(chunk)
            relation.insert_into("records") if rows else relation.create("records")
            rows, size = rows + len(chunk), size + chunk.nbytes
        if not rows:
            return
        sources = list(dict.fromkeys(source for source, _ in ends))
        batch_rows = max(1, min(SMALL_BATCH_ROWS, _BATCH_BYTES * rows // size))
        ordered: Any = db.sql(_IN_STREAM_ORDER, params={"sources": sources})
        yield from map(pa.table, ordered.to_arrow_reader(batch_rows))


def _chunks(layer: Layer, starts: LogPositions, ends: LogPositions) -> Iterator[pa.Table]:
    tables, size = [], 0
    for path, logs in _files(layer, starts, ends):
        wanted = pc.scalar(False)
        for log in logs:
            wanted |= (
                (pc.field("_source") == log[0])
                & (pc.field("_partition") == log[1])
                & (pc.field("_offset") >= starts.get(log, LogPosition()).next_offset)
                & (pc.field("_offset") < ends[log].next_offset)
            )
        table = read_table(layer.lake, path, _COLUMNS).select(_COLUMNS).filter(wanted)
        if len(table):
            tables.append(table)
            size += table.nbytes
        if size > _BATCH_BYTES:
            yield pa.concat_tables(tables)
            tables, size = [], 0
    if tables:
        yield pa.concat_tables(tables)


def _files(layer: Layer, starts: LogPositions, ends: LogPositions) -> list[tuple[str, list[Log]]]:
    """Looks from the newest file back, and stops as soon as every record is accounted for."""
    unseen, found = due(starts, ends), []
    with layer.lake.catalog.read() as tx, ExitStack() as stack:
        # One kind at a time is in the order of the catalog's index, and so needs no sorting.
        newest_first = [
            stack.enter_context(
                tx.execute(
                    layer.live_files(kind).order_by(files.c.archived_at.desc()),
                    execution_options={"yield_per": 100},
                )
            )
            for kind in ("records", "quarantine")
        ]
        for file in heapq.merge(*newest_first, key=lambda file: -file.archived_at):
            logs = []
            for source, partition, first, last, rows in file.spans:
                log = source, partition
                start, end = (at.get(log, LogPosition()).next_offset for at in (starts, ends))
                if first < end and last >= start:
                    logs.append(log)
                if first >= start and last < end:
                    unseen[log] -= rows
            if logs:
                found.append((file.path, logs))
            if not +unseen:
                break
    return found
