"""Restore a lost catalog: the newest snapshot, then the batches that were committed after it."""

import heapq
import logging
import posixpath
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial

import sqlalchemy as sa

from roadlake.archive.batch import Batch, apply, heads_of
from roadlake.archive.changes import CatalogRebuilt
from roadlake.archive.committing import JOURNAL, spans_of
from roadlake.archive.formats import read_table
from roadlake.archive.schema import cells, layers, positions
from roadlake.errors import ConflictError, DamagedFileError, InputError
from roadlake.lake.catalog.schema import files
from roadlake.lake.files import Lake, Slot, live_files
from roadlake.lake.ownership.outdated import JOURNAL_FOLDER
from roadlake.lake.snapshots import (
    fact_in_snapshot,
    restore_snapshot,
    take_snapshot,
    whole_snapshot_ms,
)

log = logging.getLogger(__name__)

_FOLDERS = ("archive", "quarantine", "results", "maps", "tables", "catalog")
# They are written again, under the same name.
_SIDE_CARS = "manifest.json", "version-hint.text"


def rebuild_catalog(lake: Lake, take_over: bool = False) -> int:
    """Returns the number of batches that were newer than the snapshot."""
    # First, so that the listing has all that the catalog before this one could commit.
    owner = lake.ownership.claim_to_rebuild(take_over, partial(fact_in_snapshot, lake, "storage"))
    stored, snapshot_ms = _stored(lake), whole_snapshot_ms(lake)
    batches = _journals_among(lake, stored)
    # Nobody else can use the catalog yet, so one long transaction harms no one.
    with lake.catalog.write() as tx:
        adopted = _restore(tx, lake, batches, stored)
        _adopt_strays(tx, lake, stored)
        # Side-cars may show files that this catalog has never heard of.
        tx.execute(cells.update().values(described=0))
        lake.notify(tx, CatalogRebuilt(lake.catalog.now_ms(), snapshot_ms))
        lake.ownership.record(tx, owner)
    take_snapshot(lake)
    return adopted


def restore_to_read(lake: Lake) -> None:
    """Fill a temporary catalog from a storage that is left as it is. It then takes no writes."""
    log.warning(
        "The project is read-only and has no catalog, so its snapshot and journal are read."
    )
    batches = _journals_among(lake, stored := _stored(lake))
    with lake.catalog.write() as tx:
        _restore(tx, lake, batches, stored)
    lake.catalog.is_read_only = True


def _restore(tx: sa.Connection, lake: Lake, batches: list[Batch], stored: set[str]) -> int:
    if not restore_snapshot(lake, tx):
        log.info("Storage has no snapshot; rebuilding from the journal alone")
    # A snapshot lists the one before it, which an erasure has perhaps deleted since.
    lake.drop_all(tx, "", "snapshot")
    return _replay(tx, lake, batches, stored)


def _stored(lake: Lake) -> set[str]:
    return {path for folder in _FOLDERS for path in lake.storage.list(folder)}


def _journals_among(lake: Lake, stored: set[str]) -> list[Batch]:
    return [_read_journal(lake, path) for path in stored if path.startswith(JOURNAL_FOLDER)]


def _read_journal(lake: Lake, path: str) -> Batch:
    with lake.opening(path) as file:
        return JOURNAL.validate_json(file.read())


def _replay(tx: sa.Connection, lake: Lake, batches: list[Batch], stored: set[str]) -> int:
    """Writers that died left journals too. The batches that others follow were committed.

    Of the rest, any whole one that fits is as good as committed; the largest saves the most.
    """
    followed = {earlier for batch in batches for earlier in _follows(batch)}
    waiting = sorted(
        # A committed batch is adopted even if storage lost a file of it, which `verify` names.
        (b for b in batches if b.id in followed or all(a.file.path in stored for a in b.adds)),
        key=lambda b: (b.id not in followed, -sum(move.records for move in b.moves), b.id),
    )
    # Each is looked at once, and again only when one that it follows is adopted.
    followers = defaultdict(list)
    for rank, batch in enumerate(waiting):
        for earlier in _follows(batch):
            followers[earlier].append(rank)
    heads = cache(partial(heads_of, tx))
    candidates, tried, adopted = list(range(len(waiting))), set(), 0
    while candidates:
        batch = waiting[heapq.heappop(candidates)]
        if batch.id in tried or not _is_next(batch, heads):
            continue
        tried.add(batch.id)
        with suppress(ConflictError), tx.begin_nested():
            _adopt(tx, lake, batch)
            adopted += 1
        heads.cache_clear()
        for rank in followers[batch.id]:
            heapq.heappush(candidates, rank)
    return adopted


def _follows(batch: Batch) -> set[str | None]:
    closed = batch.source.closes_after.values() if batch.source else ()
    return {move.after for move in batch.moves}.union(closed)


def _is_next(batch: Batch, heads: Callable[[str, str | None], dict[int, str]]) -> bool:
    if (source := batch.source) is None:
        return False
    ours = heads(batch.layer, source.source)
    if not ours and heads(batch.layer, source.closes) != source.closes_after:
        return False
    return all(ours.get(move.partition) == move.after for move in batch.moves)


def _adopt(tx: sa.Connection, lake: Lake, batch: Batch) -> None:
    slots = [Slot(a.file.id, a.file.path, a.file.kind, a.file.owner) for a in batch.adds]
    for slot in slots:
        lake.forget(tx, files.c.id == slot.id, files.c.state != "live")
    lake.reserve(tx, slots)
    apply(tx, lake, batch)
    stored = tx.scalar(sa.select(layers.c.definition).filter_by(name=batch.layer))
    if stored != batch.definition:
        tx.execute(layers.delete().filter_by(name=batch.layer))
        others = live_files(batch.layer, "records")
        mixed = tx.execute(others.where(files.c.definition != batch.definition)).first()
        layer = {"name": batch.layer, "definition": batch.definition, "reindexing": bool(mixed)}
        tx.execute(layers.insert(), layer)


def _adopt_strays(tx: sa.Connection, lake: Lake, stored: set[str]) -> None:
    """What is left are journals, copies made by compaction, and results that are due again."""
    lake.forget(tx, files.c.kind.in_(["records", "quarantine"]), files.c.state == "pending")
    unknown = stored - set(tx.scalars(sa.select(files.c.path)))
    read = {(p.layer, p.source, p.partition): p.next_offset for p in tx.execute(positions.select())}
    strays = {path for path in unknown if posixpath.basename(path) not in _SIDE_CARS}
    if precious := sorted(path for path in strays if _may_be_the_only_copy(lake, path, read)):
        log.warning(
            "%d files hold records that no snapshot or journal accounts for, such as %s. They "
            "stay in storage, outside the archive. A killed writer leaves a few, and their records "
            "are read again. If storage's folder `catalog` lost files, restore them and rebuild.",
            len(precious),
            lake.storage.uri(precious[0]),
        )
    lake.adopt_strays(tx, strays.difference(precious))


def _may_be_the_only_copy(lake: Lake, path: str, read: dict[tuple[str, str, int], int]) -> bool:
    folder, layer, *_ = path.split("/")
    if folder not in ("archive", "quarantine"):
        return False
    try:
        table = read_table(lake, path, ["_source", "_partition", "_offset"])
    except (DamagedFileError, InputError):
        return True
    return table.num_columns < 3 or any(
        last >= read.get((layer, source, partition), 0)
        for source, partition, _, last, _ in spans_of(table)
    )
