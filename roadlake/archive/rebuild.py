"""Restore a lost catalog: the newest snapshot, then the batches that were committed after it."""

import logging
import posixpath

import sqlalchemy as sa

from roadlake.archive.batch import Batch, apply
from roadlake.archive.committing import JOURNAL, JOURNAL_FOLDER
from roadlake.catalog.database import get_fact, insert_rows, set_fact
from roadlake.catalog.lake import Lake, Slot
from roadlake.catalog.ownership import stored_project_id
from roadlake.catalog.schema import cells, files, layers, positions, windows
from roadlake.catalog.snapshots import restore_snapshot, take_snapshot
from roadlake.errors import ConflictError, SettingsError

log = logging.getLogger(__name__)

_FOLDERS = ("archive", "quarantine", "results", "maps", "catalog")


def rebuild_catalog(lake: Lake) -> int:
    """Returns the number of batches that were newer than the snapshot."""
    project_id = stored_project_id(lake)
    if project_id is None:
        raise SettingsError("There is nothing to rebuild from: `storage` holds no project.")
    with lake.catalog.read() as tx:
        if get_fact(tx, "storage"):
            raise SettingsError(
                f"The catalog at {lake.catalog.place} is in use, so it was left as it is.\n"
                "To rebuild it, move it away or point `catalog` at an empty database."
            )
    stored = {path for folder in _FOLDERS for path in lake.storage.list(folder)}
    batches = [
        JOURNAL.validate_json(lake.read(path).to_pybytes())
        for path in stored
        if path.startswith(JOURNAL_FOLDER)
    ]
    # Nobody else can use the catalog yet, so one long transaction harms no one.
    with lake.catalog.write() as tx:
        if not restore_snapshot(lake, tx):
            log.info("Storage has no snapshot; rebuilding from the journal alone")
        whole = [batch for batch in batches if all(a.file.path in stored for a in batch.adds)]
        adopted = _replay(tx, lake, whole)
        _adopt_strays(tx, lake, stored)
        # Side-cars and PostGIS may show files and results that this catalog has never heard of.
        tx.execute(cells.update().values(described=0))
        tx.execute(windows.update().values(loaded=0).where(windows.c.loaded != windows.c.measured))
        set_fact(tx, "project_id", project_id)
        set_fact(tx, "storage", "rebuilt")
    take_snapshot(lake)
    return adopted


def _replay(tx: sa.Connection, lake: Lake, batches: list[Batch]) -> int:
    """Writers that lost a race left journals too. The winners are those that others follow."""
    followed = {move.after for batch in batches for move in batch.moves}
    waiting = sorted(batches, key=lambda batch: (batch.id not in followed, batch.archived_at))
    adopted = 0
    while True:
        heads = {tuple(row[:3]): row[3] for row in tx.execute(_HEADS)}
        batch = next((batch for batch in waiting if _is_next(batch, heads)), None)
        if batch is None:
            return adopted
        waiting.remove(batch)
        try:
            with tx.begin_nested():
                _adopt(tx, lake, batch)
            adopted += 1
        except ConflictError:
            continue


_HEADS = sa.select(*positions.c["layer", "source", "partition", "batch"])


def _is_next(batch: Batch, heads: dict[tuple, str]) -> bool:
    source = batch.source.source if batch.source else None
    return all(heads.get((batch.layer, source, m.partition)) == m.after for m in batch.moves)


def _adopt(tx: sa.Connection, lake: Lake, batch: Batch) -> None:
    slots = [Slot(a.file.id, a.file.path, a.file.kind, a.file.owner) for a in batch.adds]
    for slot in slots:
        tx.execute(files.delete().where(files.c.id == slot.id, files.c.state != "live"))
    lake.reserve(tx, slots)
    apply(tx, lake, batch)
    stored = tx.scalar(sa.select(layers.c.definition).filter_by(name=batch.layer))
    if stored != batch.definition:
        tx.execute(layers.delete().filter_by(name=batch.layer))
        others = files.select().filter_by(owner=batch.layer, kind="records", state="live")
        mixed = tx.execute(others.where(files.c.definition != batch.definition)).first()
        layer = {"name": batch.layer, "definition": batch.definition, "reindexing": bool(mixed)}
        tx.execute(layers.insert(), layer)


def _adopt_strays(tx: sa.Connection, lake: Lake, stored: set[str]) -> None:
    """What is left are journals, copies made by compaction, and results that are due again."""
    dropped = {"kind": "stray", "owner": "", "state": "dropped"}
    dropped_now = dropped | {"state_since": lake.catalog.now_ms()}
    strays = stored - set(tx.scalars(sa.select(files.c.path)))
    rows = [
        dropped_now | {"id": path, "path": path}
        for path in strays
        if posixpath.basename(path) != "manifest.json"
    ]
    insert_rows(tx, files, rows)
