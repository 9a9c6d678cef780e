"""Records that leave a cell stay in storage for a while, but no registered version gives them."""

from datetime import date

import sqlalchemy as sa

from roadlake.archive.changes import RecordsChanged
from roadlake.base.clock import day_of, start_of
from roadlake.herd.schema import herd_lineage, herd_versions
from roadlake.lake.catalog.database import get_fact, rows_among, set_fact
from roadlake.roads.followers import forget

#: The name under which the registry follows the days of results.
FOLLOWER = "herd"


def archive_dataset(layer: str) -> str:
    return f"archive/{layer}"


def follow_archive(tx: sa.Connection, event: object) -> None:
    """All versions of a cell that lost records go. What was made from them outlives expiry only."""
    if not isinstance(event, RecordsChanged) or not event.shrunk_cells:
        return
    ids: list[int] = []
    of_layer = sa.select(herd_versions.c.id).filter_by(dataset=archive_dataset(event.layer))
    for day, tile in event.shrunk_cells:
        ids += tx.scalars(of_layer.filter_by(value=day_of(day).isoformat(), tile=tile))
    _mark(tx, ids, "EXPIRED" if event.expired else "INVALID")
    if event.expired:
        return
    set_fact(tx, f"removed_at:{event.layer}", str(event.at))
    while ids := _children(tx, ids):
        days = _mark(tx, ids, "INVALID")
        forget(tx, FOLLOWER, [start_of(date.fromisoformat(day)) for day in days])


def last_removal_ms(tx: sa.Connection, layer: str) -> int:
    return int(get_fact(tx, f"removed_at:{layer}") or 0)


def _mark(tx: sa.Connection, ids: list[int], status: str) -> set[str]:
    """Returns the partition values of those that were still in use."""
    in_use = herd_versions.update().where(herd_versions.c.withdrawn.is_(None))
    marked = in_use.values(withdrawn=status).returning(herd_versions.c.value)
    return {value for (value,) in rows_among(tx, marked, herd_versions.c.id, ids)}


def _children(tx: sa.Connection, ids: list[int]) -> list[int]:
    children = rows_among(tx, sa.select(herd_lineage.c.child), herd_lineage.c.parent, ids)
    return sorted({child for (child,) in children})
