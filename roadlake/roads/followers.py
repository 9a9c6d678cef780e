"""The one way to follow the results: keep the version of each day that you last saw."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import sqlalchemy as sa

from roadlake.base.clock import DAY_MS, Period
from roadlake.lake.catalog.database import Catalog, in_chunks
from roadlake.roads.schema import days, is_served, result_sets, seen, windows, within
from roadlake.roads.stages import Stage
from roadlake.settings.choices import VehicleProfile

#: How names begin: of followers that show figures, also of a set that is not active, and of
#: users' assets, which may read any layer.
REPORTS, ASSETS = "report", "asset"
_FORGOTTEN, _BEGUN = -1, -2
# A follower that has been away for this long no longer keeps an emptied day on show.
_AWAITED_MS = 7 * DAY_MS

#: A result set, a day's start, and its version. That of an empty day is 0, like one never seen.
SeenDay = tuple[str, int, int]


@dataclass(frozen=True)
class Follower:
    catalog: Catalog
    name: str
    #: `changes` is for those who hand out files, and so must hear of compaction too.
    goes_by: Literal["matched", "changes"] = "matched"
    profile: VehicleProfile = "car"

    def behind(self, pause_ms: int = 0) -> list[int]:
        """The served days that differ from what it saw, but for those seen lately."""
        ours = (seen.c.day == days.c.start) & (seen.c.follower == self.key)
        other = (seen.c.result_set != days.c.result_set) | (seen.c.version != days.c[self.goes_by])
        differs = other | days.c.is_empty
        if pause_ms:
            now = self.catalog.now_ms()
            differs &= ~seen.c.at.between(now - pause_ms + 1, now)
        is_new = seen.c.day.is_(None) & ~days.c.is_empty
        found = sa.select(days.c.start).join(result_sets, is_served(days)).outerjoin(seen, ours)
        found = found.where(result_sets.c.profile == self.profile)
        found = found.where(is_new | (seen.c.day.is_not(None) & differs))
        return self.catalog.values(found.order_by(days.c.start.desc()))

    def mark(self, tx: sa.Connection, seen_days: Iterable[SeenDay]) -> None:
        """Also when that is older than its last one, so that a slow run's work is done again."""
        for set_id, day, version in seen_days:
            ours = {"follower": self.key, "day": day}
            tx.execute(seen.delete().filter_by(**ours))
            if version:
                saw = {"result_set": set_id, "version": version, "at": self.catalog.now_ms()}
                tx.execute(seen.insert(), ours | saw)

    def begin(self, tx: sa.Connection, seen_days: list[SeenDay]) -> None:
        """For work that can be left half done: until `finish`, it is behind on these days."""
        self.mark(tx, [(set_id, day, _BEGUN) for set_id, day, _ in seen_days])

    def finish(self, tx: sa.Connection, seen_days: list[SeenDay]) -> None:
        """A day that it was told to forget meanwhile stays behind."""
        begun = sa.select(seen.c.day).filter_by(follower=self.key, version=_BEGUN)
        starts = set(tx.scalars(begun.where(seen.c.day.in_([day for _, day, _ in seen_days]))))
        self.mark(tx, [each for each in seen_days if each[1] in starts])

    @property
    def key(self) -> str:
        return self.name if self.profile == "car" else f"{self.name} of {self.profile}"


def window_counters(tx: sa.Connection, set_id: str, stage: Stage, period: Period) -> dict[int, int]:
    """For a follower that does only the changed windows of a day."""
    found = sa.select(windows.c.start, windows.c[stage]).filter_by(result_set=set_id)
    found = found.where(within(windows.c.start, period), windows.c[stage] != 0)
    return dict(map(tuple, tx.execute(found)))


def forget(tx: sa.Connection, name_start: str, starts: Iterable[int]) -> None:
    """Make followers look at these days again, at once."""
    theirs = seen.update().where(seen.c.follower.startswith(name_start, autoescape=True))
    for chunk in in_chunks(sorted(starts)):
        tx.execute(theirs.where(seen.c.day.in_(chunk)).values(version=_FORGOTTEN, at=0))


def first_day_of_interest(tx: sa.Connection, set_id: str, now_ms: int) -> int | None:
    """The oldest that has results, or has lost them without every follower having heard."""
    unheard = (days.c.changes > now_ms - _AWAITED_MS) & sa.exists().where(
        seen.c.day == days.c.start
    )
    found = sa.select(days.c.start).where(days.c.result_set == set_id, ~days.c.is_empty | unheard)
    return tx.scalar(found.order_by(days.c.start).limit(1))
