"""Write a batch's files, then commit it. All that changes a layer goes through here."""

import hashlib
import logging
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import sqlalchemy as sa
from pydantic import TypeAdapter

from roadlake.archive.batch import ArchiveFile, Batch, Span, apply
from roadlake.archive.erased import Erased
from roadlake.archive.erasure_progress import count_removed
from roadlake.archive.first_times import settle_if_empty
from roadlake.archive.formats import encode
from roadlake.archive.layer import Layer
from roadlake.archive.placing import IMPORTED, Placed, place
from roadlake.archive.quarantine import commonest_reasons
from roadlake.base.clock import HOUR_MS, MINUTE_MS, day_of
from roadlake.errors import ConflictError, RoadlakeError
from roadlake.lake.files import Lake, Slot, Written, new_slot
from roadlake.lake.ownership.outdated import JOURNAL_FOLDER

log = logging.getLogger(__name__)

JOURNAL = TypeAdapter(Batch)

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
    left_out: Counter[tuple[str, str]] = Counter()
    if erased.erasures and batch.effect == "records":
        contents = without_erased(layer, batch, contents, erased, left_out)
        source = batch.source
        is_import = source and source.source.startswith(IMPORTED)
        if source and is_import and erased.in_name(source.name, bool(left_out)):
            batch.source = replace(source, name="")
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
                    reasons=None if entries else commonest_reasons(table),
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
                settle_if_empty(tx, layer)
                apply(tx, lake, batch)
                count_removed(tx, left_out)
                for journal in written:
                    lake.publish(tx, journal)
                    lake.drop(tx, [journal.id])  # It is swept once a snapshot covers it.
        except ConflictError:
            for journal in written:  # Or a rebuild could take the loser for the winner.
                with suppress(RoadlakeError):
                    lake.storage.delete(journal.path)
            raise


def replace_file(layer: Layer, file: sa.Row, contents: list[Content], **fields: Any) -> list[str]:
    """Returns the ids of the new files, which expire when the old one would have."""
    batch = new_batch(layer, archived_at=file.archived_at, drops=[file.id], **fields)
    commit(layer, batch, contents)
    return [added.file.id for added in batch.adds]


def spans_of(table: pa.Table) -> list[Span]:
    totals = table.group_by(["_source", "_partition"], use_threads=False).aggregate(
        [("_offset", "min"), ("_offset", "max"), ("_offset", "count")]
    )
    return sorted(zip(*totals.to_pydict().values(), strict=True))


def without_erased(
    layer: Layer,
    batch: Batch,
    contents: list[Content],
    erased: Erased,
    left_out: Counter[tuple[str, str]] | None = None,
) -> list[Content]:
    """Replays and late messages must not bring an erased vehicle back.

    `left_out` counts the records that lost one, by erasure and kind.
    """
    kept, rewritten = [], []
    for table, entries in contents:
        finding = erased.in_records(layer, table, is_raw=not entries)
        if left_out is not None:
            left_out.update(finding.counts("records" if entries else "quarantine"))
        if finding.rows:
            remains = erased.remains(layer, table, finding)
            table = table.filter(remains.is_untouched)
            rewritten += [remains.records] if remains.rows else []
            batch.removes = True
        if len(table):
            kept.append((table, entries))
    if left_out:
        log.info("%s: records that lost an erased vehicle: %d", layer.name, left_out.total())
    if not rewritten:
        return kept
    # Their columns and index entries must follow from the bytes that are left.
    placed = contents_of(layer, place(layer, pa.concat_tables(rewritten), batch.archived_at))
    return kept + without_erased(layer, batch, placed, erased)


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
    listed = (_listed(sorted(entry.items())) for entry in entries)
    return _short_hash(f"[{', '.join(listed)}]")


def _schema_hash(schema: pa.Schema) -> str:
    # Parquet renames the child of a list, which is no change of schema.
    types = ((field.name, str(field.type).replace("<element:", "<item:")) for field in schema)
    return _short_hash(_listed(types))


def _listed(pairs: Iterable[tuple[str, str | int | None]]) -> str:
    """Catalogs hold hashes of this text, so it never changes, whatever type a number has."""
    spelled = (
        f"({name!r}, {value!r})" if isinstance(value, str) else f"({name!r}, {value:d})"
        for name, value in pairs
        if value is not None
    )
    return f"[{', '.join(spelled)}]"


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
