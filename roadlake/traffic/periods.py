"""Speeds by local hour or day, with the number of different vehicles behind each."""

from collections.abc import Iterable, Iterator
from datetime import datetime, time, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from roadlake.base.clock import HOUR_MS, MINUTE_MS, Period, to_datetime, to_ms
from roadlake.base.fixes import UTC_TIME
from roadlake.base.parquet import Among, is_in
from roadlake.errors import InputError
from roadlake.maps.graph import RoadGraph
from roadlake.maps.runs import run_starts
from roadlake.roads.result_files import starts_of
from roadlake.roads.results import Results
from roadlake.roads.speeds import DESCRIBED, SPEEDS, describe_speeds
from roadlake.settings.choices import PERIOD_LENGTHS, PeriodLength

#: As users read them.
BY_PERIOD = pa.schema(
    [
        ("period_start", UTC_TIME),
        ("period_end", UTC_TIME),
        ("timezone", pa.string()),
        *list(DESCRIBED)[1:],
    ]
)

_OF_PIECES = ["window_start", "vehicle_id", "segments", "measured_s"]
_SUMS = "distance_m", "duration_s", "traversals"
_YEAR_9000_MS = 221_845_392_000_000
# A key holds one of a day's periods, a segment and a vehicle.
_SEGMENT_BITS, _VEHICLE_BITS = 31, 26


class LocalPeriods:
    """The hours or the days of a time zone. A window belongs to the one in which it starts."""

    def __init__(self, length: PeriodLength, zone: str) -> None:
        if length not in PERIOD_LENGTHS:
            raise InputError(f"Speeds can be had by {' or by '.join(PERIOD_LENGTHS)}.")
        self.length, self.zone = length, zone

    def around(self, time_ms: int) -> Period:
        local = to_datetime(time_ms).astimezone(zone := ZoneInfo(self.zone))
        if self.length == "hour":
            start = time_ms - time_ms % 1000 - local.second * 1000 - local.minute * MINUTE_MS
            return Period(start, start + HOUR_MS)
        midnight = datetime.combine(local.date(), time(), zone)
        return Period(to_ms(midnight), to_ms(midnight + timedelta(days=1)))

    def starting_in(self, period: Period) -> Period:
        """All of them whole. The difference of two parts could show a single vehicle."""
        return Period(*(self.around(ms - 1).end if 0 < ms < _YEAR_9000_MS else ms for ms in period))

    def last_before(self, time_ms: int) -> Period:
        """The newest that has ended by then."""
        return self.around(self.around(time_ms).start - 1)

    def check_fit(self, window_ms: int) -> None:
        if self.length == "hour" and window_ms > HOUR_MS:
            raise InputError("`matching.window` is longer than an hour. Ask for speeds by day.")


def summed_speeds(
    results: Results, periods: LocalPeriods, period: Period, segments: list[int] | None
) -> Iterator[pa.Table]:
    """`SPEEDS` for each local day, with the start of the hour or day as `window_start`."""
    days = LocalPeriods("day", periods.zone)
    among = None if segments is None else Among("segment", segments)
    measured = (start for part in results.parts("speeds", period) for start in part.starts)
    for day in sorted(set(map(days.around, measured))):
        speeds, pieces = results.speeds_and_their_pieces(day.overlap(period))
        if not (windows := sorted({start for part in speeds for start in part.starts})):
            continue
        keys = _Keys(windows, periods)
        sums = _summed(keys, results.read_each(speeds, among))
        cells, counts = _count_vehicles(
            keys, results.read_each(pieces, columns=_OF_PIECES), sums["cell"].to_numpy()
        )
        # A window's own count is all that is left of expired traces. It also knows of queues.
        vehicles = sums["vehicles"].to_numpy().copy()
        np.maximum.at(vehicles, np.searchsorted(sums["cell"].to_numpy(), cells), counts)
        start, segment = keys.split(sums["cell"].to_numpy())
        columns = {"window_start": start, "segment": segment, "vehicles": vehicles}
        yield pa.table({name: sums[name] for name in sums.column_names} | columns, schema=SPEEDS)


def describe_periods(graph: RoadGraph, periods: LocalPeriods, speeds: pa.Table) -> pa.Table:
    starts, which = np.unique(starts_of(speeds), return_inverse=True)
    ends = np.array([periods.around(start).end for start in starts.tolist()], np.int64)
    _, *others = describe_speeds(graph, speeds).columns
    zone = pa.repeat(periods.zone, len(speeds))
    return pa.table([starts[which], ends[which], zone, *others], schema=BY_PERIOD)


class _Keys:
    """Numbers for the *cells* of one day: a cell is a period and a segment."""

    def __init__(self, windows: list[int], periods: LocalPeriods) -> None:
        self._windows = np.array(windows)
        starts = [periods.around(window).start for window in windows]
        self._starts, self._period = np.unique(starts, return_inverse=True)

    def of(self, window_starts: np.ndarray, segments: np.ndarray) -> np.ndarray:
        return (
            self._period[np.searchsorted(self._windows, window_starts)] << _SEGMENT_BITS | segments
        )

    def split(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._starts[cells >> _SEGMENT_BITS], cells % 2**_SEGMENT_BITS


def _summed(keys: _Keys, tables: Iterable[pa.Table]) -> pa.Table:
    """Sorted by `cell`. `vehicles` is the most of any window."""
    rules = [*((name, "sum") for name in _SUMS), ("vehicles", "max"), ("carried_over", "any")]
    names = ["cell", *(name for name, _ in rules)]
    held: list[pa.Table] = []
    for speeds in tables:
        cells = keys.of(starts_of(speeds), speeds["segment"].to_numpy())
        rows = speeds.append_column("cell", pa.array(cells, pa.int64())).select(names)
        rows = pa.concat_tables([*held, rows], promote_options="permissive")
        held = [rows.group_by("cell", use_threads=False).aggregate(rules).rename_columns(names)]
    return held[0].sort_by("cell")


def _count_vehicles(
    keys: _Keys, tables: Iterable[pa.Table], wanted: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Those of the wanted cells in which vehicles were timed, and how many different ones."""
    ids, found = pa.array([], pa.string()), [np.empty(0, np.int64)]
    for pieces in tables:
        ids = pc.unique(pa.chunked_array([ids, *pieces["vehicle_id"].chunks]))  # Keeps their order.
        vehicle = pc.index_in(pieces["vehicle_id"], ids).to_numpy()
        is_timed = pc.list_flatten(pieces["measured_s"]).to_numpy() > 0
        piece = pc.list_parent_indices(pieces["segments"]).to_numpy()[is_timed]
        segment = pc.list_flatten(pieces["segments"]).to_numpy()[is_timed]
        found.append(keys.of(starts_of(pieces)[piece], segment) << _VEHICLE_BITS | vehicle[piece])
        if sum(map(len, found[1:])) > len(found[0]):
            found = [_distinct(found)]
    cells = _distinct(found) >> _VEHICLE_BITS
    firsts = np.flatnonzero(run_starts(cells))
    is_wanted = is_in(cells[firsts], wanted)
    return cells[firsts][is_wanted], np.diff(firsts, append=len(cells))[is_wanted]


def _distinct(parts: list[np.ndarray]) -> np.ndarray:
    keys = np.sort(np.concatenate(parts))
    return keys[run_starts(keys)]
