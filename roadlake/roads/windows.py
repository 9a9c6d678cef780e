"""Window counters: the one mechanism by which work follows change."""

from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa

from roadlake.archive.changes import CatalogRebuilt, RecordsChanged
from roadlake.archive.minutes import covered_minutes
from roadlake.base.clock import DAY_MS, MINUTE_MS, Period
from roadlake.base.retry import backoff_s
from roadlake.lake.catalog.database import in_chunks, insert_rows, set_fact
from roadlake.roads.days import tally
from roadlake.roads.followers import ASSETS, forget
from roadlake.roads.schema import days, result_sets, results, unfinished, windows, within
from roadlake.roads.stages import STAGE_INPUTS, Stage

_FIRST_WAIT_S, _LONGEST_WAIT_S = 15, 900
_FAILURES_AWAITED = 3
_UNTRIED = {"problem": None, "retry_at": 0, "retry_wait_ms": 0, "failures": 0, "failed_traces": 0}

_unmatched = windows.c.matched != windows.c.changes
#: Windows that lack results yet. A trace that keeps failing must not hold up a new map for ever.
incomplete = (windows.c.matched == 0) | (
    _unmatched & windows.c.failures.between(1, _FAILURES_AWAITED - 1)
)


def follow_archive(tx: sa.Connection, event: object) -> None:
    if isinstance(event, RecordsChanged):
        for result_set in _sets_on(tx, event.layer):
            (_seal if event.expired else _reopen)(tx, result_set, event)
        if not event.expired:  # What users made of records that were erased must go too.
            forget(tx, ASSETS, {day for day, _ in event.shrunk_cells})
    elif isinstance(event, CatalogRebuilt):
        # PostGIS may show results that this catalog has never heard of, or a later map.
        tx.execute(windows.update().values(loaded=0).where(windows.c.loaded != windows.c.measured))
        tx.execute(result_sets.update().filter_by(active=True), {"activated_at": event.at})
        set_fact(tx, "load_target", "")


def _reopen(tx: sa.Connection, result_set: sa.Row[Any], change: RecordsChanged) -> None:
    """Raise the counter of every window that has these minutes in it or in its margin."""
    _add_windows(tx, result_set, change.minutes)
    _update(tx, result_set, change.minutes, changes=_raised(change.at), **_UNTRIED)
    width = result_set.window_ms
    sealed = sa.select(windows.c.start).filter_by(result_set=result_set.id, sealed=True)
    for chunk in in_chunks(sorted({minute - minute % width for minute in change.minutes})):
        if starts := tx.scalars(sealed.where(windows.c.start.in_(chunk))).all():
            tally(tx, result_set.id, starts, change.at)
            theirs = days.c.start.in_({start - start % DAY_MS for start in starts})
            ours = days.update().filter_by(result_set=result_set.id)
            tx.execute(ours.where(theirs).values(uncounted=True))


def _seal(tx: sa.Connection, result_set: sa.Row[Any], change: RecordsChanged) -> None:
    """Keep the results that these minutes went into as they are: their fixes are expiring."""
    # A set that has yet to match a window gets it from the active one, so there it stays due.
    awaits = _unmatched & sa.literal(not result_set.active)
    changes = sa.case((awaits, windows.c.changes), else_=windows.c.matched)
    _update(tx, result_set, change.minutes, sealed=True, changes=changes, **_UNTRIED)


def redo_windows(tx: sa.Connection, set_id: str, stage: Stage, period: Period, now_ms: int) -> None:
    """Make a stage due again, wherever it can be done again."""
    ours = windows.update().filter_by(result_set=set_id).where(within(windows.c.start, period))
    if stage == "matched":
        tx.execute(ours.filter_by(sealed=False).values(changes=_raised(now_ms), **_UNTRIED))
        return
    done = ours.where(windows.c[stage] == windows.c[STAGE_INPUTS[stage]], windows.c[stage] != 0)
    starts = tx.scalars(step_on(done, stage).returning(windows.c.start)).all()
    tally(tx, set_id, starts, now_ms)


