"""Window counters: the one mechanism by which work follows change."""

from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa

from roadlake.catalog.database import in_chunks, insert_rows
from roadlake.catalog.schema import coverage, result_sets, windows
from roadlake.clock import MINUTE_MS


def minutes_in(hour: int, mask: int) -> list[int]:
    """The start times of the minutes that a row of `coverage` marks."""
    return [hour + minute * MINUTE_MS for minute in range(60) if mask >> minute & 1]


def reopen(tx: sa.Connection, layer: str, minutes: set[int], now_ms: int) -> None:
    """Raise the counter of every window that has these minutes in it or in its margin."""
    for result_set in _sets_on(tx, layer):
        _add_windows(tx, result_set, minutes)
        _update(tx, result_set, minutes, changes=_raised(now_ms))


def seal(tx: sa.Connection, layer: str, minutes: set[int]) -> None:
    """Keep the results that these minutes went into as they are: their fixes are expiring."""
    for result_set in _sets_on(tx, layer):
        # A set that has yet to match a window gets it from the active one, so there it stays due.
        awaits = (windows.c.matched == 0) & sa.literal(not result_set.active)
        changes = sa.case((awaits, windows.c.changes), else_=windows.c.matched)
        _update(tx, result_set, minutes, sealed=True, changes=changes)


def reopen_all(tx: sa.Connection, set_id: str, now_ms: int) -> None:
    ours = windows.update().filter_by(result_set=set_id, sealed=False)
    tx.execute(ours.values(changes=_raised(now_ms)))


def open_history(tx: sa.Connection, set_id: str, now_ms: int) -> None:
    """Make every window that has fixes, or had them before they expired, due for a new set."""
    result_set = tx.execute(result_sets.select().where(result_sets.c.id == set_id)).one()
    hours = sa.select(coverage.c.hour, coverage.c.minutes).where(
        coverage.c.layer == result_set.layer
    )
    masks: dict[int, int] = {}
    for hour, mask in tx.execute(hours.distinct()):
        masks[hour] = masks.get(hour, 0) | mask
    _add_windows(tx, result_set, (m for hour in masks for m in minutes_in(hour, masks[hour])))
    sealed = _sealed_minutes(tx, result_set.layer)
    _add_windows(tx, result_set, sealed)
    ours = windows.update().filter_by(result_set=set_id)
    tx.execute(ours.values(changes=now_ms))
    for chunk in in_chunks(sorted({minute - minute % result_set.window_ms for minute in sealed})):
        tx.execute(ours.where(windows.c.start.in_(chunk)).values(sealed=True))


def _sealed_minutes(tx: sa.Connection, layer: str) -> list[int]:
    found = sa.select(windows.c.start, result_sets.c.window_ms).where(
        windows.c.result_set == result_sets.c.id,
        windows.c.sealed,
        result_sets.c.active,
        result_sets.c.layer == layer,
    )
    return [m for start, width in tx.execute(found) for m in range(start, start + width, MINUTE_MS)]


def _raised(now_ms: int) -> sa.ColumnElement[int]:
    # Following the clock keeps counters rising after a restore from an older snapshot, so
    # PostGIS does not take new results for stale ones.
    now = sa.literal(now_ms, sa.BigInteger)
    return sa.case((windows.c.changes < now, now), else_=windows.c.changes + 1)


def _sets_on(tx: sa.Connection, layer: str) -> list[sa.Row[Any]]:
    return list(tx.execute(result_sets.select().where(result_sets.c.layer == layer)))


def _add_windows(tx: sa.Connection, result_set: sa.Row[Any], minutes: Iterable[int]) -> None:
    starts = sorted({minute - minute % result_set.window_ms for minute in minutes})
    known = sa.select(windows.c.start).where(windows.c.result_set == result_set.id)
    blank = {"changes": 0, "matched": 0, "measured": 0, "loaded": 0, "sealed": False}
    for chunk in in_chunks(starts):
        new = set(chunk) - set(tx.scalars(known.where(windows.c.start.in_(chunk))))
        insert_rows(tx, windows, [{"result_set": result_set.id, "start": s} | blank for s in new])


def _update(tx: sa.Connection, result_set: sa.Row[Any], minutes: set[int], **values: Any) -> None:
    width = result_set.window_ms
    touched = {
        start
        for minute in minutes
        for start in range(
            (minute - result_set.after_ms) // width * width,
            minute + MINUTE_MS + result_set.before_ms,
            width,
        )
    }
    open_windows = windows.update().where(windows.c.result_set == result_set.id, ~windows.c.sealed)
    for chunk in in_chunks(sorted(touched)):
        tx.execute(open_windows.where(windows.c.start.in_(chunk)).values(**values))
