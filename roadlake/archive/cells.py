"""Cells: a layer's records of one day and tile, as Dagster and the manifests see them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import sqlalchemy as sa

from roadlake.archive.layer import Layer
from roadlake.archive.schema import cells, index_entries
from roadlake.base.clock import ALWAYS, DAY_MS, Period
from roadlake.lake.catalog.database import set_fact
from roadlake.lake.catalog.schema import files
from roadlake.lake.files import Lake

#: Who follows the cells' changes: Dagster, the manifests or compaction.
CellFollower = Literal["reported", "described", "compacted"]
_SHOWING: tuple[CellFollower, ...] = "reported", "described"


@dataclass(frozen=True)
class Cell:
    day: int
    tile: str
    #: Rises when its records change; `changes` rises when its files do.
    version: int
    changes: int
    files: list[sa.Row]

    @property
    def rows(self) -> int:
        return sum(file.rows for file in self.files)

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)


def changed_cells(
    layer: Layer, follower: CellFollower | None, days: Period
) -> list[tuple[int, str]]:
    """The day and tile of each cell that changed since the follower saw it, newest first.

    With no follower, that is every cell.
    """
    seen = cells.c[follower] if follower else 0
    changed = sa.select(cells.c.day, cells.c.tile).filter_by(layer=layer.name)
    # Sorted and narrowed here, or the database would take the index that has every cell.
    found = layer.lake.catalog.rows(changed.where(cells.c.changes != seen))
    known = [(day, tile) for day, tile in found if days.start <= day < days.end]
    return sorted(known, key=lambda cell: (-cell[0], cell[1]))


def first_day(layer: Layer) -> int | None:
    """The oldest that has records, or whose loss of them has yet to be shown."""
    entries = sa.select(sa.func.min(index_entries.c.window_start)).filter_by(layer=layer.name)
    oldest = layer.lake.catalog.values(entries)
    for follower in _SHOWING:
        oldest += [day for day, _ in changed_cells(layer, follower, ALWAYS)[-1:]]
    return min((ms - ms % DAY_MS for ms in oldest if ms is not None), default=None)


def reports_to(lake: Lake, listener: str) -> bool:
    return lake.catalog.fact("listener") == listener


def report_to(lake: Lake, listener: str, since: int) -> None:
    """Name who is told of changed cells. A new listener is told of all from that day on."""
    if reports_to(lake, listener):
        return
    with lake.catalog.write() as tx:
        set_fact(tx, "listener", listener)
        tx.execute(cells.update().where(cells.c.day >= since).values(reported=0))


def read_cell(layer: Layer, day: int, tile: str) -> Cell:
    """A day and tile that never held a record gives an empty cell with no changes."""
    file_ids = sa.select(index_entries.c.file_id).filter_by(layer=layer.name, cell_tile=tile)
    in_day = index_entries.c.window_start.between(day, day + DAY_MS - 1)
    with layer.lake.catalog.read() as tx:
        cell = tx.execute(cells.select().filter_by(layer=layer.name, day=day, tile=tile)).first()
        found = files.select().where(files.c.id.in_(file_ids.where(in_day)))
        listed = list(tx.execute(found.order_by(files.c.archived_at, files.c.path)))
    return Cell(day, tile, cell.version if cell else 0, cell.changes if cell else 0, listed)


def mark_seen(layer: Layer, follower: CellFollower, seen: Iterable[Cell]) -> None:
    """Stores what was seen even if that is older, so a slow writer's stale work is done again."""
    with layer.lake.catalog.write() as tx:
        for cell in seen:
            update = cells.update().filter_by(layer=layer.name, day=cell.day, tile=cell.tile)
            tx.execute(update.values({follower: cell.changes}))
