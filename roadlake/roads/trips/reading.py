"""Read a project's trips and stops."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

import pyarrow as pa

from roadlake.archive.rows import Rows
from roadlake.base.clock import DAY_MS, Period, period_between
from roadlake.roads.base_maps import Maps
from roadlake.roads.result_files import times_of
from roadlake.roads.result_sets import ResultSets
from roadlake.roads.trips.days import TripDays
from roadlake.roads.trips.tables import STOPS, TRIPS


@dataclass(frozen=True)
class Trips:
    days: TripDays
    sets: ResultSets
    maps: Maps

    def read(
        self, start: datetime | None = None, end: datetime | None = None, vehicle: str | None = None
    ) -> Rows:
        """Those that start in this time, whole: by UTC day, vehicle and time."""
        period = period_between(start, end)
        days = self.days.within(Period(period.start - DAY_MS + 1, period.end))

        def tables() -> Iterator[pa.Table]:
            for day in days:
                trips = self.days.read(day, "trips", None if vehicle is None else [vehicle])
                starts = times_of(trips, "start")
                yield trips.filter((period.start <= starts) & (starts < period.end))

        return Rows([TRIPS], lambda: filter(len, tables()))

    def to_share(
        self, start: datetime | None = None, end: datetime | None = None, trim_m: float = 300
    ) -> Rows:
        """The same, each under a random id of its own, and without what is near its ends."""
        from roadlake.roads.trips.sharing import Sharing  # Slow to import.

        return Sharing(self.days, self.sets, self.maps, trim_m).rows(self.read(start, end))


@dataclass(frozen=True)
class Stops:
    days: TripDays

    def read(
        self, start: datetime | None = None, end: datetime | None = None, vehicle: str | None = None
    ) -> Rows:
        """Those that overlap this time, whole: by the UTC day of their start, vehicle and time."""
        period = period_between(start, end)
        return Rows([STOPS], lambda: self.days.overlapping("stops", period, vehicle))
