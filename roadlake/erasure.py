"""Remove a vehicle from everything that a project stores."""

import json
import logging
import secrets
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from roadlake.archive.committing import commit, new_batch
from roadlake.archive.erased import KEY_FACT, Erased, Erasure, keyed_hash
from roadlake.archive.formats import read_checked, read_table
from roadlake.archive.placing import IMPORTED
from roadlake.archive.rewriting import entries_of
from roadlake.catalog.database import get_fact, set_fact
from roadlake.catalog.lake import is_live
from roadlake.catalog.results import Results
from roadlake.catalog.schema import erasures, files, sources
from roadlake.catalog.snapshots import take_snapshot
from roadlake.clock import HOUR_MS, Period, iso_time
from roadlake.errors import ConflictError, DamagedFileError, InputError, MissingFileError
from roadlake.matching.refresh import PRODUCTS
from roadlake.project import Project

log = logging.getLogger(__name__)

OUT_OF_REACH = [
    "Kafka, until its retention has passed",
    "files that were imported, and anything downloaded or queried earlier",
    "backups, and earlier versions in a versioned bucket",
    "PostgreSQL's own log, WAL and dead rows, until it recycles and vacuums them",
]
_ARCHIVED, _MATCHED = ("records", "quarantine"), ("pieces", "fixes")
# Runs that began before an erasure have ended by then.
_STRAGGLERS_MS = 6 * HOUR_MS


def survey(project: Project, vehicle: str, period: Period) -> Counter[str]:
    """What erasing would remove, by kind of row. Changes nothing."""
    found: Counter[str] = Counter()
    erasure = _erasure("", vehicle, period, project.lake.catalog.now_ms())
    with project.lake.catalog.read() as tx:
        _check_searchable(project, tx)
    search = _Search(project, Erased("", [erasure]))
    for file, _, ours in search.holders():
        found[file.kind] += int(ours.sum())
    return found


def erase(project: Project, vehicle: str, period: Period) -> dict[str, Any]:
    """Returns the receipt. If this is interrupted, upkeep or a second call finishes the work."""
    erasure_id, now = uuid.uuid4().hex[:12], project.lake.catalog.now_ms()
    with project.lake.catalog.write() as tx:
        _check_searchable(project, tx)
        set_fact(tx, KEY_FACT, key := get_fact(tx, KEY_FACT) or secrets.token_hex(32))
        erasure = _erasure(key, vehicle, period, now)
        row = {"id": erasure_id, "hash": erasure.hash, "length": erasure.length, "asked_at": now}
        tx.execute(erasures.insert(), row | period._asdict() | {"cleared_at": None})
    removed = clear(project)
    receipt = {
        "erasure": erasure_id,
        "time": iso_time(now),
        "from": iso_time(period.start) if period.start != Period().start else None,
        "to": iso_time(period.end) if period.end != Period().end else None,
        "removed": {kind: removed[kind] for kind in (*_ARCHIVED, "pieces", "replaced_files")},
        "out_of_reach": out_of_reach(project),
    }
    project.storage.write(f"erasures/{erasure_id}.json", json.dumps(receipt, indent=2).encode())
    return receipt


def out_of_reach(project: Project) -> list[str]:
    unnamed = [layer.name for layer in project.layers if not layer.codec.vehicle_field]
    return OUT_OF_REACH + [
        f"the layer {name}, which has no `fields.vehicle_id`" for name in unnamed
    ]


def clear(project: Project) -> Counter[str]:
    """Carry out the erasures that are unfinished, and look again after those of the last hours."""
    lake, started_at = project.lake, project.lake.catalog.now_ms()
    with lake.catalog.read() as tx:
        recent = erasures.c.cleared_at < erasures.c.asked_at + _STRAGGLERS_MS
        due = tx.execute(erasures.select().where(erasures.c.cleared_at.is_(None) | recent)).all()
        search = _Search(project, Erased.stored(tx))
    if not due:
        return Counter()
    is_new = files.c.state_since >= min(row.cleared_at or 0 for row in due)

    search.remove(is_new)
    for stage in (project.matches, project.speeds, project.loads):
        stage.refresh(Period())
    if project.result_sets.active():
        project.loads.tidy()
    search.rename_sources()
    take_snapshot(lake)  # After it, no rebuild needs a dropped file.
    search.delete_leftovers(is_new, started_at)
    lake.catalog.wipe_log()
    with lake.catalog.write() as tx:
        done = erasures.update().where(erasures.c.id.in_([row.id for row in due]))
        tx.execute(done.values(cleared_at=started_at))
    return search.removed


def _check_searchable(project: Project, tx: sa.Connection) -> None:
    for layer in project.layers:
        layer.check_readable(tx)
    owners = sa.select(files.c.owner).where(files.c.kind.in_(_ARCHIVED), is_live)
    if gone := tx.scalar(owners.where(files.c.owner.not_in(project.settings.layers)).limit(1)):
        raise _layer_is_gone(gone)


