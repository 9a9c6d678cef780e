"""Turn a file's rows into fixes, and say why a row gives none."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from roadlake.archive.tracefiles.cells import as_numbers, as_text
from roadlake.archive.tracefiles.chunks import Chunk, FileFault, flags
from roadlake.archive.tracefiles.dates import ROUNDED, UNKNOWN_ORDER, read_times, remedy_for
from roadlake.archive.tracefiles.headers import says_utc, time_unit
from roadlake.archive.tracefiles.options import MPS_PER_SPEED_UNIT
from roadlake.base.fixes import FIXES
from roadlake.base.times import CLOCK_CHANGE, MISSING, NO_ZONE

_FILL_IT = "is missing; fill it in or remove the row"
_BAD_IDS = {
    r"(?i)^(null|nan|#?n/a|\\N)$": _FILL_IT,
    r"(?i)^\d([.,]\d+)?e\+\d+$": ROUNDED,
    r"[\x00-\x1f]|^[{\[].*[}\]]$": "is no plain text; remove its brackets or control characters",
}
# The years 1982 to 2064, counted in days from 1900 as spreadsheets do and then read as seconds.
_SPREADSHEET_DAYS_MS = (30_000_000, 60_000_000)


@dataclass(frozen=True)
class FileRows:
    """`problems` is keyed by place in the batch; in `fixes` those rows keep only their vehicle."""

    fixes: pa.Table
    numbers: NDArray[np.int64]
    originals: pa.Array
    problems: dict[int, str]


@dataclass(frozen=True)
class Layout:
    """How one file holds its fixes."""

    headers: dict[str, str]
    default_vehicle: str | None
    timezone: str | None
    date_order: Callable[[], str | None]

    def time_cells(self, chunk: Chunk) -> pa.Array:
        times = chunk.columns[self.headers["timestamp"]]
        if "date" not in self.headers:
            return times
        dates = as_text(chunk.columns[self.headers["date"]])
        return pc.binary_join_element_wise(dates, as_text(times), " ")


def rows_of(chunk: Chunk, layout: Layout, is_first: bool) -> FileRows:
    problems = dict(chunk.problems)

    def report(field: str, where: np.ndarray, cause: str) -> None:
        message = f"column {layout.headers.get(field)!r} {cause}."
        for place in np.flatnonzero(where).tolist():
            problems.setdefault(place, message)

    cells = {field: chunk.columns[header] for field, header in layout.headers.items()}
    nothing = pa.nulls(len(chunk.numbers), pa.float32())
    values = {
        "lat": _degrees("lat", cells["lat"], report, problems),
        "lon": _degrees("lon", cells["lon"], report, problems),
        "timestamp": _times(chunk, layout, report, is_first),
        "vehicle_id": _vehicles(cells.get("vehicle_id", nothing), layout.default_vehicle, report),
        **_optional(cells),
    }
    fixes = pa.table([values.get(name, nothing) for name in FIXES.names], schema=FIXES)
    if problems:
        places = np.arange(len(fixes))
        blanked = fixes.take(pa.array(places, mask=np.isin(places, list(problems))))
        # By it, erasure finds the row in the quarantine.
        fixes = blanked.set_column(0, FIXES.field(0), fixes["vehicle_id"])
    return FileRows(fixes, chunk.numbers, chunk.originals, dict(sorted(problems.items())))


Report = Callable[[str, np.ndarray, str], None]


def _degrees(field: str, cells: pa.Array, report: Report, problems: dict[int, str]) -> pa.Array:
    name, limit = ("latitude", 90) if field == "lat" else ("longitude", 180)
    degrees = as_numbers(cells)
    outside = ~(np.abs(degrees) <= limit)
    if outside.any():
        report(field, flags(as_text(cells).is_null()), _FILL_IT)
        report(field, np.isnan(degrees), "is not a number; write decimal degrees, like -8.6103")
        # Only what looks like an angle is quoted: any other cell might be a vehicle's id.
        is_angle = (np.abs(degrees) <= 180) & (degrees != np.floor(degrees))
        for place in np.flatnonzero(outside & is_angle).tolist():
            problems.setdefault(
                place,
                f"{name} {degrees[place]:.8g} is outside -{limit} to {limit}. "
                "If lat and lon are swapped, exchange their headers.",
            )
        report(field, outside, f"is outside -{limit} to {limit}; a {name} is in WGS84 degrees")
    return pa.array(degrees)


def _times(chunk: Chunk, layout: Layout, report: Report, is_first: bool) -> pa.Array:
    header = layout.headers["timestamp"]
    zone = "UTC" if says_utc(header) else layout.timezone
    times, causes = read_times(layout.time_cells(chunk), time_unit(header), zone, layout.date_order)
    for cause in causes.drop_null().unique().to_pylist():
        where = flags(pc.equal(causes, cause))
        explained = {
            MISSING: _FILL_IT,
            CLOCK_CHANGE: f"{cause}; add its offset, like 02:30:00+02:00",
        }.get(cause, cause + remedy_for(cause))
        # An option mends these. Skipping such rows would set the whole file aside.
        if cause in (NO_ZONE, UNKNOWN_ORDER) and where.sum() > len(times) - times.null_count:
            raise FileFault(f"column {header!r} {explained}.", int(chunk.numbers[where][0]))
        report("timestamp", where, explained)
    if is_first and _are_spreadsheet_days(times):
        raise FileFault(
            f"column {header!r} seems to hold a spreadsheet's day numbers. "
            "Format it as yyyy-mm-dd hh:mm:ss and export it again."
        )
    return times


def _are_spreadsheet_days(times: pa.Array) -> bool:
    ms, (low, high) = times.drop_null().cast(pa.int64()).to_numpy(), _SPREADSHEET_DAYS_MS
    return bool(len(ms) and low <= ms.min() and ms.max() <= high)


def _vehicles(cells: pa.Array, default: str | None, report: Report) -> pa.Array:
    if pa.types.is_float64(cells.type):  # pandas turns whole numbers into these.
        with suppress(pa.ArrowInvalid):
            cells = cells.cast(pa.int64())
    ids = as_text(cells).fill_null(default) if default else as_text(cells)
    report("vehicle_id", flags(ids.is_null()), _FILL_IT)
    distinct = ids.unique()
    for pattern, cause in _BAD_IDS.items():
        if len(bad := distinct.filter(pc.match_substring_regex(distinct, pattern))):
            report("vehicle_id", flags(pc.is_in(ids, bad)), cause)
    return ids


def _optional(cells: dict[str, pa.Array]) -> dict[str, pa.Array]:
    """A value that cannot be right, such as -1 for unknown, is null and blocks nothing."""
    sources = [("heading_deg", "heading_deg", 1.0, 360), ("accuracy_m", "accuracy_m", 1.0, 1e7)]
    sources += [(field, "speed_mps", mps, 400) for field, mps in MPS_PER_SPEED_UNIT.items()]
    columns = {}
    for field, name, factor, most in sources:
        if field in cells:
            numbers = as_numbers(cells[field]) * factor
            sound = (numbers >= 0) & (numbers <= most)
            columns[name] = pa.array(np.where(sound, numbers, 0).astype(np.float32), mask=~sound)
    return columns
