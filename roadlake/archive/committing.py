"""Write a batch's files, then commit it. All that changes a layer goes through here."""

import hashlib
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import TypeAdapter

from roadlake.archive.batch import ArchiveFile, Batch, Span, apply
from roadlake.archive.formats import encode
from roadlake.archive.layer import Layer
from roadlake.archive.placing import Placed
from roadlake.catalog.lake import Slot, new_slot
from roadlake.clock import HOUR_MS, MINUTE_MS, day_of

JOURNAL = TypeAdapter(Batch)
JOURNAL_FOLDER = "catalog/journal"

#: A table, and the index entries that all its records share: none in the quarantine.
Content = tuple[pa.Table, list[dict[str, Any]]]


def new_batch(layer: Layer, **fields: Any) -> Batch:
    fields.setdefault("archived_at", layer.lake.catalog.now_ms())
    return Batch(layer.name, layer.definition, **fields)


def contents_of(layer: Layer, placed: Placed) -> list[Content]:
    indexed = [(g.table, [layer.index.entry(key) for key in g.keys]) for g in placed.groups]
    return [*indexed, (placed.quarantine, [])] if len(placed.quarantine) else indexed


def cell_folder(layer: str, day_ms: int, tile: str) -> str:
    return f"archive/{layer}/{day_of(day_ms)}/{tile}"


def commit(layer: Layer, batch: Batch, contents: list[Content]) -> None:
    """Raises `ConflictError`, with nothing changed, when another writer got there first."""
    lake = layer.lake
    slots = [_slot(layer, batch, entries) for _, entries in contents]
    journals = [new_slot("journal", layer.name, JOURNAL_FOLDER, "json")] if batch.source else []
    with lake.staging(slots + journals):
        for slot, (table, entries) in zip(slots, contents, strict=True):
            content = encode(table, slot.path.rpartition(".")[2])
            batch.adds.append(
                ArchiveFile(
                    file=lake.write(slot, content, len(table)),
                    key_set=_key_set(entries),
                    schema_hash=_short_hash(repr([(f.name, str(f.type)) for f in table.schema])),
                    memory_bytes=table.nbytes,
                    spans=spans_of(table),
                    entries=entries,
                    coverage=_coverage(layer, table, batch.archived_at) if entries else [],
                )
            )
        # Written last, so a journal in storage proves that its files are whole.
        written = [lake.write(slot, JOURNAL.dump_json(batch)) for slot in journals]
        with lake.catalog.write() as tx:
            layer.check_writable(tx)
            layer.store_definition(tx)
            apply(tx, lake, batch)
            for journal in written:
                lake.publish(tx, journal)
                lake.drop(tx, [journal.id])  # It is swept once a snapshot covers it.


def spans_of(table: pa.Table) -> list[Span]:
    totals = table.group_by(["_source", "_partition"], use_threads=False).aggregate(
        [("_offset", "min"), ("_offset", "max"), ("_offset", "count")]
    )
    return sorted(zip(*totals.to_pydict().values(), strict=True))


def _slot(layer: Layer, batch: Batch, entries: list[dict[str, Any]]) -> Slot:
    if not entries:
        folder = f"quarantine/{layer.name}/{day_of(batch.archived_at)}"
        return new_slot("quarantine", layer.name, folder, "parquet")
    folder = cell_folder(layer.name, entries[0]["window_start"], entries[0]["cell_tile"])
    return new_slot("records", layer.name, folder, layer.settings.format)


def _key_set(entries: list[dict[str, Any]]) -> str:
    values = [sorted(item for item in entry.items() if item[1] is not None) for entry in entries]
    return _short_hash(repr(values))


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _coverage(layer: Layer, table: pa.Table, archived_at: int) -> list[tuple[int, int, int]]:
    if not layer.codec.fix_columns:
        return []
    times = layer.codec.fixes(table)["timestamp"].cast(pa.int64()).to_numpy()
    earliest, latest = layer.plausible_times(archived_at)
    times = times[(times >= earliest) & (times <= latest)]
    minutes, counts = np.unique(times // MINUTE_MS, return_counts=True)
    hours: dict[int, tuple[int, int]] = {}
    for minute, count in zip(minutes.tolist(), counts.tolist(), strict=True):
        mask, fixes = hours.get(minute // 60, (0, 0))
        hours[minute // 60] = mask | 1 << minute % 60, fixes + count
    return [(hour * HOUR_MS, mask, fixes) for hour, (mask, fixes) in hours.items()]