def _layer_is_gone(name: str) -> InputError:
    return InputError(
        f"The archive holds a layer {name} that roadlake.yaml no longer has, so it "
        "cannot be searched.\nPut its settings back, and erase again."
    )


def _erasure(key: str, vehicle: str, period: Period, now: int) -> Erasure:
    if not vehicle or period.start >= period.end:
        raise InputError("Name a vehicle, and give --from before --to. Nothing was erased.")
    return Erasure(keyed_hash(key, vehicle.encode()), len(vehicle.encode()), period, now)


@dataclass
class _Search:
    project: Project
    erased: Erased
    removed: Counter[str] = field(default_factory=Counter)

    def holders(
        self, *conditions: sa.ColumnElement[bool]
    ) -> Iterator[tuple[sa.Row, pa.Table, np.ndarray]]:
        """Each live file that has rows of an erased vehicle, its table, and which rows they are."""
        with self.project.lake.catalog.read() as tx:
            live = files.select().where(files.c.kind.in_(_ARCHIVED + _MATCHED), is_live)
            found = tx.execute(live.where(*conditions)).all()
        for number, file in enumerate(found, 1):
            log.info("Searched %d of %d files", number, len(found))
            table = read_checked(self.project.lake, file)
            if (ours := self._rows_in(file, table)).any():
                yield file, table, ours

    def remove(self, is_new: sa.ColumnElement[bool]) -> None:
        """From matches too: their fixes may have expired, or the engine may be down."""
        while True:
            is_clean, began_at = True, self.project.lake.catalog.now_ms()
            for file, table, ours in self.holders(is_new):
                is_clean = False
                with suppress(ConflictError):
                    self._replace(file, table.filter(~ours))
                    self.removed[file.kind] += int(ours.sum())
            if is_clean:
                return
            is_new = files.c.state_since >= began_at  # Compaction may have moved some meanwhile.

    def rename_sources(self) -> None:
        with self.project.lake.catalog.write() as tx:
            imported = sa.select(sources.c.name).where(sources.c.source.startswith(IMPORTED))
            for name in filter(self.erased.in_name, tx.scalars(imported).all()):
                tx.execute(sources.update().where(sources.c.name == name).values(name=""))

    def delete_leftovers(self, is_new: sa.ColumnElement[bool], started_at: int) -> None:
        """Replaced and abandoned files, journals and old snapshots, with no day of grace."""
        lake = self.project.lake
        with lake.catalog.write() as tx:
            pending = files.update().where(
                files.c.state == "pending", files.c.state_since <= started_at
            )
            tx.execute(pending.values(state="dropped", state_since=lake.catalog.now_ms()))
            snapshot_at = int(get_fact(tx, "snapshot_at") or 0)
            dropped = tx.execute(files.select().where(files.c.state == "dropped", is_new)).all()
        for file in dropped:
            if file.kind == "journal" and file.state_since >= snapshot_at:
                continue  # Its batch came after the erasure, and a rebuild needs it.
            if file.kind in ("journal", "snapshot", "stray") or self._may_hold(file):
                lake.storage.delete(file.path)
                self.removed["replaced_files"] += file.kind in _ARCHIVED + _MATCHED
                if file.checksum:  # Otherwise its writer may still be at work, so the row stays.
                    with lake.catalog.write() as tx:
                        tx.execute(files.delete().where(files.c.id == file.id))

    def _may_hold(self, file: sa.Row) -> bool:
        if file.kind not in _ARCHIVED + _MATCHED:
            return False
        # What an earlier definition of the layer wrote cannot be told apart by today's.
        layer = file.owner in self.project.settings.layers and self.project.layer(file.owner)
        if file.kind in _ARCHIVED and (not layer or file.definition != layer.definition):
            return True
        try:
            return bool(self._rows_in(file, read_table(self.project.lake, file.path)).any())
        except (MissingFileError, DamagedFileError):
            return True

    def _rows_in(self, file: sa.Row, table: pa.Table) -> np.ndarray:
        if file.kind in _MATCHED:
            return self._matched_rows(table)
        if file.owner not in self.project.settings.layers:
            raise _layer_is_gone(file.owner)
        layer = self.project.layer(file.owner)
        return self.erased.in_records(layer, table, file.kind == "quarantine")

    def _matched_rows(self, table: pa.Table) -> np.ndarray:
        times = ("start", "end") if "start" in table.column_names else ("timestamp", "timestamp")
        return self.erased.among(table["vehicle_id"], *(table[name] for name in times))

    def _replace(self, file: sa.Row, others: pa.Table) -> None:
        if file.kind in _ARCHIVED:
            layer = self.project.layer(file.owner)
            batch = new_batch(layer, archived_at=file.archived_at, drops=[file.id], removes=True)
            commit(layer, batch, [(others, entries_of(layer, file.id))] if len(others) else [])
        for result_set in self.project.result_sets.all():
            if result_set.id == file.owner:
                product = PRODUCTS[file.kind](others)
                Results(self.project.lake, result_set).amend(file.kind, file.id, product)
