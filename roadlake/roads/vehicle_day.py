"""All that is known of one vehicle over a day: its fixes, their matches, its trips and stops."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely
import sqlalchemy as sa

from roadlake.archive.erased import Erased
from roadlake.archive.fixes import read_fixes
from roadlake.archive.layer import Layer
from roadlake.base.clock import HOUR_MS, MINUTE_MS, Period
from roadlake.base.fixes import FIXES, UTC_TIME
from roadlake.base.parquet import Among, is_in
from roadlake.errors import InputError
from roadlake.matching.paths import piece_geometries
from roadlake.matching.tables import FAILED_REASON, MATCHED_FIXES, PIECES, SNAPPED
from roadlake.matching.traces import sort_fixes
from roadlake.roads.base_maps import Maps
from roadlake.roads.positions import with_positions
from roadlake.roads.result_files import times_of
from roadlake.roads.result_sets import ResultSets, Span
from roadlake.roads.results import Results
from roadlake.roads.schema import windows, within
from roadlake.roads.trips.days import TripDays
from roadlake.roads.trips.tables import TABLES

#: A local day, when the clocks go back by two hours.
LONGEST_MS = 26 * HOUR_MS
MOST_FIXES = 250_000

REASONS = {
    "no_position": "The tracker had no position, and sent none or (0, 0).",
    "jump": "No vehicle could have got there and back in the time, or the clock was stuck.",
    "frozen": "The tracker repeated an earlier position while the vehicle drove on.",
    "off_road": "The map has no road there: it may be a yard, a garage or a missing road.",
    "outside_map": "It lies beyond the area that the map covers.",
    "outlier": "Roads are near, but none fits the fixes before and after it.",
    "isolated": "No other fix is near enough in time and place to tell which road it was on.",
    FAILED_REASON: "The matching server gave no answer, and will be asked again.",
    "waiting": "It has not been matched yet. That takes a map, and a run after it has arrived.",
    "too_late": "It arrived after the other fixes of its time had expired, so it is not matched.",
}

# From the fixes on both sides of it.
_STRAY_DEGREES = 0.1
_PATHS = pa.schema([("start", UTC_TIME), ("end", UTC_TIME), ("geometry", pa.binary())])
_MATCHED = pa.schema([FIXES.field("timestamp"), *SNAPPED, MATCHED_FIXES.field("reason")])
_PIECE_COLUMNS = ["window_start", "vehicle_id", "start", "end", "segments", "entry_m", "exit_m"]


class VehicleDay(NamedTuple):
    """Each table is in the order of time."""

    #: `time`, `lon`, `lat`, and either `snapped_lon` and `snapped_lat` or one of `REASONS`.
    fixes: pa.Table
    #: `start`, `end` and a WKB `geometry`, for each matched piece.
    paths: pa.Table
    trips: pa.Table
    stops: pa.Table

    @property
    def bounds(self) -> list[float] | None:
        """Around where the vehicle was, and not where a stray fix puts it."""
        fixes = np.column_stack([self.fixes["lon"], self.fixes["lat"]])
        fixes = fixes[(np.abs(fixes) <= [180, 90]).all(axis=1) & fixes.any(axis=1)]
        is_near = np.abs(np.diff(fixes, axis=0)).max(axis=1) < _STRAY_DEGREES
        if is_near.any():
            fixes = fixes[np.r_[is_near, False] | np.r_[False, is_near]]
        paths = shapely.get_coordinates(shapely.from_wkb(self.paths["geometry"]))
        found = np.vstack([fixes, paths, np.column_stack([self.stops["lon"], self.stops["lat"]])])
        return [*found.min(axis=0).tolist(), *found.max(axis=0).tolist()] if len(found) else None


@dataclass(frozen=True)
class VehicleDays:
    """Of one profile, whose fixes are in these `layers`."""

    sets: ResultSets
    maps: Maps
    days: TripDays
    layers: Sequence[Layer]

    def read(self, vehicle: str, period: Period) -> VehicleDay:
        """The fixes in the period, and the paths, trips and stops that overlap it, whole."""
        if not vehicle:
            raise InputError("Name a vehicle.")
        if not 0 < period.end - period.start <= LONGEST_MS:
            raise InputError(
                f"A vehicle's day must end after it starts, by at most {LONGEST_MS // HOUR_MS} "
                "hours. For more, use `roadlake query` and `roadlake trips`."
            )
        spans, among = self.sets.serving(period), Among("vehicle_id", [vehicle])
        fixes = self._with_matches(self._fixes(vehicle, period), spans, among)
        paths = pa.concat_tables([_PATHS.empty_table(), *(self._paths(s, among) for s in spans)])
        paths = paths.filter(
            (times_of(paths, "start") < period.end) & (times_of(paths, "end") >= period.start)
        )
        trips, stops = (
            pa.concat_tables(
                [TABLES[kind].empty_table(), *self.days.overlapping(kind, period, vehicle)]
            )
            for kind in ("trips", "stops")
        )
        # An erasure takes a while, and may be interrupted.
        with self.sets.lake.catalog.read() as tx:
            erased = [each.period for each in Erased.stored(tx).of(vehicle.encode())]
        others = (paths.sort_by("start"), trips, stops)
        return VehicleDay(
            _outside(erased, fixes, "time"), *(_outside(erased, t, "start", "end") for t in others)
        )

    def _fixes(self, vehicle: str, period: Period) -> pa.Table:
        """Each once, in the order in which the matcher takes them."""
        minutes = set(range(period.start - period.start % MINUTE_MS, period.end, MINUTE_MS))
        tables, count = [FIXES.empty_table()], 0
        for layer in self.layers:
            for table in read_fixes(layer, minutes, [vehicle], self.sets.profile):
                tables.append(table)
                if (count := count + len(table)) > MOST_FIXES:
                    raise InputError(
                        f"The vehicle has over {MOST_FIXES:,} fixes in that time, which is more "
                        "than can be shown. Ask for fewer hours, or use `roadlake query`."
                    )
        times = times_of(fixes := pa.concat_tables(tables).combine_chunks(), "timestamp")
        fixes = fixes.filter((period.start <= times) & (times < period.end))
        return fixes.take(sort_fixes(fixes).source_row)

    def _with_matches(self, fixes: pa.Table, spans: list[Span], among: Among) -> pa.Table:
        times = times_of(fixes, "timestamp")
        tables = (self._matched(span, among) for span in spans if len(fixes))
        matched = pa.concat_tables([_MATCHED.empty_table(), *tables]).sort_by("timestamp")
        # A match names its fix by the time and, among fixes of one time, by the order.
        first, count = _places(times_of(matched, "timestamp"), times)
        own_first, own_count = _places(times, times)
        is_new = count != own_count
        matched = matched.take(pa.array(first + np.arange(len(times)) - own_first, mask=is_new))
        why = pc.if_else(self._are_sealed(times, spans), "too_late", "waiting")
        places = {n: fixes[n] for n in ("lon", "lat")} | {n: matched[n] for n in SNAPPED.names}
        columns = {"time": fixes["timestamp"]} | {n: _to_cm(each) for n, each in places.items()}
        return pa.table(columns | {"reason": pc.if_else(is_new, why, matched["reason"])})

    def _matched(self, span: Span, among: Among) -> pa.Table:
        fixes = self._results("fixes", span, among, MATCHED_FIXES)
        placed = with_positions(self.maps.graph(span.result_set.map_id), fixes)
        return placed.select(_MATCHED.names)

    def _paths(self, span: Span, among: Among) -> pa.Table:
        pieces = self._results("pieces", span, among, pa.schema(map(PIECES.field, _PIECE_COLUMNS)))
        lines = piece_geometries(self.maps.graph(span.result_set.map_id), pieces)
        return pa.table([pieces["start"], pieces["end"], lines], schema=_PATHS)

    def _results(self, kind: str, span: Span, among: Among, schema: pa.Schema) -> pa.Table:
        results = Results(self.sets.lake, span.result_set)
        tables = results.read_each(results.parts(kind, _window_starts(span)), among, schema.names)
        return pa.concat_tables([schema.empty_table(), *(t.select(schema.names) for t in tables)])

    def _are_sealed(self, times: np.ndarray, spans: list[Span]) -> np.ndarray:
        found = np.zeros(len(times), bool)
        for span in spans:
            sealed = sa.select(windows.c.start).filter_by(
                result_set=span.result_set.id, sealed=True
            )
            sealed = sealed.where(within(windows.c.start, _window_starts(span)))
            starts = np.array(self.sets.lake.catalog.values(sealed), np.int64)
            found |= is_in(times - times % span.result_set.window_ms, starts)
        return found


def _to_cm(degrees: pa.ChunkedArray) -> pa.ChunkedArray:
    """More digits would only make a long day slow to send."""
    return pc.divide(pc.round(pc.multiply(degrees, 1e7)), 1e7)


def _window_starts(span: Span) -> Period:
    start, end = span.period
    return Period(start - start % span.result_set.window_ms, end)


def _places(ascending: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each value first is, and how often."""
    first = np.searchsorted(ascending, values)
    return first, np.searchsorted(ascending, values, "right") - first


def _outside(periods: list[Period], table: pa.Table, *times: str) -> pa.Table:
    for start, end in periods:
        for name in times:
            table = table.filter((times_of(table, name) < start) | (times_of(table, name) >= end))
    return table
