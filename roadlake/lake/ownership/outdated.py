"""Has storage seen work that a catalog does not know? Then it is an old backup, or has a twin.

A file is in the catalog before it is written, and is forgotten only when a snapshot covers it.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import sqlalchemy as sa

from roadlake.base.clock import HOUR_MS, has_passed
from roadlake.errors import MissingFileError
from roadlake.lake.catalog.database import Catalog, get_fact
from roadlake.lake.catalog.schema import files
from roadlake.lake.storage.base import Storage

SNAPSHOT_FOLDER = "catalog/snapshots"
JOURNAL_FOLDER = "catalog/journal"

#: Whether a journal's batch has read more than the catalog has.
GoesFurther = Callable[[sa.Connection, dict[str, Any]], bool]


def has_recent_snapshot(catalog: Catalog) -> bool:
    """Then it is no old backup, and its next snapshot is soon enough to look for a twin."""
    with catalog.read() as tx:
        return not has_passed(HOUR_MS, saved_at(tx), catalog.now_ms())


def has_missed_snapshot(catalog: Catalog, storage: Storage) -> bool:
    newest = newest_snapshot(storage)
    with catalog.read() as tx:
        if taken_at(newest) <= saved_at(tx):
            return False
        return tx.scalar(sa.select(files.c.id).filter_by(path=newest)) is None


def has_missed_commit(catalog: Catalog, storage: Storage, goes_further: GoesFurther) -> bool:
    """Lists the whole journal, so it is not for every run."""
    stored = set(storage.list(JOURNAL_FOLDER))
    with catalog.read() as tx:
        known = sa.select(files.c.path).where(files.c.path.startswith(JOURNAL_FOLDER))
        unknown, since = stored.difference(tx.scalars(known)), snapshot_at(tx)
        # A backup that is added to keeps journals which were swept, so an old one proves nothing
        # unless it goes further than the catalog does.
        return any(
            batch["archived_at"] >= since or goes_further(tx, batch)
            for batch in _batches(storage, unknown)
        )


def _batches(storage: Storage, journals: set[str]) -> Iterator[dict[str, Any]]:
    for path in journals:
        # One that was just swept, or is no journal, proves nothing.
        with suppress(MissingFileError, ValueError), storage.open(path) as file:
            yield json.loads(file.read())


def newest_snapshot(storage: Storage) -> str:
    """Its path, or an empty text."""
    return max(filter(taken_at, storage.list(SNAPSHOT_FOLDER)), default="")


def taken_at(snapshot: str) -> int:
    time = snapshot.removeprefix(f"{SNAPSHOT_FOLDER}/").partition("/")[0]
    return int(time) if time.isdigit() else 0


def snapshot_at(tx: sa.Connection) -> int:
    """When the last whole snapshot began."""
    return int(get_fact(tx, "snapshot_at") or 0)


def saved_at(tx: sa.Connection) -> int:
    """When the last one began, whole or partial."""
    return int(get_fact(tx, "saved_at") or snapshot_at(tx))
