"""A profile's result sets: which exist, and which of them serve readers."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, fields
from itertools import pairwise
from typing import Any, NamedTuple

import sqlalchemy as sa

from roadlake.base.clock import ALWAYS, DAY_MS, Period
from roadlake.base.shards import WHOLE, Shard
from roadlake.errors import ConflictError, SettingsError
from roadlake.lake.catalog.database import get_fact, set_fact
from roadlake.lake.files import Lake
from roadlake.roads.days import Day, read_days, take_over_days
from roadlake.roads.followers import REPORTS, first_day_of_interest, forget
from roadlake.roads.recipe import Recipe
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
    within,
)
from roadlake.roads.windows import LOAD_TARGET, open_history, redo_windows
from roadlake.settings.choices import VehicleProfile, of_profile

#: For this long, undoing a change of the settings brings the earlier results back.
RETIRED_AFTER_MS = 7 * DAY_MS
_SUPERSEDED_FACT = "superseded_sets"


@dataclass(frozen=True)
class ResultSet(Recipe):
    id: str
    map_id: str
    #: It serves the newest days.
    active: bool
    created_at: int
    #: When it last became active; 0 if it never did.
    activated_at: int
    #: The windows that start before this are its backlog.
    backlog_until: int
    #: Whether its backlog may take over the active set's matches where the maps agree.
    carries: bool
    #: Its map takes effect then, so it has no earlier windows.
    serves_from: int
    #: Readers get its windows up to then. If it serves none, that is `ALWAYS.start`.
    serves_until: int
    #: Later windows are not matched, since another map has long served them.
    matches_until: int

    @property
    def recipe(self) -> Recipe:
        return Recipe(*(getattr(self, field.name) for field in fields(Recipe)))

    @property
    def graph_name(self) -> str:
        """Segment numbers mean the same wherever this is the same."""
        return of_profile(self.map_id, self.profile)

    @property
    def served(self) -> Period:
        return Period(self.serves_from, self.serves_until)

    @property
    def serves(self) -> bool:
        return not self.served.is_empty

    @property
    def is_live(self) -> bool:
        return self.matches_until == ALWAYS.end

    def share_for(self, shard: Shard) -> Shard | None:
        """OSRM's server does the work, so the first shard takes all of its vehicles."""
        if self.settings["engine"] == "builtin":
            return shard
        return None if shard.number else WHOLE


class Span(NamedTuple):
    result_set: ResultSet
    period: Period


def spans_of(lineup: Sequence[ResultSet], period: Period = ALWAYS) -> list[Span]:
    """Each serves until the next one's map takes effect."""
    ends = [*(each.serves_from for each in lineup[1:]), ALWAYS.end]
    spans = (
        Span(each, Period(each.serves_from, end).overlap(period))
        for each, end in zip(lineup, ends, strict=False)
    )
    return [span for span in spans if not span.period.is_empty]


