"""Cells: a layer's records of one day and tile, as Dagster and the manifests see them."""

import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import sqlalchemy as sa

from roadlake.archive.layer import Layer
from roadlake.archive.schema import cells, index_entries
from roadlake.base.clock import ALWAYS, DAY_MS, MINUTE_MS, Period, has_passed
from roadlake.lake.catalog.database import get_fact, set_fact
from roadlake.lake.catalog.schema import files
from roadlake.lake.files import Lake

#: Who follows the cells' changes: Dagster, the manifests or compaction.
CellFollower = Literal["reported", "described", "compacted"]
_SHOWING: tuple[CellFollower, ...] = "reported", "described"
_SHOWN_EVERY_MS = 10 * MINUTE_MS

#: A cell's day and tile.
CellKey = tuple[int, str]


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


def touch_cells(
    tx: sa.Connection, layer: str, changed: set[CellKey], renewed: set[CellKey]
) -> None:
    """All of them have other files, and the `renewed` ones other records."""
    new = {"version": 0, "changes": 1, "reported": 0, "described": 0, "compacted": 0}
    raised = cells.update().values(changes=cells.c.changes + 1)
    for day, tile in changed:
        cell = {"layer": layer, "day": day, "tile": tile}
        version = cells.c.version + int((day, tile) in renewed)
        if not tx.execute(raised.filter_by(**cell).values(version=version)).rowcount:
            tx.execute(cells.insert(), cell | new)
    if changed:
        set_fact(tx, _changed_fact(layer), uuid.uuid4().hex)


def changed_cells(
    layer: Layer, follower: CellFollower | None, days: Period, only_new: bool = False
) -> list[CellKey]:
    """The cells that changed since the follower saw them, newest first.

    With no follower, that is every cell. `only_new` takes those that it has never seen.
    """
    seen = cells.c[follower] if follower else sa.literal(0)
    changed = sa.select(cells.c.day, cells.c.tile, seen).filter_by(layer=layer.name)
    # Sorted and narrowed here, or the database would take the index that has every cell.
    found = layer.lake.catalog.rows(changed.where(cells.c.changes != seen))
    known = [(day, tile) for day, tile, saw in found if not (only_new and saw)]
    in_days = (place for place in known if days.start <= place[0] < days.end)
    return sorted(in_days, key=lambda place: (-place[0], place[1]))


def changes_by_day(tx: sa.Connection, layer: str) -> dict[int, int]:
    """For each day that has had a cell, a number that rises whenever its cells' files change."""
    sums = sa.select(cells.c.day, sa.func.sum(cells.c.changes)).filter_by(layer=layer)
    return {day: int(n) for day, n in tx.execute(sums.group_by(cells.c.day).order_by(cells.c.day))}


def last_change(tx: sa.Connection, layer: str) -> str:
    """Another text after each change of any cell, so that nobody need read them all."""
    return get_fact(tx, _changed_fact(layer)) or ""


def _changed_fact(layer: str) -> str:
    return f"cells_changed:{layer}"


def were_shown_lately(layer: Layer) -> bool:
    """Then what a topic adds to its cells can wait."""
    shown_at = int(layer.lake.catalog.fact(_shown_fact(layer.name)) or 0)
    return not has_passed(_SHOWN_EVERY_MS, shown_at, layer.lake.catalog.now_ms())


def note_shown(layer: Layer) -> None:
    with layer.lake.catalog.write() as tx:
        set_fact(tx, _shown_fact(layer.name), str(layer.lake.catalog.now_ms()))


def show_at_once(tx: sa.Connection, layer: str) -> None:
    set_fact(tx, _shown_fact(layer), "0")


def _shown_fact(layer: str) -> str:
    return f"cells_shown_at:{layer}"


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
    file_ids = file_ids.where(index_entries.c.first_row.is_(None))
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
