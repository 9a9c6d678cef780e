"""End the life of records that are older than their layer's `ttl`."""

from contextlib import suppress

from roadlake.archive.committing import commit, new_batch
from roadlake.archive.layer import Layer
from roadlake.catalog.database import in_chunks
from roadlake.catalog.schema import files
from roadlake.errors import ConflictError
from roadlake.settings.base import milliseconds


def expire(layer: Layer) -> int:
    """Returns the number of records. The results that were made from them stay."""
    if layer.settings.ttl is None:
        return 0
    limit = layer.lake.catalog.now_ms() - milliseconds(layer.settings.ttl)
    old = layer.live_files("records", "quarantine").where(files.c.archived_at < limit)
    with layer.lake.catalog.read() as tx:
        found = tx.execute(old).all()
    expired = 0
    for chunk in in_chunks(found):
        batch = new_batch(layer, effect="expiry", removes=True, drops=[file.id for file in chunk])
        with suppress(ConflictError):  # The files that replaced them expire next time.
            commit(layer, batch, [])
            expired += sum(file.rows for file in chunk)
    return expired