class ResultSets:
    def __init__(self, lake: Lake, recipe: Recipe, lateness_ms: int) -> None:
        self.lake, self.profile = lake, recipe.profile
        self._recipe, self._lateness_ms = recipe, lateness_ms

    def all(self) -> list[ResultSet]:
        """The active one first, then by age. Superseded ones are among them."""
        with self.lake.catalog.read() as tx:
            return self._stored(tx)

    def serving(self, period: Period = ALWAYS) -> list[Span]:
        """Where readers get this time from, oldest first."""
        return spans_of(_lineup(self.all()), period)

    def serving_at(self, time: int) -> ResultSet:
        spans = self.serving(Period(time, time + 1))
        return spans[0].result_set if spans else self.require_active()

    def history_of(self, result_set: ResultSet) -> list[Span]:
        """Its own time, after that of the sets which serve the days before."""
        earlier = result_set.serves_from != ALWAYS.start
        before = self.serving(Period(end=result_set.serves_from)) if earlier else []
        return [*before, Span(result_set, Period(result_set.serves_from))]

    @property
    def has_layers(self) -> bool:
        return bool(self._recipe.layers)

    def is_superseded(self, result_set: ResultSet) -> bool:
        """It is for earlier settings and nobody reads it, so it is no longer matched."""
        return not result_set.serves and not self.is_current(result_set)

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
            for each, following in pairwise(_lineup(stored)):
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

    def active(self) -> ResultSet | None:
        with self.lake.catalog.read() as tx:
            return next(iter(self._stored(tx)), None)

    def require_active(self) -> ResultSet:
        if active := self.active():
            return active
        if not self.lake.catalog.rows(sa.select(maps.c.id).limit(1)):
            raise SettingsError(
                "The project has no base map. Add one: roadlake map add FILE.osm.pbf"
            )
        remedy = "Run" if self.has_layers else f"Give a layer `profile: {self.profile}`, and run"
        raise SettingsError(
            f"Nothing has been matched with the profile {self.profile}. {remedy} `roadlake run`."
        )

    def of_map(self, map_id: str) -> ResultSet:
        """The map's set for today's settings or, until a run has begun that, its latest."""
        return max(
            (each for each in self.all() if each.map_id == map_id),
            key=lambda each: (self.is_current(each), each.serves, each.created_at),
        )

    def graphs_of_all_profiles(self) -> dict[str, str]:
        """By the id of each set in the project, the name of its graph."""
        found = self.lake.catalog.rows(sa.select(*result_sets.c["id", "map_id", "profile"]))
        return {set_id: of_profile(map_id, profile) for set_id, map_id, profile in found}

    def is_current(self, result_set: ResultSet) -> bool:
        return result_set.recipe == self._recipe

    def begin(self, tx: sa.Connection, map_id: str, is_first: bool) -> None:
        """Make all of a map's history due. A profile's first sets serve where the cars' do."""
        if (set_id := self._recipe.id_on(map_id)) in [each.id for each in self._stored(tx)]:
            return
        now = self.lake.catalog.now_ms()
        row = {"id": set_id, "map_id": map_id, "created_at": now, "carries": True}
        row["serves_from"] = tx.scalar(sa.select(maps.c.serves_from).filter_by(id=map_id))
        state = {"active": True, "activated_at": now, "serves_until": ALWAYS.end}
        if cars := [each for each in _stored(tx, "car") if each.map_id == map_id]:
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

    def lineup_for(self, map_id: str, as_before: bool = False) -> list[ResultSet]:
        """The sets that serve once this map is active, oldest days first.

        The days before it keep their maps, or else get those back that it had `as_before`.
        """
        last = self.of_map(map_id)
        with self.lake.catalog.read() as tx:
            before = dict(tx.execute(sa.select(maps.c.id, maps.c.earlier_maps)).tuples().all())
            cars = _lineup(_stored(tx, "car"))
        earlier = [each.map_id for each in cars if each.serves_from < last.serves_from]
        if as_before and before[map_id] and before.keys() >= set(before[map_id]):
            earlier = before[map_id]
        return [*map(self.of_map, earlier), last]

    def activate(self, *lineup: ResultSet) -> None:
        """One transaction switches every reader. There may be a lineup for each profile."""
        with self.lake.catalog.write() as tx:
            last = tx.scalar(sa.select(sa.func.max(result_sets.c.activated_at))) or 0
            at = max(self.lake.catalog.now_ms(), last + 1)
            for profile in dict.fromkeys(each.profile for each in lineup):
                _activate(tx, [each for each in lineup if each.profile == profile], at)

    def remove(self, tx: sa.Connection, set_id: str) -> None:
        """Its files go, and its rows."""
        self.lake.drop_all(tx, set_id)
        # The last report of these days may be about this set.
        forget(tx, REPORTS, [day.start for day in read_days(tx, set_id, ALWAYS)])
        for table in (windows, window_changes, results, shard_results, days):
            tx.execute(table.delete().filter_by(result_set=set_id))
        tx.execute(result_sets.delete().filter_by(id=set_id))

    def unsettled(self, result_set: ResultSet) -> list[int]:
        """The windows whose speeds are not fit to be taken over by another set yet."""
        is_served = windows.c.start < result_set.serves_until
        goal = sa.case((is_served, windows.c.matched), else_=windows.c.changes)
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
        fact = of_profile(LOAD_TARGET, self.profile)
        if self.lake.catalog.fact(fact) == target and not is_empty:
            return
        since = {each.id: self.oldest_of_newest_days(each, kept_days) for each in self.all()}
        with self.lake.catalog.write() as tx:
            if get_fact(tx, fact) != target:
                tx.execute(trip_days.update().filter_by(profile=self.profile), {"is_loaded": False})
            set_fact(tx, fact, target)
            for set_id, start in since.items():
                kept = windows.update().filter_by(result_set=set_id).where(windows.c.start >= start)
                tx.execute(kept.values(loaded=0))

    def newest_measured(self, result_set: ResultSet) -> int:
        """If it has none yet, that of the days before it."""
        spans = self.history_of(result_set)
        with self.lake.catalog.read() as tx:
            return next(filter(None, (_newest_measured(tx, *s) for s in reversed(spans))), 0)

    def days(self, result_set: ResultSet, period: Period, newest: int | None = None) -> list[Day]:
        """Newest first, and on into those that other sets serve before it."""
        spans = self.history_of(result_set)
        found: list[Day] = []
        with self.lake.catalog.read() as tx:
            for each, its_time in reversed(spans):
                found += read_days(tx, each.id, its_time.overlap(period), newest)
        return found[:newest]

    def oldest_of_newest_days(self, result_set: ResultSet, count: int) -> int:
        """The start of the oldest of that many newest days that have been measured."""
        return min((day.start for day in self.days(result_set, ALWAYS, count)), default=ALWAYS.end)

    def first_day(self) -> int | None:
        """The oldest that has results or work, or whose loss a follower has yet to hear of."""
        oldest, now = [], self.lake.catalog.now_ms()
        with self.lake.catalog.read() as tx:
            for each in self._stored(tx):
                due = sa.select(sa.func.min(windows.c.start)).filter_by(result_set=each.id)
                oldest.append(tx.scalar(due.where(unfinished)))
                if each.serves:
                    oldest.append(first_day_of_interest(tx, each.id, now))
        return min((ms - ms % DAY_MS for ms in oldest if ms is not None), default=None)

    def first_not_due(self, recipe: Recipe) -> int:
        wait_ms = recipe.window_ms + recipe.after_ms + self._lateness_ms
        return self.lake.catalog.now_ms() - wait_ms + 1

    @property
    def recipe_id(self) -> str:
        return self._recipe.id_on("")

    def _stored(self, tx: sa.Connection) -> list[ResultSet]:
        return _stored(tx, self.profile)

    def _superseded_since(self, tx: sa.Connection) -> dict[str, int]:
        return dict(json.loads(get_fact(tx, of_profile(_SUPERSEDED_FACT, self.profile)) or "{}"))


