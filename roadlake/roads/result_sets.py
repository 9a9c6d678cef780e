"""Result sets: which exist, and which is active."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from roadlake.base.clock import ALWAYS, DAY_MS, Period
from roadlake.base.shards import WHOLE, Shard
from roadlake.errors import ConflictError, SettingsError
from roadlake.lake.catalog.database import get_fact, set_fact
from roadlake.lake.files import Lake
from roadlake.roads.days import Day, read_days, take_over_days
from roadlake.roads.followers import REPORTS, first_day_of_interest, forget
from roadlake.roads.schema import (
    days,
    result_sets,
    results,
    shard_results,
    unfinished,
    window_changes,
    windows,
)
from roadlake.roads.windows import open_history, redo_windows

#: For this long, undoing a change of the settings brings the earlier results back.
RETIRED_AFTER_MS = 7 * DAY_MS
_SUPERSEDED_FACT = "superseded_sets"


@dataclass(frozen=True)
class Recipe:
    """All that results depend on, apart from the map and the fixes."""

    layer: str
    settings: dict[str, Any]
    window_ms: int
    before_ms: int
    after_ms: int


@dataclass(frozen=True)
class ResultSet(Recipe):
    id: str
    map_id: str
    active: bool
    created_at: int
    #: When it last became active; 0 if it never did.
    activated_at: int
    #: The windows that start before this are its backlog.
    backlog_until: int
    #: Whether its backlog may take over the active set's matches where the maps agree.
    carries: bool

    @property
    def recipe(self) -> Recipe:
        return Recipe(self.layer, self.settings, self.window_ms, self.before_ms, self.after_ms)

    def share_for(self, shard: Shard) -> Shard | None:
        """OSRM's server does the work, so the first shard takes all of its vehicles."""
        if self.settings["engine"] == "builtin":
            return shard
        return None if shard.number else WHOLE


