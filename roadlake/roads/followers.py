"""The one way to follow the results: keep the version of each day that you last saw."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import sqlalchemy as sa

from roadlake.base.clock import DAY_MS
from roadlake.lake.catalog.database import Catalog, in_chunks
from roadlake.roads.schema import days, result_sets, seen

#: Starts the names of followers that show figures, also those of a set that is not active.
REPORTS = "report"
# A follower that has been away for this long no longer keeps an emptied day on show.
_AWAITED_MS = 7 * DAY_MS
_active = sa.select(result_sets.c.id).where(result_sets.c.active).scalar_subquery()

#: A result set, a day's start, and the number that the follower goes by.
SeenDay = tuple[str, int, int]


@dataclass(frozen=True)
class Follower:
    catalog: Catalog
    name: str
    #: `changes` is for those who hand out files, and so must hear of compaction too.
    goes_by: Literal["matched", "changes"] = "matched"

    def behind(self, pause_ms: int = 0) -> list[int]:
        """The active set's days that differ from what it saw, but for those seen lately."""
        same = (seen.c.result_set == days.c.result_set) & (seen.c.version == days.c[self.goes_by])
        if pause_ms:
            same |= seen.c.at > self.catalog.now_ms() - pause_ms
        has_seen = sa.exists().where(seen.c.follower == self.name, seen.c.day == days.c.start, same)
        found = sa.select(days.c.start).where(days.c.result_set == _active, ~has_seen)
        return self.catalog.values(found.order_by(days.c.start.desc()))

    def mark(self, tx: sa.Connection, seen_days: Iterable[SeenDay]) -> None:
        """Also when that is older than its last one, so that a slow run's work is done again."""
        for set_id, day, version in seen_days:
            ours = {"follower": self.name, "day": day}
            tx.execute(seen.delete().filter_by(**ours))
            saw = {"result_set": set_id, "version": version, "at": self.catalog.now_ms()}
            tx.execute(seen.insert(), ours | saw | {"goes_by": self.goes_by})


def forget(tx: sa.Connection, name_start: str, starts: list[int]) -> None:
    """Make followers look at these days again, at once."""
    theirs = seen.update().where(seen.c.follower.startswith(name_start, autoescape=True))
    for chunk in in_chunks(starts):
        tx.execute(theirs.where(seen.c.day.in_(chunk)).values(version=-1, at=0))


def first_day_of_interest(tx: sa.Connection, now_ms: int) -> int | None:
    """The oldest that has results, or has lost them without every follower having heard."""
    current = sa.case((seen.c.goes_by == "changes", days.c.changes), else_=days.c.matched)
    unheard = sa.exists().where(
        seen.c.day == days.c.start,
        (seen.c.version != current) | (seen.c.result_set != days.c.result_set),
    )
    wanted = ~days.c.is_empty | ((days.c.changes > now_ms - _AWAITED_MS) & unheard)
    found = sa.select(days.c.start).where(days.c.result_set == _active, wanted)
    return tx.scalar(found.order_by(days.c.start).limit(1))
