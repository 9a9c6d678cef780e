"""What has been published, for those who ask and for a rebuilt catalog."""

from typing import Any

import sqlalchemy as sa

from roadlake.archive.changes import CatalogRebuilt
from roadlake.lake.files import Lake
from roadlake.tables.schema import published


def follow_archive(tx: sa.Connection, event: object) -> None:
    if isinstance(event, CatalogRebuilt):
        # Storage may have later versions, of files that this catalog has never heard of.
        tx.execute(published.update().values(mark="", version=0, document=None))


def published_tables(lake: Lake) -> dict[str, sa.Row[Any]]:
    """By name, with `version`, and either a `document` or perhaps a `problem`."""
    found = sa.select(*published.c["name", "version", "document", "problem"])
    return {row.name: row for row in lake.catalog.rows(found.order_by(published.c.name))}
