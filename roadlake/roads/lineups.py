"""A result set, and the lineup of those that serve readers, each for its period."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple

import sqlalchemy as sa

from roadlake.base.clock import ALWAYS, Period
from roadlake.base.shards import WHOLE, Shard
from roadlake.errors import ConflictError
from roadlake.lake.files import Lake
from roadlake.roads.days import take_over_days
from roadlake.roads.recipe import Recipe
from roadlake.roads.schema import (
    maps,
    result_sets,
    windows,
    within,
)
from roadlake.settings.choices import VehicleProfile, of_profile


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


def profiles_with_results(lake: Lake) -> list[VehicleProfile]:
    return lake.catalog.values(sa.select(result_sets.c.profile).distinct())


def served_spans(tx: sa.Connection) -> list[Span]:
    """Of all profiles."""
    serving = result_sets.select().where(result_sets.c.serves_from < result_sets.c.serves_until)
    found = tx.execute(serving.order_by(*result_sets.c["profile", "serves_from"])).mappings()
    return [Span(each := ResultSet(**row), each.served) for row in found]


def stored_sets(tx: sa.Connection, profile: VehicleProfile) -> list[ResultSet]:
    ordered = result_sets.select().order_by(result_sets.c.active.desc(), result_sets.c.created_at)
    return [ResultSet(**row) for row in tx.execute(ordered.filter_by(profile=profile)).mappings()]


def lineup_of(stored: list[ResultSet]) -> list[ResultSet]:
    return sorted((each for each in stored if each.serves), key=lambda each: each.serves_from)


def serve(tx: sa.Connection, lineup: list[ResultSet], at: int) -> None:
    """Put it in the place of its profile's lineup."""
    stored, last = stored_sets(tx, lineup[-1].profile), lineup[-1]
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
        for old, shared in spans_of(lineup_of(stored), period):
            if old.id != each.id:
                take_over_days(tx, old.id, each.id, shared, at, old.layer != each.layer)
        # Loading its newest window again is what switches PostGIS, also after a crash.
        newest = newest_measured_in(tx, each, period)
        tx.execute(windows.update().filter_by(result_set=each.id, start=newest).values(loaded=0))


def newest_measured_in(tx: sa.Connection, result_set: ResultSet, period: Period) -> int | None:
    measured = sa.select(windows.c.start).filter_by(result_set=result_set.id)
    measured = measured.where(windows.c.measured != 0, within(windows.c.start, period))
    return tx.scalar(measured.order_by(windows.c.start.desc()).limit(1))
