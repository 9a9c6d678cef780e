"""Whether a project uses stream applications at all."""

import sqlalchemy as sa

from roadlake.apps.schema import applications, entities, jobs, notifications
from roadlake.lake.catalog.database import Catalog


def has_declarations(catalog: Catalog) -> bool:
    """Or what is left of some, and has yet to be ended or sent."""
    tables = entities, applications, jobs, notifications
    with catalog.read() as tx:
        return bool(tx.scalar(sa.select(sa.or_(*(table.select().exists() for table in tables)))))
