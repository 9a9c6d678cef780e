"""The matches that wait, unseen by readers, until all shards of their window are done."""

from typing import Any

import sqlalchemy as sa

from roadlake.base.shards import Shard, shards_of
from roadlake.lake.files import Lake
from roadlake.roads.schema import shard_results, windows

_of_window = (shard_results.c.result_set == windows.c.result_set) & (
    shard_results.c.start == windows.c.start
)
#: The rows of windows that were matched as a whole meanwhile, or sealed.
overtaken = sa.exists().where(
    _of_window, (windows.c.matched >= shard_results.c.counter) | windows.c.sealed
)


def lacks(shard: Shard) -> sa.ColumnElement[bool]:
    """True for the windows that the shard has yet to match."""
    current = shard_results.c.shard == str(shard), shard_results.c.counter == windows.c.changes
    return (windows.c.matched != windows.c.changes) & ~sa.exists().where(_of_window, *current)


def hand_in(
    tx: sa.Connection,
    lake: Lake,
    set_id: str,
    start: int,
    shard: Shard,
    counter: int,
    rows: list[dict[str, Any]],
) -> list[sa.Row[Any]]:
    """Keep a shard's rows, unless it has newer ones. Returns all shards' once they are there."""
    window = (shard_results.c.result_set == set_id) & (shard_results.c.start == start)
    ours = window & (shard_results.c.shard == str(shard))
    if (tx.scalar(sa.select(shard_results.c.counter).where(ours)) or 0) >= counter:
        lake.drop(tx, [row["file_id"] for row in rows])
        return []
    discard(tx, lake, ours)
    place = {"result_set": set_id, "start": start, "shard": str(shard), "counter": counter}
    numbered = [place | row | {"number": number} for number, row in enumerate(rows or [{}])]
    tx.execute(shard_results.insert(), numbered)
    discard(tx, lake, window & overtaken)
    whole = window & shard_results.c.shard.in_(list(map(str, shards_of(shard.total))))
    found = list(tx.execute(shard_results.select().where(whole)))
    if len({row.shard for row in found}) < shard.total:
        return []
    tx.execute(shard_results.delete().where(whole))
    return found


def discard(tx: sa.Connection, lake: Lake, condition: sa.ColumnElement[bool]) -> None:
    """Their shards match these windows again, if they are still due."""
    gone = shard_results.delete().where(condition).returning(shard_results.c.file_id)
    lake.drop(tx, [file_id for file_id in tx.scalars(gone) if file_id])