def profiles_with_results(lake: Lake) -> list[VehicleProfile]:
    return lake.catalog.values(sa.select(result_sets.c.profile).distinct())


def served_spans(tx: sa.Connection) -> list[Span]:
    """Of all profiles."""
    serving = result_sets.select().where(result_sets.c.serves_from < result_sets.c.serves_until)
    found = tx.execute(serving.order_by(*result_sets.c["profile", "serves_from"])).mappings()
    return [Span(each := ResultSet(**row), each.served) for row in found]


def _stored(tx: sa.Connection, profile: VehicleProfile) -> list[ResultSet]:
    ordered = result_sets.select().order_by(result_sets.c.active.desc(), result_sets.c.created_at)
    return [ResultSet(**row) for row in tx.execute(ordered.filter_by(profile=profile)).mappings()]


def _lineup(stored: list[ResultSet]) -> list[ResultSet]:
    return sorted((each for each in stored if each.serves), key=lambda each: each.serves_from)


def _activate(tx: sa.Connection, lineup: list[ResultSet], at: int) -> None:
    stored, last = _stored(tx, lineup[-1].profile), lineup[-1]
    if not {each.id for each in lineup} <= {each.id for each in stored}:
        raise ConflictError("The map was removed meanwhile, or the settings changed.")
    earlier = [each.map_id for each in lineup[:-1]]
    tx.execute(maps.update().filter_by(id=last.map_id).values(earlier_maps=earlier))
    ours = result_sets.update().filter_by(profile=last.profile)
    tx.execute(ours.values(active=result_sets.c.id == last.id, serves_until=ALWAYS.start))
    tx.execute(ours.filter_by(id=last.id).values(activated_at=at))
    for each, period in spans_of(lineup):
        served = {"serves_until": period.end, "backlog_until": ALWAYS.start}
        tx.execute(ours.filter_by(id=each.id).values(served))
        for old, shared in spans_of(_lineup(stored), period):
            if old.id != each.id:
                take_over_days(tx, old.id, each.id, shared, at, old.layer != each.layer)
        # Loading its newest window again is what switches PostGIS, also after a crash.
        newest = _newest_measured(tx, each, period)
        tx.execute(windows.update().filter_by(result_set=each.id, start=newest).values(loaded=0))


def _newest_measured(tx: sa.Connection, result_set: ResultSet, period: Period) -> int | None:
    measured = sa.select(windows.c.start).filter_by(result_set=result_set.id)
    measured = measured.where(windows.c.measured != 0, within(windows.c.start, period))
    return tx.scalar(measured.order_by(windows.c.start.desc()).limit(1))
