"""Write a batch's files, then commit it. All that changes a layer goes through here."""

import hashlib
import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import TypeAdapter

from roadlake.archive.batch import ArchiveFile, Batch, Span, apply
from roadlake.archive.erased import Erased
from roadlake.archive.formats import encode
from roadlake.archive.layer import Layer
from roadlake.archive.placing import IMPORTED, Placed
from roadlake.catalog.lake import Lake, Slot, Written, new_slot
from roadlake.clock import HOUR_MS, MINUTE_MS, day_of
from roadlake.errors import ConflictError, RoadlakeError

log = logging.getLogger(__name__)

JOURNAL = TypeAdapter(Batch)
JOURNAL_FOLDER = "catalog/journal"

_WRITES_AT_ONCE = 16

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
    with lake.catalog.read() as tx:
        erased = Erased.stored(tx)
    if erased.erasures and batch.effect == "records":
        contents = _without_erased(layer, batch, contents, erased)
    slots = [_slot(layer, batch, entries) for _, entries in contents]
    journals = [new_slot("journal", layer.name, JOURNAL_FOLDER, "json")] if batch.source else []
    with lake.staging(slots + journals):
        stored = _write(lake, slots, [table for table, _ in contents])
        for file, (table, entries) in zip(stored, contents, strict=True):
            batch.adds.append(
                ArchiveFile(
                    file=file,
                    key_set=_key_set(entries),
                    schema_hash=_schema_hash(table.schema),
                    memory_bytes=table.nbytes,
                    spans=spans_of(table),
                    entries=entries,
                    coverage=_coverage(layer, table, batch.archived_at) if entries else [],
                )
            )
        # Written last, so a journal in storage proves that its files are whole.
        written = [lake.write(slot, JOURNAL.dump_json(batch)) for slot in journals]
        try:
            with lake.catalog.write() as tx:
                layer.check_writable(tx)
                if Erased.stored(tx) != erased:
                    raise ConflictError("A vehicle was erased meanwhile.")
                layer.store_definition(tx)
                apply(tx, lake, batch)
                for journal in written:
                    lake.publish(tx, journal)
                    lake.drop(tx, [journal.id])  # It is swept once a snapshot covers it.
        except ConflictError:
            for journal in written:  # Or a rebuild could take the loser for the winner.
                with suppress(RoadlakeError):
                    lake.storage.delete(journal.path)
            raise


def spans_of(table: pa.Table) -> list[Span]:
    totals = table.group_by(["_source", "_partition"], use_threads=False).aggregate(
        [("_offset", "min"), ("_offset", "max"), ("_offset", "count")]
    )
    return sorted(zip(*totals.to_pydict().values(), strict=True))


def _without_erased(
    layer: Layer, batch: Batch, contents: list[Content], erased: Erased
) -> list[Content]:
    """Replays and late messages must not bring an erased vehicle back."""
    source = batch.source
    if source and source.source.startswith(IMPORTED) and erased.in_name(source.name):
        batch.source = replace(source, name="")
    kept = []
    for table, entries in contents:
        gone = erased.in_records(layer, table, is_quarantine=not entries)
        if gone.any():
            batch.removes = True
            log.info("%s: left out %d records of erased vehicles", layer.name, gone.sum())
        if not gone.all():
            kept.append((table.filter(~gone) if gone.any() else table, entries))
    return kept


def _write(lake: Lake, slots: list[Slot], tables: list[pa.Table]) -> list[Written]:
    """One file is encoded at a time, while others wait for the disk or the network."""
    pool = ThreadPoolExecutor(_WRITES_AT_ONCE)
    try:
        writes = []
        for slot, table in zip(slots, tables, strict=True):
            content = encode(table, slot.path.rpartition(".")[2])
            writes.append(pool.submit(lake.write, slot, content, len(table)))
        return [write.result() for write in writes]
    finally:
        pool.shutdown(cancel_futures=True)


def _slot(layer: Layer, batch: Batch, entries: list[dict[str, Any]]) -> Slot:
    if not entries:
        folder = f"quarantine/{layer.name}/{day_of(batch.archived_at)}"
        return new_slot("quarantine", layer.name, folder, "parquet")
    folder = cell_folder(layer.name, entries[0]["window_start"], entries[0]["cell_tile"])
    return new_slot("records", layer.name, folder, layer.settings.format)


def _key_set(entries: list[dict[str, Any]]) -> str:
    values = [sorted(item for item in entry.items() if item[1] is not None) for entry in entries]
    return _short_hash(repr(values))


def _schema_hash(schema: pa.Schema) -> str:
    # Parquet renames the child of a list, which is no change of schema.
    return _short_hash(repr([(f.name, str(f.type).replace("<element:", "<item:")) for f in schema]))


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
