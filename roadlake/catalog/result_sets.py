"""Result sets: which exist, which is active, and which of their windows are due."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any, Literal

import sqlalchemy as sa

from roadlake.catalog.database import get_fact, set_fact
from roadlake.catalog.lake import Lake
from roadlake.catalog.schema import result_sets, results, unfinished, windows
from roadlake.catalog.windows import open_history
from roadlake.clock import DAY_MS, Period
from roadlake.errors import SettingsError

Stage = Literal["matched", "measured", "loaded"]
#: The counter that each stage reads.
STAGE_INPUTS: dict[Stage, str] = {
    "matched": "changes",
    "measured": "matched",
    "loaded": "measured",
}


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


class ResultSets:
    def __init__(self, lake: Lake, recipe: Recipe, lateness_ms: int) -> None:
        self.lake = lake
        self._recipe, self._lateness_ms = recipe, lateness_ms

    def all(self) -> list[ResultSet]:
        """The active one first. When the recipe has changed, its set is begun here."""
        with self.lake.catalog.read() as tx:
            stored = _stored(tx)
        if stored and not self._is_as_wanted(stored):
            with self.lake.catalog.write() as tx:
                stored = _stored(tx)
                self.begin(tx, stored[0].map_id)
                for other in stored[1:]:
                    if other.id != self._id_for(other.map_id):
                        self._remove(tx, other)
                stored = _stored(tx)
        return stored

    def active(self) -> ResultSet | None:
        with self.lake.catalog.read() as tx:
            return next(iter(_stored(tx)), None)

    def require_active(self) -> ResultSet:
        if (active := self.active()) is None:
            raise SettingsError(
                "The project has no base map. Add one: roadlake map add FILE.osm.pbf"
            )
        return active

    def begin(self, tx: sa.Connection, map_id: str) -> None:
        """Make all history due for a map. The first set ever is active at once."""
        known = [result_set.id for result_set in _stored(tx)]
        if (set_id := self._id_for(map_id)) in known:
            return
        now = self.lake.catalog.now_ms()
        row = {"id": set_id, "map_id": map_id, "active": not known, "created_at": now}
        tx.execute(result_sets.insert(), row | vars(self._recipe))
        open_history(tx, set_id, now)

    def take_over_when_ready(self) -> bool:
        """A set for new settings replaces the active one, in one step, once it has caught up."""
        if len(self.all()) < 2:
            return False
        with self.lake.catalog.write() as tx:
            active, *others = _stored(tx)
            for successor in others:
                never_loaded = self._due(successor, Period()).where(windows.c.loaded == 0)
                if successor.map_id == active.map_id and not tx.execute(never_loaded).first():
                    self._remove(tx, active)
                    _activate(tx, successor)
                    return True
        return False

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

    def due_windows(self, result_set: ResultSet, stage: Stage, period: Period) -> dict[int, int]:
        """Window starts, newest first, with the counter that the stage is to store for each."""
        counter = windows.c[STAGE_INPUTS[stage]]
        due = self._due(result_set, period).where(windows.c[stage] != counter)
        with self.lake.catalog.read() as tx:
            rows = tx.execute(due.add_columns(counter).order_by(windows.c.start.desc()))
            return dict(rows.tuples().all())

    def due_days(self) -> dict[int, int]:
        """Day starts, newest first, with the number of windows that some stage has yet to do."""
        days: dict[int, int] = {}
        for result_set in self.all():
            due = self._due(result_set, Period()).subquery()
            day = (due.c.start - (due.c.start % DAY_MS + DAY_MS) % DAY_MS).label("day")
            with self.lake.catalog.read() as tx:
                for start, count in tx.execute(sa.select(day, sa.func.count()).group_by("day")):
                    days[start] = days.get(start, 0) + count
        return dict(sorted(days.items(), reverse=True))

    def _due(self, result_set: ResultSet, period: Period) -> sa.Select:
        wait_ms = result_set.window_ms + result_set.after_ms + self._lateness_ms
        end = min(period.end, self.lake.catalog.now_ms() - wait_ms + 1)
        return sa.select(windows.c.start).where(
            windows.c.result_set == result_set.id,
            unfinished,
            windows.c.start >= period.start,
            windows.c.start < end,
        )

    def _id_for(self, map_id: str) -> str:
        described = json.dumps([map_id, vars(self._recipe)], sort_keys=True)
        return hashlib.sha256(described.encode()).hexdigest()[:12]

    def _is_as_wanted(self, stored: list[ResultSet]) -> bool:
        wanted = {self._id_for(result_set.map_id) for result_set in stored}
        return wanted | {stored[0].id} == {result_set.id for result_set in stored}

    def _remove(self, tx: sa.Connection, result_set: ResultSet) -> None:
        ours = results.c.result_set == result_set.id
        self.lake.drop(tx, tx.scalars(sa.select(results.c.file_id).where(ours).distinct()).all())
        tx.execute(results.delete().where(ours))
        tx.execute(windows.delete().where(windows.c.result_set == result_set.id))
        tx.execute(result_sets.delete().where(result_sets.c.id == result_set.id))


def _stored(tx: sa.Connection) -> list[ResultSet]:
    ordered = result_sets.select().order_by(result_sets.c.active.desc(), result_sets.c.created_at)
    return [ResultSet(**row) for row in tx.execute(ordered).mappings()]


def _activate(tx: sa.Connection, result_set: ResultSet) -> None:
    tx.execute(result_sets.update().values(active=result_sets.c.id == result_set.id))
    # Loading its newest window again is what switches PostGIS, also after a crash.
    newest = _newest_measured(tx, result_set, Period().end)
    tx.execute(windows.update().filter_by(result_set=result_set.id, start=newest).values(loaded=0))


def _newest_measured(tx: sa.Connection, result_set: ResultSet, before: int) -> int | None:
    measured = sa.select(windows.c.start).filter_by(result_set=result_set.id)
    measured = measured.where(windows.c.start < before, windows.c.measured != 0)
    return tx.scalar(measured.order_by(windows.c.start.desc()).limit(1))
