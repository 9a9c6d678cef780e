"""Result sets: which exist, which is active, and which of their windows are due."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import sqlalchemy as sa

from roadlake.base.clock import DAY_MS, Period
from roadlake.base.shards import WHOLE, Shard
from roadlake.errors import ConflictError, SettingsError
from roadlake.lake.catalog.database import get_fact, set_fact
from roadlake.lake.catalog.schema import files, metadata
from roadlake.lake.files import Lake, is_live
from roadlake.roads.schema import result_sets, unfinished, windows
from roadlake.roads.shard_results import lacks
from roadlake.roads.windows import incomplete, is_ready, open_history, reopen_all

Stage = Literal["matched", "measured", "loaded"]
#: The counter that each stage reads.
STAGE_INPUTS: dict[Stage, str] = {
    "matched": "changes",
    "measured": "matched",
    "loaded": "measured",
}
#: A backlog is the history that a set which is not yet active has to catch up on.
Scope = Literal["all", "live", "backlog"]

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
    #: The windows that count as due. Live runs leave backlogs to runs of their own.
    scope: Scope = "all"
    #: The vehicles that are matched.
    shard: Shard = WHOLE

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
        row |= {"backlog_until": self._first_not_due(self._recipe) if known else Period().start}
        tx.execute(result_sets.insert(), row | vars(self._recipe))
        open_history(tx, set_id, now)

    def redo(self, result_set: ResultSet) -> None:
        """Make every window whose fixes are still there due, with nothing carried over."""
        values: dict[str, Any] = {"carries": False}
        if not result_set.active:
            values["backlog_until"] = self._first_not_due(result_set)
        with self.lake.catalog.write() as tx:
            tx.execute(result_sets.update().filter_by(id=result_set.id), values)
            reopen_all(tx, result_set.id, self.lake.catalog.now_ms())

    def activate(self, result_set: ResultSet) -> None:
        """One transaction switches every reader."""
        with self.lake.catalog.write() as tx:
            stored = _stored(tx)
            if result_set.id not in [each.id for each in stored]:
                raise ConflictError("The map was removed meanwhile, or the settings changed.")
            at = max(self.lake.catalog.now_ms(), stored[0].activated_at + 1)
            tx.execute(result_sets.update().values(active=result_sets.c.id == result_set.id))
            chosen = result_sets.update().filter_by(id=result_set.id)
            tx.execute(chosen.values(activated_at=at, backlog_until=Period().start))
            # Loading its newest window again is what switches PostGIS, also after a crash.
            newest = _newest_measured(tx, result_set, Period().end)
            ours = windows.update().filter_by(result_set=result_set.id, start=newest)
            tx.execute(ours.values(loaded=0))

    def remove(self, tx: sa.Connection, set_id: str) -> None:
        """Its files go, and its rows in every table that has a `result_set`."""
        owned = sa.select(files.c.id).where(files.c.owner == set_id, is_live)
        self.lake.drop(tx, tx.scalars(owned).all())
        for table in metadata.sorted_tables:
            if "result_set" in table.c:
                tx.execute(table.delete().filter_by(result_set=set_id))
        tx.execute(result_sets.delete().filter_by(id=set_id))
        since = {other: at for other, at in _superseded_since(tx).items() if other != set_id}
        set_fact(tx, _SUPERSEDED_FACT, json.dumps(since))

    def unsettled(self, result_set: ResultSet) -> list[int]:
        """The windows whose speeds are not fit to be taken over by another set yet."""
        goal = windows.c.matched if result_set.active else windows.c.changes
        found = sa.select(windows.c.start).filter_by(result_set=result_set.id)
        with self.lake.catalog.read() as tx:
            return list(tx.scalars(found.where(unfinished, windows.c.measured != goal)))

    def can_carry(self, source: ResultSet, target: ResultSet, starts: list[int]) -> bool:
        """Whether the source's matches of these windows reflect all that the target's must."""
        if not target.carries or source.id == target.id or source.recipe != target.recipe:
            return False
        current = sa.select(windows.c.start).filter_by(result_set=source.id, sealed=False)
        current = current.where(windows.c.start.between(min(starts), max(starts)))
        with self.lake.catalog.read() as tx:
            found = set(tx.scalars(current.where(windows.c.matched == windows.c.changes)))
        return found.issuperset(starts) and max(starts) < target.backlog_until

    def load_into(self, target: str, days: int, is_empty: bool = False) -> None:
        """Name where loads go. If that is new or empty, the newest days are due for it."""
        with self.lake.catalog.read() as tx:
            if get_fact(tx, "load_target") == target and not is_empty:
                return
        since = {each.id: self.oldest_of_newest_days(each, days) for each in self.all()}
        with self.lake.catalog.write() as tx:
            set_fact(tx, "load_target", target)
            for set_id, start in since.items():
                kept = windows.update().filter_by(result_set=set_id).where(windows.c.start >= start)
                tx.execute(kept.values(loaded=0))

    def newest_measured(self, result_set: ResultSet) -> int:
        with self.lake.catalog.read() as tx:
            return _newest_measured(tx, result_set, Period().end) or 0

    def oldest_of_newest_days(self, result_set: ResultSet, days: int) -> int:
        """The start of the oldest of the newest `days` days that have data."""
        oldest = Period().end
        with self.lake.catalog.read() as tx:
            for _ in range(days):
                if (start := _newest_measured(tx, result_set, oldest)) is None:
                    break
                oldest = start - start % DAY_MS
        return oldest

    def due_windows(
        self, result_set: ResultSet, stage: Stage, period: Period, sealed: bool | None = None
    ) -> dict[int, int]:
        """Window starts, newest first, with the counter that the stage is to store for each."""
        counter = windows.c[STAGE_INPUTS[stage]]
        due = self._due(result_set, period, self.scope).where(windows.c[stage] != counter)
        if stage == "matched":
            due = due.where(self._to_match(result_set, self.shard))
        if sealed is not None:
            due = due.where(windows.c.sealed == sealed)
        with self.lake.catalog.read() as tx:
            rows = tx.execute(due.add_columns(counter).order_by(windows.c.start.desc()))
            return dict(rows.tuples().all())

    def due_days(
        self, scope: Scope = "all", only: ResultSet | None = None, ready: bool = False
    ) -> dict[int, int]:
        """Day starts, newest first, with the number of windows that some stage has yet to do.

        `ready` leaves out those that wait for their next try.
        """
        wanted = is_ready(self.lake.catalog.now_ms()) if ready else sa.true()
        return self._days(scope, lambda _: wanted, only)

    def days_to_match(self, scope: Scope, shard: Shard) -> dict[int, int]:
        return self._days(scope, lambda each: self._to_match(each, shard))

    def days_to_finish(self, scope: Scope) -> dict[int, int]:
        """Those with matches that are yet to be measured or loaded."""
        return self._days(scope, lambda _: windows.c.loaded != windows.c.matched)

    def _to_match(self, result_set: ResultSet, shard: Shard) -> sa.ColumnElement[bool]:
        if (share := result_set.share_for(shard)) is None or self.is_superseded(result_set):
            return sa.false()
        due = windows.c.matched != windows.c.changes if share == WHOLE else lacks(share)
        return due & (windows.c.retry_at <= self.lake.catalog.now_ms())

    def _days(
        self,
        scope: Scope,
        wanted: Callable[[ResultSet], sa.ColumnElement[bool]],
        only: ResultSet | None = None,
    ) -> dict[int, int]:
        days: dict[int, int] = {}
        for result_set in [only] if only else self.all():
            due = self._due(result_set, Period(), scope).where(wanted(result_set)).subquery()
            day = (due.c.start - (due.c.start % DAY_MS + DAY_MS) % DAY_MS).label("day")
            with self.lake.catalog.read() as tx:
                for start, count in tx.execute(sa.select(day, sa.func.count()).group_by("day")):
                    days[start] = days.get(start, 0) + count
        return dict(sorted(days.items(), reverse=True))

    def missing(self, result_set: ResultSet) -> int:
        """How many windows of its backlog have never been matched, or await a retry."""
        never = self._due(result_set, Period(), "backlog").where(incomplete)
        with self.lake.catalog.read() as tx:
            return tx.execute(sa.select(sa.func.count()).select_from(never.subquery())).scalar_one()

    def _due(self, result_set: ResultSet, period: Period, scope: Scope) -> sa.Select:
        start, end = period.start, min(period.end, self._first_not_due(result_set))
        if scope == "live":
            start = max(start, result_set.backlog_until)
        elif scope == "backlog":
            end = min(end, result_set.backlog_until)
        ours = sa.select(windows.c.start).filter_by(result_set=result_set.id)
        if self.is_superseded(result_set):  # An erasure still has to reach its speeds and PostGIS.
            ours = ours.where(windows.c.loaded != windows.c.matched)
        return ours.where(unfinished, windows.c.start >= start, windows.c.start < end)

    def _first_not_due(self, recipe: Recipe) -> int:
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


def _newest_measured(tx: sa.Connection, result_set: ResultSet, before: int) -> int | None:
    measured = sa.select(windows.c.start).filter_by(result_set=result_set.id)
    measured = measured.where(windows.c.start < before, windows.c.measured != 0)
    return tx.scalar(measured.order_by(windows.c.start.desc()).limit(1))
