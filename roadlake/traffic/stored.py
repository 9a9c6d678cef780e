"""A result set's profile in the catalog, and the days that it lacks. Light enough for sensors."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import sqlalchemy as sa

from roadlake.base.clock import ALWAYS
from roadlake.lake.catalog.schema import files
from roadlake.lake.files import live_files
from roadlake.roads.result_sets import ResultSet, ResultSets
from roadlake.settings.traffic import TrafficSettings
from roadlake.traffic.schema import profile_files

FORMAT_VERSION = 1
#: The kinds of file: the tallies of one day, their sum over all days, and what was fitted to it.
DAY, TALLIES, ROADS = "profile_day", "profile_tallies", "profile_roads"


class DayState(NamedTuple):
    """What a profile saw of a day."""

    windows: int
    counters: int


@dataclass(frozen=True)
class StoredProfile:
    rows: list[sa.Row]

    @property
    def file_ids(self) -> set[str]:
        return {row.id for row in self.rows}

    @property
    def days(self) -> dict[int, DayState]:
        return {
            row.day: DayState(row.windows, row.counters) for row in self.rows if row.kind == DAY
        }

    def file(self, kind: str, day: int | None = None) -> sa.Row:
        return next(row for row in self.rows if (row.kind, row.day) == (kind, day))

    @property
    def id(self) -> str | None:
        """Changes with each training. None if there is no profile that this release can read."""
        readable = (row for row in self.rows if row.recipe.startswith(f"{FORMAT_VERSION} "))
        return next((row.id for row in readable if row.kind == ROADS), None)

    def follows(self, settings: TrafficSettings) -> bool:
        return all(row.recipe == recipe_of(settings) for row in self.rows)


def recipe_of(settings: TrafficSettings) -> str:
    return f"{FORMAT_VERSION} {settings.timezone or 'local'}"


def find_profile(
    tx: sa.Connection, result_set: ResultSet, kinds: Collection[str] = (DAY, TALLIES, ROADS)
) -> StoredProfile:
    found = live_files(result_set.id, *kinds).join(
        profile_files, files.c.id == profile_files.c.file_id
    )
    columns = *files.c["id", "path", "kind", "rows", "checksum"], profile_files
    return StoredProfile(list(tx.execute(found.with_only_columns(*columns))))


def stored_profile(sets: ResultSets, result_set: ResultSet) -> StoredProfile:
    with sets.lake.catalog.read() as tx:
        return find_profile(tx, result_set)


def profile_id(sets: ResultSets, result_set: ResultSet) -> str | None:
    """Reads none of its days."""
    with sets.lake.catalog.read() as tx:
        return find_profile(tx, result_set, [ROADS]).id


def measured_days(sets: ResultSets, result_set: ResultSet, newest: int) -> dict[int, DayState]:
    days = sets.days(result_set, ALWAYS, newest)
    return {day.start: DayState(day.totals["windows"], day.versions["measured"]) for day in days}


def is_stale(sets: ResultSets, result_set: ResultSet, settings: TrafficSettings) -> bool:
    stored = stored_profile(sets, result_set)
    measured = measured_days(sets, result_set, settings.history_days)
    return stored.days != measured or not stored.follows(settings)


def is_outgrown(sets: ResultSets, result_set: ResultSet, settings: TrafficSettings) -> bool:
    """Whether it lacks half of the data, as when a project is new or history was imported."""
    stored = stored_profile(sets, result_set)
    known = stored.days if stored.follows(settings) else {}
    measured = measured_days(sets, result_set, settings.history_days)
    learnt = sum(state.windows for day, state in known.items() if day in measured)
    return sum(state.windows for state in measured.values()) > 2 * learnt
