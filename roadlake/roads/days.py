"""A day's version and totals, in one row. All that is downstream of the pipeline reads this."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import sqlalchemy as sa

from roadlake.base.clock import DAY_MS, Period
from roadlake.roads.followers import SeenDay
from roadlake.roads.schema import days, is_served, result_sets, results, seen, windows, within
from roadlake.roads.stages import STAGES, Stage

TOO_LATE = (
    "archived but not matched: they came after other fixes of their windows had expired, and those "
    "windows keep their results. A longer `ttl` prevents that."
)


@dataclass(frozen=True)
class Day:
    result_set: str
    start: int
    #: Each stage's version: the sum of its windows' counters, which only rise.
    versions: dict[Stage, int]
    #: Rises with each change of its files too.
    changes: int
    #: Of `windows`, the rows of each table by its name, and the amounts of each `Product`.
    totals: Counter[str]
    #: Fixes that came after their window was sealed.
    too_late: int
    is_empty: bool

    def seen(self, version: int) -> SeenDay:
        return self.result_set, self.start, 0 if self.is_empty else version


def read_days(
    tx: sa.Connection, set_id: str, period: Period, newest: int | None = None
) -> list[Day]:
    """Newest first. `newest` takes that many of those that have been measured."""
    found = days.select().filter_by(result_set=set_id).where(within(days.c.start, period))
    if newest:
        found = found.where(days.c.measured != 0).limit(newest)
    return [
        Day(
            set_id,
            row.start,
            {stage: getattr(row, stage) for stage in STAGES},
            row.changes,
            Counter(row.totals),
            row.too_late,
            row.is_empty,
        )
        for row in tx.execute(found.order_by(days.c.start.desc()))
    ]


def changes_by_day(tx: sa.Connection, set_id: str, period: Period) -> dict[int, int]:
    found = sa.select(days.c.start, days.c.changes).filter_by(result_set=set_id)
    found = found.where(within(days.c.start, period)).order_by(days.c.start)
    return dict(map(tuple, tx.execute(found)))


def total_changes(tx: sa.Connection, set_id: str) -> int:
    return int(tx.scalar(sa.select(sa.func.sum(days.c.changes)).filter_by(result_set=set_id)) or 0)


def totals_of(tx: sa.Connection, profile: str, *names: str) -> dict[str, int]:
    """Over all days that are served, with `too_late`."""
    columns = [*(days.c.totals[name].as_float() for name in names), days.c.too_late]
    sums = sa.select(*map(sa.func.sum, columns))
    sums = sums.where(is_served(days), result_sets.c.profile == profile)
    found = [int(total or 0) for total in tx.execute(sums).one()]
    return dict(zip([*names, "too_late"], found, strict=True))


def totals_by_window(
    tx: sa.Connection, set_id: str, period: Period, kind: str | None = None
) -> dict[int, Counter[str]]:
    """A table's number of rows goes by the table's name."""
    found = sa.select(*results.c["start", "kind", "totals"]).filter_by(result_set=set_id)
    # Naming the kinds lets the key's index narrow the period.
    kinds = results.c.kind.in_([kind] if kind else ["pieces", "fixes", "speeds"])
    totals: dict[int, Counter[str]] = {}
    for start, table, sums in tx.execute(found.where(kinds, within(results.c.start, period))):
        named = {table if name == "rows" else name: amount for name, amount in sums.items()}
        totals.setdefault(start, Counter()).update(named)
    return dict(sorted(totals.items()))


def outermost_speeds(tx: sa.Connection, set_id: str, period: Period, is_newest: bool) -> int | None:
    """The start of the newest or the oldest window that has speeds."""
    found = sa.select(results.c.start).filter_by(result_set=set_id, kind="speeds")
    found = found.where(within(results.c.start, period), results.c.totals["rows"].as_float() > 0)
    return tx.scalar(
        found.order_by(results.c.start.desc() if is_newest else results.c.start).limit(1)
    )


def tally(tx: sa.Connection, set_id: str, starts: Iterable[int], now_ms: int) -> None:
    """Bring the days of these windows in step. Every change of results calls it, in its commit."""
    for day in {start - start % DAY_MS for start in starts}:
        period, totals = Period(day, day + DAY_MS), Counter[str]()
        for sums in totals_by_window(tx, set_id, period).values():
            totals.update(sums)
        matched = sa.func.count(sa.func.nullif(windows.c.matched, 0))
        counters = sa.select(matched, *(sa.func.sum(windows.c[stage]) for stage in STAGES))
        counters = counters.filter_by(result_set=set_id).where(within(windows.c.start, period))
        count, *sums_by_stage = tx.execute(counters).one()
        values = {stage: int(n or 0) for stage, n in zip(STAGES, sums_by_stage, strict=True)}
        described = {"totals": totals | Counter(windows=count), "is_empty": not totals}
        ours = {"result_set": set_id, "start": day}
        before = tx.scalar(sa.select(days.c.changes).filter_by(**ours))
        change = days.insert().values(ours) if before is None else days.update().filter_by(**ours)
        tx.execute(change.values(**values, **described, changes=max(now_ms, (before or 0) + 1)))


def take_over_days(
    tx: sa.Connection, old_id: str, new_id: str, period: Period, now_ms: int, has_other_layers: bool
) -> None:
    """A day that was seen, and that only the old set has, is empty from now on."""
    starts = sa.select(days.c.start).where(within(days.c.start, period))
    old, new = (starts.filter_by(result_set=id) for id in (old_id, new_id))
    lacking = old.where(days.c.start.in_(sa.select(seen.c.day))).except_(new)
    tally(tx, new_id, tx.scalars(lacking).all(), now_ms)
    late: sa.ColumnElement[bool]
    late = days.c.start.in_(old.where((days.c.too_late != 0) | days.c.uncounted))
    if has_other_layers:  # Their fixes may lie in windows that were sealed before they counted.
        its_day = windows.c.start.between(days.c.start, days.c.start + DAY_MS - 1)
        sealed = sa.exists().where(windows.c.result_set == new_id, its_day, windows.c.sealed)
        late |= sealed & within(days.c.start, period)
    tx.execute(days.update().filter_by(result_set=new_id).where(late).values(uncounted=True))


def in_runs(starts: Iterable[int], most: int) -> Iterator[list[int]]:
    """Split days, newest first, into unbroken runs of up to `most`."""
    run: list[int] = []
    for day in sorted(starts, reverse=True):
        if run and (len(run) == most or run[-1] - day != DAY_MS):
            yield run
            run = []
        run.append(day)
    if run:
        yield run
