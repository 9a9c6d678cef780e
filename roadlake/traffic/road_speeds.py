"""Read a project's road speeds: measured, typical, or at a given time."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from roadlake.archive.rows import Rows
from roadlake.base.clock import period_between
from roadlake.errors import InputError
from roadlake.roads.base_maps import Maps
from roadlake.roads.labels import labelled, with_labels
from roadlake.roads.result_sets import ResultSet, ResultSets, Span
from roadlake.roads.results import Results
from roadlake.roads.speeds import DESCRIBED, describe_speeds
from roadlake.settings.choices import PeriodLength
from roadlake.settings.traffic import TrafficSettings
from roadlake.traffic.forecast import TRAFFIC
from roadlake.traffic.model import PROFILES, TrafficModel
from roadlake.traffic.periods import BY_PERIOD, LocalPeriods, describe_periods, summed_speeds
from roadlake.traffic.selection import in_use, segments_in
from roadlake.traffic.week import zone_of

_ROWS_AT_ONCE = 200_000
# Readers go to and fro between the maps before and after a change.
MODELS_KEPT = 2
YEAR_3000_MS = 32_503_680_000_000


@dataclass(frozen=True)
class RoadSpeeds:
    sets: ResultSets
    maps: Maps
    settings: TrafficSettings
    _models: dict[str, TrafficModel] = field(default_factory=dict, init=False, repr=False)
    _lock: threading.Lock = field(default_factory=threading.Lock, init=False, repr=False)

    def read(
        self,
        start: datetime | None = None,
        end: datetime | None = None,
        area: shapely.Geometry | None = None,
        min_vehicles: int = 1,
        *,
        by: PeriodLength | None = None,
    ) -> Rows:
        """One row per directed segment and window that starts in this time, with WKB `geometry`.

        `by` adds the windows up to local hours or days, and counts the different vehicles in each.
        """
        if by is not None:
            periods = self._periods(by)
            spans = self.sets.serving(periods.starting_in(period_between(start, end)))
            return self._summed(spans, periods, area, min_vehicles)
        if not (spans := self.sets.serving(period_between(start, end))):
            return Rows([with_labels(DESCRIBED)], lambda: iter([]))

        def tables() -> Iterator[pa.Table]:
            for result_set, period in spans:
                graph = (model := self.model(result_set)).graph
                inside = None if area is None else np.flatnonzero(segments_in(graph, area)).tolist()
                for speeds in model.measured(period, min_vehicles, inside):
                    for first in range(0, len(speeds), _ROWS_AT_ONCE):
                        described = describe_speeds(graph, speeds.slice(first, _ROWS_AT_ONCE))
                        yield labelled(described, result_set)

        return Rows([_naming_map(DESCRIBED, spans[-1].result_set)], tables)

    def at(
        self,
        time: datetime | None = None,
        area: shapely.Geometry | None = None,
        min_vehicles: int = 0,
        result_set: ResultSet | None = None,
        *,
        by: PeriodLength | None = None,
    ) -> Rows:
        """The traffic graph, now unless told: each segment's speed, observed or predicted.

        With `by`, what `read` gives for the last hour or day that has ended by then.
        """
        time_ms = self.time_ms(time)
        if by is not None:
            last = (periods := self._periods(by, result_set)).last_before(time_ms)
            history = self.sets.history_of(result_set) if result_set else self.sets.serving(last)
            spans = [Span(each, its_time.overlap(last)) for each, its_time in history]
            return self._summed(spans, periods, area, min_vehicles)
        model = self.model(result_set or self.sets.serving_at(time_ms))
        (traffic,) = model.forecasts([time_ms], min_vehicles)
        found = np.flatnonzero(segments_in(model.graph, area) & (traffic.vehicles >= min_vehicles))
        wanted = found[in_use(model.graph, traffic.vehicles, found)]

        def tables() -> Iterator[pa.Table]:
            for first in range(0, len(wanted), _ROWS_AT_ONCE):
                described = traffic.described(wanted[first : first + _ROWS_AT_ONCE])
                yield labelled(described, model.result_set)

        return Rows([_naming_map(TRAFFIC, model.result_set)], tables)

    def profiles(self) -> Rows:
        """One row per directed segment that was driven, with its typical week."""
        active = self.sets.require_active()
        weeks = self.model(active).profiles
        return Rows([_naming_map(PROFILES, active)], lambda: (labelled(t, active) for t in weeks()))

    def time_ms(self, time: datetime | None) -> int:
        """Of a time that a user asks about. None is now."""
        time_ms = period_between(time, None).start if time else self.sets.lake.catalog.now_ms()
        if not 0 <= time_ms < YEAR_3000_MS:
            raise InputError(f"The time {time} is not between the years 1970 and 2999.")
        return time_ms

    def model(self, result_set: ResultSet) -> TrafficModel:
        """The last ones are kept, with what they have worked out."""
        with self._lock:
            if (model := self._models.pop(result_set.id, None)) is None:
                model = TrafficModel(self.sets, result_set, self.maps.graph(result_set.map_id))
            self._models[result_set.id] = model
            for oldest in list(self._models)[:-MODELS_KEPT]:
                del self._models[oldest]
        return model

    def zone(self, result_set: ResultSet | None = None) -> str:
        """That of local hours and days."""
        result_set = result_set or self.sets.require_active()
        return zone_of(self.maps.graph(result_set.map_id), self.settings)

    def _periods(self, by: PeriodLength, result_set: ResultSet | None = None) -> LocalPeriods:
        return LocalPeriods(by, self.zone(result_set))

    def _summed(
        self,
        spans: list[Span],
        periods: LocalPeriods,
        area: shapely.Geometry | None,
        min_vehicles: int,
    ) -> Rows:
        for result_set, _ in spans:
            periods.check_fit(result_set.window_ms)

        def tables() -> Iterator[pa.Table]:
            for result_set, period in spans:
                graph, results = (
                    self.maps.graph(result_set.map_id),
                    Results(self.sets.lake, result_set),
                )
                inside = None if area is None else np.flatnonzero(segments_in(graph, area)).tolist()
                for speeds in summed_speeds(results, periods, period, inside):
                    speeds = speeds.filter(pc.field("vehicles") >= min_vehicles)
                    for first in range(0, len(speeds), _ROWS_AT_ONCE):
                        some = speeds.slice(first, _ROWS_AT_ONCE)
                        yield labelled(describe_periods(graph, periods, some), result_set)

        newest = spans[-1].result_set if spans else self.sets.require_active()
        return Rows([_naming_map(BY_PERIOD, newest)], tables)


def map_id_of(rows: Rows) -> str:
    """The map of the newest rows from `RoadSpeeds`, whatever has been promoted since."""
    return rows.schemas[0].metadata[b"roadlake.map"].decode()


def _naming_map(schema: pa.Schema, result_set: ResultSet) -> pa.Schema:
    return with_labels(schema).with_metadata({"roadlake.map": result_set.map_id})
