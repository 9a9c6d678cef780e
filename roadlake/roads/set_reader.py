"""Which result sets a profile has, and which days they have. Nothing here writes."""

import sqlalchemy as sa

from roadlake.base.clock import ALWAYS, DAY_MS, Period
from roadlake.errors import SettingsError
from roadlake.lake.files import Lake
from roadlake.roads.days import Day, read_days
from roadlake.roads.followers import first_day_of_interest
from roadlake.roads.lineups import (
    ResultSet,
    Span,
    lineup_of,
    newest_measured_in,
    spans_of,
    stored_sets,
)
from roadlake.roads.recipe import Recipe
from roadlake.roads.schema import maps, result_sets, unfinished, windows
from roadlake.settings.choices import of_profile


class SetReader:
    def __init__(self, lake: Lake, recipe: Recipe, lateness_ms: int) -> None:
        self.lake, self.profile = lake, recipe.profile
        self._recipe, self._lateness_ms = recipe, lateness_ms

    def all(self) -> list[ResultSet]:
        """The active one first, then by age. Superseded ones are among them."""
        with self.lake.catalog.read() as tx:
            return self._stored(tx)

    def serving(self, period: Period = ALWAYS) -> list[Span]:
        """Where readers get this time from, oldest first."""
        return spans_of(lineup_of(self.all()), period)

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

    def lineup_for(self, map_id: str, as_before: bool = False) -> list[ResultSet]:
        """The sets that serve once this map is active, oldest days first.

        The days before it keep their maps, or else get those back that it had `as_before`.
        """
        last = self.of_map(map_id)
        with self.lake.catalog.read() as tx:
            before = dict(tx.execute(sa.select(maps.c.id, maps.c.earlier_maps)).tuples().all())
            cars = lineup_of(stored_sets(tx, "car"))
        earlier = [each.map_id for each in cars if each.serves_from < last.serves_from]
        if as_before and before[map_id] and before.keys() >= set(before[map_id]):
            earlier = before[map_id]
        return [*map(self.of_map, earlier), last]

    def newest_measured(self, result_set: ResultSet) -> int:
        """If it has none yet, that of the days before it."""
        spans = self.history_of(result_set)
        with self.lake.catalog.read() as tx:
            return next(filter(None, (newest_measured_in(tx, *s) for s in reversed(spans))), 0)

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
        return stored_sets(tx, self.profile)
