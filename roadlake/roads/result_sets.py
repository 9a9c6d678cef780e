"""The life of a profile's result sets: begun for a map and the settings, served, and retired."""

import json
from itertools import pairwise
from typing import Any

import sqlalchemy as sa

from roadlake.base.clock import ALWAYS, DAY_MS
from roadlake.lake.catalog.database import get_fact, set_fact
from roadlake.roads.days import read_days
from roadlake.roads.followers import REPORTS, forget
from roadlake.roads.lineups import ResultSet, Span, lineup_of, serve, stored_sets
from roadlake.roads.schema import (
    days,
    maps,
    owner_of_trips,
    result_sets,
    results,
    shard_results,
    trip_days,
    unfinished,
    window_changes,
    windows,
)
from roadlake.roads.set_reader import SetReader
from roadlake.roads.windows import open_history, redo_windows
from roadlake.settings.choices import of_profile

__all__ = ["ResultSet", "ResultSets", "Span"]

#: For this long, undoing a change of the settings brings the earlier results back.
RETIRED_AFTER_MS = 7 * DAY_MS
_SUPERSEDED_FACT = "superseded_sets"


class ResultSets(SetReader):
    def follows_settings(self) -> bool:
        """Whether `follow_settings` has nothing to do."""
        with self.lake.catalog.read() as tx:
            stored, since = self._stored(tx), self._superseded_since(tx)
            wanted = set(map(self._recipe.id_on, tx.scalars(sa.select(maps.c.id))))
        if not (stored or self.has_layers):
            return True
        has_heirs = wanted <= {each.id for each in stored}
        return has_heirs and since.keys() == {s.id for s in stored if self.is_superseded(s)}

    def follow_settings(self) -> None:
        """Begin a set for today's settings on each map. Only runs call this, never readers."""
        if self.follows_settings():
            return
        with self.lake.catalog.write() as tx:
            stored, before, since = self._stored(tx), self._superseded_since(tx), {}
            for map_id in tx.scalars(sa.select(maps.c.id).order_by(maps.c.added_at)).all():
                self.begin(tx, map_id, is_first=not stored)
            for each in filter(self.is_superseded, stored):
                since[each.id] = before.get(each.id, self.lake.catalog.now_ms())
                # So that it can still be rolled back to, and is not taken for a new map.
                heir = result_sets.update().filter_by(id=self._recipe.id_on(each.map_id))
                heir = heir.where(result_sets.c.activated_at < each.activated_at)
                tx.execute(heir.filter_by(active=False), {"activated_at": each.activated_at})
            set_fact(tx, of_profile(_SUPERSEDED_FACT, self.profile), json.dumps(since))

    def retire(self) -> int:
        """Remove the sets that have been superseded for a week, and return how many.

        A set whose later days another map has served for as long stops matching those.
        """
        self.follow_settings()
        limit, heir_of = self.lake.catalog.now_ms() - RETIRED_AFTER_MS, self._recipe.id_on
        with self.lake.catalog.write() as tx:
            stored, since = self._stored(tx), self._superseded_since(tx)
            for each, following in pairwise(lineup_of(stored)):
                if each.is_live and max(following.activated_at, each.backlog_until) < limit:
                    on_map = result_sets.update().filter_by(
                        profile=self.profile, map_id=each.map_id
                    )
                    tx.execute(on_map.values(matches_until=each.serves_until))
            # Where the fixes have expired, the heir has to take its results from this one.
            awaited = sa.select(windows.c.start).where(unfinished, windows.c.sealed)
            awaited = awaited.where(windows.c.matched != windows.c.changes).limit(1)
            old = [
                each.id
                for each in stored
                if self.is_superseded(each)
                and since.get(each.id, limit) < limit
                and not tx.execute(awaited.filter_by(result_set=heir_of(each.map_id))).first()
            ]
            if self.profile != "car" and not any(s.layers for s in stored if s.id not in old):
                old = [each.id for each in stored]  # The project has this profile no more.
                self.lake.drop_all(tx, owner_of_trips(self.profile))
                tx.execute(trip_days.delete().filter_by(profile=self.profile))
            for set_id in old:
                self.remove(tx, set_id)
        return len(old)

    def begin(self, tx: sa.Connection, map_id: str, is_first: bool) -> None:
        """Make all of a map's history due. A profile's first sets serve where the cars' do."""
        if (set_id := self._recipe.id_on(map_id)) in [each.id for each in self._stored(tx)]:
            return
        now = self.lake.catalog.now_ms()
        row = {"id": set_id, "map_id": map_id, "created_at": now, "carries": True}
        row["serves_from"] = tx.scalar(sa.select(maps.c.serves_from).filter_by(id=map_id))
        state = {"active": True, "activated_at": now, "serves_until": ALWAYS.end}
        if cars := [each for each in stored_sets(tx, "car") if each.map_id == map_id]:
            like = max(cars, key=lambda each: (each.serves, each.activated_at))
            state = {name: getattr(like, name) for name in state}
            row["matches_until"] = like.matches_until
        if not is_first:
            state = {"active": False, "activated_at": 0, "serves_until": ALWAYS.start}
        serves = state["serves_until"] != ALWAYS.start
        row["backlog_until"] = ALWAYS.start if serves else self.first_not_due(self._recipe)
        tx.execute(result_sets.insert(), row | state | vars(self._recipe))
        open_history(tx, set_id, now)

    def resume(self, result_set: ResultSet, until: int = ALWAYS.end) -> ResultSet:
        """If it has stopped matching before that time, make the later days its backlog."""
        if result_set.matches_until < until:
            values = {"matches_until": ALWAYS.end, "backlog_until": self.first_not_due(result_set)}
            with self.lake.catalog.write() as tx:
                tx.execute(result_sets.update().filter_by(id=result_set.id), values)
                now = self.lake.catalog.now_ms()
                open_history(tx, result_set.id, now, result_set.matches_until)
        return self.of_map(result_set.map_id)

    def redo(self, result_set: ResultSet) -> None:
        """Make every window whose fixes are still there due, with nothing carried over."""
        values: dict[str, Any] = {"carries": False}
        if not result_set.serves:
            values["backlog_until"] = self.first_not_due(result_set)
        with self.lake.catalog.write() as tx:
            tx.execute(result_sets.update().filter_by(id=result_set.id), values)
            redo_windows(tx, result_set.id, "matched", ALWAYS, self.lake.catalog.now_ms())

    def activate(self, *lineup: ResultSet) -> None:
        """One transaction switches every reader. There may be a lineup for each profile."""
        with self.lake.catalog.write() as tx:
            last = tx.scalar(sa.select(sa.func.max(result_sets.c.activated_at))) or 0
            at = max(self.lake.catalog.now_ms(), last + 1)
            for profile in dict.fromkeys(each.profile for each in lineup):
                serve(tx, [each for each in lineup if each.profile == profile], at)

    def remove(self, tx: sa.Connection, set_id: str) -> None:
        """Its files go, and its rows."""
        self.lake.drop_all(tx, set_id)
        # The last report of these days may be about this set.
        forget(tx, REPORTS, [day.start for day in read_days(tx, set_id, ALWAYS)])
        for table in (windows, window_changes, results, shard_results, days):
            tx.execute(table.delete().filter_by(result_set=set_id))
        tx.execute(result_sets.delete().filter_by(id=set_id))

    def _superseded_since(self, tx: sa.Connection) -> dict[str, int]:
        return dict(json.loads(get_fact(tx, of_profile(_SUPERSEDED_FACT, self.profile)) or "{}"))
