"""End the life of records that are older than their layer's `ttl`."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import sqlalchemy as sa

from roadlake.archive.committing import commit, new_batch
from roadlake.archive.layer import Layer
from roadlake.archive.schema import coverage
from roadlake.base.clock import DAY_MS
from roadlake.errors import ConflictError
from roadlake.lake.catalog.database import in_chunks
from roadlake.lake.catalog.schema import files
from roadlake.settings.base import milliseconds


def expire(layer: Layer, first: Callable[[set[int]], None] | None = None) -> int:
    """Returns the number of records. The results that were made from them stay.

    `first` is called with the starts of the days whose fixes are about to go.
    """
    if layer.settings.ttl is None:
        return 0
    old = layer.live_files().where(past_ttl(layer))
    with layer.lake.catalog.read() as tx:
        found = tx.execute(old).all()
        hours = sa.select(coverage.c.hour).distinct()
        hours = hours.where(coverage.c.file_id.in_(old.with_only_columns(files.c.id)))
        days = {hour - hour % DAY_MS for hour in tx.scalars(hours)}
    if first and days:
        first(days)
    return drop_expired(layer, found)


def past_ttl(layer: Layer) -> sa.ColumnElement[bool]:
    """Which files those are, live or dropped."""
    if layer.settings.ttl is None:
        return sa.false()
    limit = layer.lake.catalog.now_ms() - milliseconds(layer.settings.ttl)
    is_archived = files.c.kind.in_(["records", "quarantine"])
    return (files.c.owner == layer.name) & is_archived & (files.c.archived_at < limit)


def drop_expired(layer: Layer, found: Sequence[sa.Row]) -> int:
    expired = 0
    for chunk in in_chunks(found):
        batch = new_batch(layer, effect="expiry", removes=True, drops=[file.id for file in chunk])
        with suppress(ConflictError):  # The files that replaced them expire next time.
            commit(layer, batch, [])
            expired += sum(file.rows for file in chunk)
    return expired