class ResultSets:
    def __init__(self, lake: Lake, recipe: Recipe, lateness_ms: int) -> None:
        self.lake = lake
        self._recipe, self._lateness_ms = recipe, lateness_ms

    def all(self) -> list[ResultSet]:
        """The active one first, then by age. Superseded ones are among them."""
        with self.lake.catalog.read() as tx:
            return _stored(tx)

    def is_superseded(self, result_set: ResultSet) -> bool:
        """It is for earlier settings and nobody reads it, so it is no longer matched."""
        return not result_set.active and not self.is_current(result_set)

    def follows_settings(self) -> bool:
        """Whether `follow_settings` has nothing to do."""
        with self.lake.catalog.read() as tx:
            stored, since = _stored(tx), _superseded_since(tx)
        has_heirs = {self._id_for(each.map_id) for each in stored} <= {each.id for each in stored}
        return has_heirs and since.keys() == {s.id for s in stored if self.is_superseded(s)}

    def follow_settings(self) -> None:
        """Begin a set for today's settings on each map. Only runs call this, never readers."""
        if self.follows_settings():
            return
        with self.lake.catalog.write() as tx:
            stored, before, since = _stored(tx), _superseded_since(tx), {}
            for each in stored:
                self.begin(tx, each.map_id)
                if self.is_superseded(each):
                    since[each.id] = before.get(each.id, self.lake.catalog.now_ms())
                    # So that it can still be rolled back to, and is not taken for a new map.
                    heir = result_sets.update().filter_by(id=self._id_for(each.map_id))
                    heir = heir.where(result_sets.c.activated_at < each.activated_at)
                    tx.execute(heir.filter_by(active=False), {"activated_at": each.activated_at})
            set_fact(tx, _SUPERSEDED_FACT, json.dumps(since))

    def retire(self) -> int:
        """Remove the sets that have been superseded for a week, and return how many."""
        self.follow_settings()
        limit = self.lake.catalog.now_ms() - RETIRED_AFTER_MS
        with self.lake.catalog.write() as tx:
            since = _superseded_since(tx)
            # Where the fixes have expired, the heir has to take its results from this one.
            awaited = sa.select(windows.c.start).where(unfinished, windows.c.sealed)
            awaited = awaited.where(windows.c.matched != windows.c.changes).limit(1)
            old = [
                each.id
                for each in _stored(tx)
                if self.is_superseded(each)
                and since.get(each.id, limit) < limit
                and not tx.execute(awaited.filter_by(result_set=self._id_for(each.map_id))).first()
            ]
            for set_id in old:
                self.remove(tx, set_id)
        return len(old)

    def active(self) -> ResultSet | None:
        with self.lake.catalog.read() as tx:
            return next(iter(_stored(tx)), None)

    def require_active(self) -> ResultSet:
        if (active := self.active()) is None:
            raise SettingsError(
                "The project has no base map. Add one: roadlake map add FILE.osm.pbf"
            )
        return active

    def of_map(self, map_id: str) -> ResultSet:
        """The map's set for today's settings or, until a run has begun that, its latest."""
        return max(
            (each for each in self.all() if each.map_id == map_id),
            key=lambda each: (self.is_current(each), each.active, each.created_at),
        )

    def is_current(self, result_set: ResultSet) -> bool:
        return result_set.recipe == self._recipe

    def begin(self, tx: sa.Connection, map_id: str) -> None:
        """Make all history due for a map. The first set ever is active at once."""
        known = _stored(tx)
        if (set_id := self._id_for(map_id)) in [each.id for each in known]:
            return
        now = self.lake.catalog.now_ms()
        row = {"id": set_id, "map_id": map_id, "created_at": now, "carries": True}
        row |= {"active": not known, "activated_at": 0 if known else now}
        row |= {"backlog_until": self.first_not_due(self._recipe) if known else ALWAYS.start}
        tx.execute(result_sets.insert(), row | vars(self._recipe))
        open_history(tx, set_id, now)

    def redo(self, result_set: ResultSet) -> None:
        """Make every window whose fixes are still there due, with nothing carried over."""
        values: dict[str, Any] = {"carries": False}
        if not result_set.active:
            values["backlog_until"] = self.first_not_due(result_set)
        with self.lake.catalog.write() as tx:
            tx.execute(result_sets.update().filter_by(id=result_set.id), values)
            redo_windows(tx, result_set.id, "matched", ALWAYS, self.lake.catalog.now_ms())

    def activate(self, result_set: ResultSet) -> None:
        """One transaction switches every reader."""
        with self.lake.catalog.write() as tx:
            stored = _stored(tx)
            if result_set.id not in [each.id for each in stored]:
                raise ConflictError("The map was removed meanwhile, or the settings changed.")
            at = max(self.lake.catalog.now_ms(), stored[0].activated_at + 1)
            tx.execute(result_sets.update().values(active=result_sets.c.id == result_set.id))
            chosen = result_sets.update().filter_by(id=result_set.id)
            tx.execute(chosen.values(activated_at=at, backlog_until=ALWAYS.start))
            take_over_days(tx, stored[0].id, result_set.id, at)
            # Loading its newest window again is what switches PostGIS, also after a crash.
            newest = _newest_measured(tx, result_set)
            ours = windows.update().filter_by(result_set=result_set.id, start=newest)
            tx.execute(ours.values(loaded=0))

    def remove(self, tx: sa.Connection, set_id: str) -> None:
        """Its files go, and its rows."""
        self.lake.drop_all(tx, set_id)
        # The last report of these days may be about this set.
        forget(tx, REPORTS, [day.start for day in read_days(tx, set_id, ALWAYS)])
        for table in (windows, window_changes, results, shard_results, days):
            tx.execute(table.delete().filter_by(result_set=set_id))
        tx.execute(result_sets.delete().filter_by(id=set_id))
        since = {other: at for other, at in _superseded_since(tx).items() if other != set_id}
        set_fact(tx, _SUPERSEDED_FACT, json.dumps(since))

    def unsettled(self, result_set: ResultSet) -> list[int]:
        """The windows whose speeds are not fit to be taken over by another set yet."""
        goal = windows.c.matched if result_set.active else windows.c.changes
        found = sa.select(windows.c.start).filter_by(result_set=result_set.id)
        return self.lake.catalog.values(found.where(unfinished, windows.c.measured != goal))

    def can_carry(self, source: ResultSet, target: ResultSet, starts: list[int]) -> bool:
        """Whether the source's matches of these windows reflect all that the target's must."""
        if not target.carries or source.id == target.id or source.recipe != target.recipe:
            return False
        current = sa.select(windows.c.start).filter_by(result_set=source.id, sealed=False)
        current = current.where(windows.c.start.between(min(starts), max(starts)))
        found = set(self.lake.catalog.values(current.where(windows.c.matched == windows.c.changes)))
        return found.issuperset(starts) and max(starts) < target.backlog_until

    def load_into(self, target: str, kept_days: int, is_empty: bool = False) -> None:
        """Name where loads go. If that is new or empty, the newest days are due for it."""
        if self.lake.catalog.fact("load_target") == target and not is_empty:
            return
        since = {each.id: self.oldest_of_newest_days(each, kept_days) for each in self.all()}
        with self.lake.catalog.write() as tx:
            set_fact(tx, "load_target", target)
            for set_id, start in since.items():
                kept = windows.update().filter_by(result_set=set_id).where(windows.c.start >= start)
                tx.execute(kept.values(loaded=0))

    def newest_measured(self, result_set: ResultSet) -> int:
        with self.lake.catalog.read() as tx:
            return _newest_measured(tx, result_set) or 0

    def days(self, result_set: ResultSet, period: Period, newest: int | None = None) -> list[Day]:
        with self.lake.catalog.read() as tx:
            return read_days(tx, result_set.id, period, newest)

    def oldest_of_newest_days(self, result_set: ResultSet, count: int) -> int:
        """The start of the oldest of that many newest days that have been measured."""
        return min((day.start for day in self.days(result_set, ALWAYS, count)), default=ALWAYS.end)

    def first_day(self) -> int | None:
        """The oldest that has results or work, or whose loss a follower has yet to hear of."""
        with self.lake.catalog.read() as tx:
            oldest = [first_day_of_interest(tx, self.lake.catalog.now_ms())]
            for each in _stored(tx):
                due = sa.select(sa.func.min(windows.c.start)).filter_by(result_set=each.id)
                oldest.append(tx.scalar(due.where(unfinished)))
        return min((ms - ms % DAY_MS for ms in oldest if ms is not None), default=None)

    def has_windows_before(self, result_set: ResultSet, time: int) -> bool:
        earlier = windows.select().filter_by(result_set=result_set.id).where(windows.c.start < time)
        with self.lake.catalog.read() as tx:
            return tx.execute(earlier.limit(1)).first() is not None

    def first_not_due(self, recipe: Recipe) -> int:
        wait_ms = recipe.window_ms + recipe.after_ms + self._lateness_ms
        return self.lake.catalog.now_ms() - wait_ms + 1

    @property
    def recipe_id(self) -> str:
        return self._id_for("")

    def _id_for(self, map_id: str) -> str:
        recipe = self._recipe
        # Spelled out, since the id is stored: with another one, all history is matched again.
        values = {
            "layer": recipe.layer,
            "settings": recipe.settings,
            "window_ms": recipe.window_ms,
            "before_ms": recipe.before_ms,
            "after_ms": recipe.after_ms,
        }
        described = json.dumps([map_id, values], sort_keys=True)
        return hashlib.sha256(described.encode()).hexdigest()[:12]


def _stored(tx: sa.Connection) -> list[ResultSet]:
    ordered = result_sets.select().order_by(result_sets.c.active.desc(), result_sets.c.created_at)
    return [ResultSet(**row) for row in tx.execute(ordered).mappings()]


def _superseded_since(tx: sa.Connection) -> dict[str, int]:
    return dict(json.loads(get_fact(tx, _SUPERSEDED_FACT) or "{}"))


def _newest_measured(tx: sa.Connection, result_set: ResultSet) -> int | None:
    measured = sa.select(windows.c.start).filter_by(result_set=result_set.id)
    measured = measured.where(windows.c.measured != 0)
    return tx.scalar(measured.order_by(windows.c.start.desc()).limit(1))