def step_on(some: sa.Update, stage: Stage) -> sa.Update:
    """Raise the counters of the stages before this one, which makes it due."""
    # Speeds that came through a crosswalk have no pieces to be measured from again.
    is_carried = sa.exists().where(
        results.c.result_set == windows.c.result_set,
        results.c.kind == "speeds",
        results.c.start == windows.c.start,
        results.c.totals["carried_over"].as_float() > 0,
    )
    measured = windows.c.measured + (1 if stage == "loaded" else sa.case((is_carried, 1), else_=0))
    return some.values(
        changes=windows.c.changes + 1, matched=windows.c.matched + 1, measured=measured
    )


def put_off(
    tx: sa.Connection, set_id: str, problem: str, now_ms: int, start: int | None = None
) -> None:
    """Let one window wait for its next try, or else all that the set has to match from fixes."""
    which = ~windows.c.sealed if start is None else windows.c.start == start
    ours = [windows.c.result_set == set_id, unfinished, _unmatched, which]
    wait_ms = _longer(tx.scalar(sa.select(sa.func.max(windows.c.retry_wait_ms)).where(*ours)))
    later = {"problem": problem, "retry_at": now_ms + wait_ms, "retry_wait_ms": wait_ms}
    tx.execute(windows.update().where(*ours).values(later))


def reopen_failed(
    tx: sa.Connection, set_id: str, start: int, counter: int, traces: int, now_ms: int
) -> None:
    """Keep a window due whose matches for `counter` are about to be stored with failed traces."""
    ours = {"result_set": set_id, "start": start, "changes": counter, "sealed": False}
    wait_ms = _longer(tx.scalar(sa.select(windows.c.retry_wait_ms).filter_by(**ours)))
    later = {"problem": None, "retry_at": now_ms + wait_ms, "retry_wait_ms": wait_ms}
    failed = {"failures": windows.c.failures + 1, "failed_traces": traces}
    tx.execute(windows.update().filter_by(**ours).values(changes=counter + 1, **later, **failed))


def lacking_only_failed(tx: sa.Connection, set_id: str, counters: dict[int, int]) -> set[int]:
    """Those of these due windows whose stored matches are current, but for failed traces."""
    found = sa.select(windows.c.start, windows.c.matched).filter_by(result_set=set_id)
    found = found.where(windows.c.start.between(min(counters), max(counters)))
    found = found.where(windows.c.failures > 0, windows.c.changes == windows.c.matched + 1)
    return {start for start, matched in tx.execute(found) if counters.get(start) == matched + 1}


def end_waits(tx: sa.Connection) -> None:
    tx.execute(windows.update().where(unfinished, windows.c.retry_at > 0).values(retry_at=0))


def waits(tx: sa.Connection, set_id: str) -> tuple[int, int, list[str]]:
    """How many windows were put off, how many failed traces they hold, and their problems."""
    sums = windows.c.problem, sa.func.count(), sa.func.sum(windows.c.failed_traces)
    waiting = sa.select(*sums).where(windows.c.result_set == set_id, unfinished, _unmatched)
    rows = tx.execute(waiting.where(windows.c.retry_wait_ms > 0).group_by(windows.c.problem)).all()
    problems = sorted(problem for problem, _, _ in rows if problem)
    return sum(row[1] for row in rows), sum(row[2] for row in rows), problems


def _longer(wait_ms: int | None) -> int:
    failures = ((wait_ms or 0) // (1000 * _FIRST_WAIT_S)).bit_length()
    return int(1000 * backoff_s(failures + 1, _FIRST_WAIT_S, _LONGEST_WAIT_S))


def open_history(tx: sa.Connection, set_id: str, now_ms: int) -> None:
    """Make every window that has fixes, or had them before they expired, due for a new set."""
    result_set = tx.execute(result_sets.select().where(result_sets.c.id == set_id)).one()
    _add_windows(tx, result_set, covered_minutes(tx, layer=result_set.layer))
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
