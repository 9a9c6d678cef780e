"""Replace a layer's files by others that hold the same records: compaction, reindexing, replay."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from roadlake.archive.cells import changed_cells, mark_seen, read_cell
from roadlake.archive.committing import commit, contents_of, new_batch
from roadlake.archive.formats import read_checked
from roadlake.archive.landing import Landed
from roadlake.archive.layer import Layer
from roadlake.archive.placing import IMPORTED, place
from roadlake.archive.schema import index_entries
from roadlake.base.clock import DAY_MS, Period
from roadlake.base.failures import Failures
from roadlake.base.fixes import FIXES
from roadlake.base.retry import despite_conflicts
from roadlake.codecs.schemas import merge_tables
from roadlake.errors import ConflictError, DamagedFileError
from roadlake.lake.catalog.schema import files
from roadlake.lake.snapshots import take_snapshot
from roadlake.streams.records import RAW

log = logging.getLogger(__name__)

_MAX_BYTES_AT_ONCE = 128 << 20
_MAX_FILES_AT_ONCE = 1000
_IN_STREAM_ORDER = [(name, "ascending") for name in ("_source", "_partition", "_offset")]


def compact(layer: Layer) -> int:
    """Merge files that have the same index keys, and return how many fewer there are."""
    failures = Failures()
    saved = _merge_alike(layer, layer.readable_rows(layer.live_files("quarantine")), failures)
    for day, tile in changed_cells(layer, "compacted", Period()):
        cell, known = read_cell(layer, day, tile), len(failures.errors)
        saved += _merge_alike(layer, cell.files, failures)
        if len(failures.errors) == known:
            mark_seen(layer, "compacted", [cell])
    failures.raise_any()
    return saved


def reindex(layer: Layer) -> Landed:
    """Decode and index the layer again from its original bytes. Goes on where it stopped."""
    _ = layer.index  # A codec that cannot be opened must fail before anything changes.
    with layer.lake.catalog.write() as tx:
        layer.store_definition(tx, reindexing=True)
    stale = layer.live_files("records", "quarantine").where(files.c.definition != layer.definition)
    landed = _place_again(layer, stale)
    with layer.lake.catalog.write() as tx:
        if tx.execute(stale.limit(1)).first():
            raise ConflictError(f"The layer {layer.name} changed meanwhile. Run reindex again.")
        layer.store_definition(tx, reindexing=False)
    take_snapshot(layer.lake)
    return landed


def replay_quarantine(layer: Layer) -> Landed:
    """Try the quarantined records again. Those that still fail stay, with today's reason."""
    with layer.lake.catalog.read() as tx:
        layer.check_writable(tx)
    return _place_again(layer, layer.live_files("quarantine"))


def entries_of(layer: Layer, file: sa.Row) -> list[dict[str, object]]:
    """Only a quarantine file has none."""
    values = [c for c in index_entries.c if c.name not in ("file_id", "number", "layer")]
    ours = sa.select(*values).filter_by(file_id=file.id).order_by(index_entries.c.number)
    entries = [entry._asdict() for entry in layer.lake.catalog.rows(ours)]
    if file.kind == "records" and not entries:
        if layer.lake.catalog.rows(layer.live_files("records").filter_by(id=file.id)):
            raise DamagedFileError(layer.lake.storage.uri(file.path), "the index lacks it")
        raise ConflictError("Another writer replaced the file first.")
    return entries


def _merge_alike(layer: Layer, found: Sequence[sa.Row], failures: Failures) -> int:
    alike = defaultdict(list)
    for file in found:
        alike[file.key_set].append(file)
    saved = 0
    for same_keys in alike.values():
        for listed in _portions(same_keys):
            if len(listed) == 1:
                continue
            portion, tables = failures.read_sound(listed, partial(read_checked, layer.lake))
            if len(portion) < 2 or len(merged := merge_tables(tables)) == len(portion):
                continue
            batch = new_batch(layer, effect="layout", **_replacing(portion))
            with suppress(ConflictError):  # Whoever won has changed the cell, so it stays due.
                entries = entries_of(layer, portion[0])
                commit(layer, batch, [(t.sort_by(_IN_STREAM_ORDER), entries) for t in merged])
                saved += len(portion) - len(merged)
                log.info("%s: merged %d files into %d", layer.name, len(portion), len(merged))
    return saved


def _place_again(layer: Layer, wanted: sa.Select) -> Landed:
    """When compaction or expiry takes some of the files first, the rest are looked up again."""
    landed, failures = Landed(), Failures()
    ours: set[str] = set()

    def place_the_rest() -> None:
        found = [file for file in layer.lake.catalog.rows(wanted) if file.id not in ours]
        total = landed.rows + landed.quarantined + sum(file.rows for file in found)
        for listed in _portions(found):
            portion, sent = failures.read_sound(listed, partial(_as_sent, layer))
            if not portion:
                continue
            records = pa.concat_tables(sent, promote_options="default")
            batch = new_batch(layer, **_replacing(portion))
            placed = place(layer, records, batch.archived_at, _unreadable_rows(records))
            commit(layer, batch, contents_of(layer, placed))
            ours.update(added.file.id for added in batch.adds)
            landed.count(placed)
            if (done := landed.rows + landed.quarantined) < total:
                log.info("%s: %d of %d records", layer.name, done, total)

    despite_conflicts(place_the_rest)
    failures.raise_any()
    return landed


def _as_sent(layer: Layer, file: sa.Row) -> pa.Table:
    wanted = list(RAW.names)
    if any(source.startswith(IMPORTED) for source, *_ in file.spans):
        wanted += [*FIXES.names, *(["reason"] if file.kind == "quarantine" else [])]
    return read_checked(layer.lake, file, wanted).select(wanted)


def _unreadable_rows(records: pa.Table) -> dict[int, str]:
    """Imported rows that gave no fix. No setting mends them, so they keep their reason."""
    if "reason" not in records.column_names:
        return {}
    is_blank = pc.and_(pc.starts_with(records["_source"], IMPORTED), records["lon"].is_null())
    rows = np.flatnonzero(is_blank.to_numpy())
    return dict(zip(rows.tolist(), records["reason"].take(rows).to_pylist(), strict=True))


def _replacing(portion: list[sa.Row]) -> dict[str, object]:
    return {"drops": [file.id for file in portion], "archived_at": portion[-1].archived_at}


def _portions(found: Iterable[sa.Row]) -> Iterator[list[sa.Row]]:
    """Files that fit in memory together. They share a day of archiving, so `ttl` stays true."""
    portion: list[sa.Row] = []
    size = 0
    for file in sorted(found, key=lambda file: (file.archived_at, file.path)):
        if portion and (
            size + file.memory_bytes > _MAX_BYTES_AT_ONCE
            or len(portion) == _MAX_FILES_AT_ONCE
            or file.archived_at // DAY_MS != portion[0].archived_at // DAY_MS
        ):
            yield portion
            portion, size = [], 0
        portion.append(file)
        size += file.memory_bytes
    if portion:
        yield portion
