"""Turn a file's rows into fixes, and say why a row gives none."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from roadlake.archive.tracefiles.chunks import FILL_IT, Chunk, FileFault, ReportFault
from roadlake.archive.tracefiles.headers import SPEED_SPELLINGS, SPEED_WITH_UNIT
from roadlake.archive.tracefiles.layout import Layout
from roadlake.archive.tracefiles.options import SPEED_UNITS
from roadlake.archive.tracefiles.positions import positions_of
from roadlake.archive.tracefiles.trips import PER_ROW
from roadlake.base.fixes import FIXES, UTC_TIME
from roadlake.base.times import CLOCK_CHANGE, MISSING, NO_ZONE
from roadlake.codecs.cells import as_numbers, as_text, flags, group_of, matches
from roadlake.codecs.dates import UNKNOWN_ORDER, read_times
from roadlake.codecs.values import MPS_PER_UNIT, measures, to_validity

_ROUNDED = "was rounded by a spreadsheet; export the column as text or as a whole number"
_BAD_IDS = {
    r"(?i)^(null|nan|#?n/a|\\N)$": FILL_IT,
    r"(?i)^\d([.,]\d+)?e\+\d+$": _ROUNDED,
    r"[\x00-\x1f]|^[{\[].*[}\]]$": "is no plain text; remove its brackets or control characters",
}
_TIME_PROBLEMS = {
    MISSING: FILL_IT,
    CLOCK_CHANGE: f"{CLOCK_CHANGE}; add its offset, like 02:30:00+02:00",
    NO_ZONE: f"{NO_ZONE}; give the zone with --timezone, such as UTC or Europe/Lisbon",
    UNKNOWN_ORDER: f"{UNKNOWN_ORDER}; say which with --date-order dmy, mdy or ymd",
}
# The years 1982 to 2064, counted in days from 1900 as spreadsheets do and then read as seconds.
_SPREADSHEET_DAYS_MS = (30_000_000, 60_000_000)


@dataclass(frozen=True)
class FileRows:
    """`problems` is keyed by place in the batch; in `fixes` those rows keep only their vehicle."""

    #: FIXES, then `valid` if the file has it, and the layer's extra columns, untyped.
    fixes: pa.Table
    chunk: Chunk
    problems: dict[int, str]
    #: Those of `problems` that refuse the file, unless bad rows are skipped.
    refusing: list[int]
    layout: Layout
    #: The rows that give no usable fix, by the field that is to blame.
    faults: dict[str, NDArray[np.bool_]]

    @property
    def numbers(self) -> NDArray[np.int64]:
        return self.chunk.numbers

    @property
    def originals(self) -> pa.Array:
        return self.chunk.originals

    @property
    def usable(self) -> pa.Table:
        """The fixes that are fit for matching."""
        is_usable = flags(self.fixes["lon"].is_valid())
        if "valid" in self.fixes.column_names:
            is_usable &= flags(self.fixes["valid"].fill_null(True))
        fixes = self.fixes.select(FIXES.names)
        return fixes if is_usable.all() else fixes.filter(is_usable)

    def row_number(self, place: int) -> int:
        return int(self.numbers[place]) // (PER_ROW if self.layout.options.interval else 1)


def rows_of(chunk: Chunk, layout: Layout, is_first: bool) -> FileRows:
    problems, headers, count = dict(chunk.problems), layout.headers, len(chunk.numbers)
    faults: dict[str, NDArray[np.bool_]] = {}

    def report(field: str, where: np.ndarray, cause: str) -> None:
        if where.any():
            faults[field] = where | faults.get(field, False)
        message = f"column {headers.get(field, headers.get('geometry'))!r} {cause}."
        for place in np.flatnonzero(where).tolist():
            problems.setdefault(place, message)

    chunk.load([*headers.values(), *layout.extras.values()])
    cells = {field: chunk.cells(header) for field, header in headers.items()}
    nothing = pa.nulls(count, pa.string())
    lon, lat = positions_of(chunk, layout, report, problems)
    times = _times(chunk, layout, report, is_first)
    vehicles = _vehicles(cells.get("vehicle_id", nothing), layout.default_vehicle, report)
    fixes = pa.table([vehicles, lon, lat, times, *_measures(cells, nothing)], schema=FIXES)
    excused = np.zeros(count, bool) if chunk.excused is None else chunk.excused
    if "valid" in cells:
        fixes = fixes.append_column("valid", valid := to_validity(as_text(cells["valid"])))
        faults["valid"] = ~flags(valid.fill_null(True))
        excused = excused | faults["valid"]  # It may well have no position.
    for name, source in layout.options.fields.added_columns.items():
        own = as_text(chunk.cells(layout.extras[name])) if name in layout.extras else nothing
        own = pa.array(as_numbers(own)) if source.endswith(":float") else own  # Decimal commas.
        fixes = fixes.append_column(name, own)
    if problems:
        places = np.arange(count)
        blanked = fixes.take(pa.array(places, mask=np.isin(places, list(problems))))
        # By it, erasure finds the row in the quarantine.
        fixes = blanked.set_column(0, FIXES.field(0), fixes["vehicle_id"])
    in_order = dict(sorted(problems.items()))
    refusing = [place for place in in_order if not excused[place]]
    return FileRows(fixes, chunk, in_order, refusing, layout, faults)


def _times(chunk: Chunk, layout: Layout, report: ReportFault, is_first: bool) -> pa.Array:
    header, interval = layout.headers["timestamp"], layout.options.interval
    cells = layout.time_cells(chunk)
    times, causes = read_times(cells, layout.time_unit, layout.timezone, lambda: layout.date_order)
    if cells.type in (pa.string(), pa.large_string()) and pc.match_substring(cells, "+").true_count:
        report("timestamp", matches(cells, r"^\s*\d([.,]\d{1,8})?[eE]\+\d+\s*$"), _ROUNDED)
    for cause in causes.drop_null().unique().to_pylist():
        where, explained = flags(pc.equal(causes, cause)), _TIME_PROBLEMS.get(cause, cause)
        # An option mends these. Skipping such rows would set the whole file aside.
        if cause in (NO_ZONE, UNKNOWN_ORDER) and where.sum() > len(times) - times.null_count:
            number = int(chunk.numbers[where][0]) // (PER_ROW if interval else 1)
            raise FileFault(f"column {header!r} {explained}.", number)
        report("timestamp", where, explained)
    if is_first and not layout.options.force and _are_spreadsheet_days(times):
        raise FileFault(
            f"column {header!r} seems to hold a spreadsheet's day numbers. "
            "Format it as yyyy-mm-dd hh:mm:ss and export it again."
        )
    if not interval:
        return times
    later_ms = np.rint(chunk.numbers % PER_ROW * interval * 1000).astype(np.int64)
    return pc.add(times.cast(pa.int64()), later_ms).cast(UTC_TIME)


def _are_spreadsheet_days(times: pa.Array) -> bool:
    ms, (low, high) = times.drop_null().cast(pa.int64()).to_numpy(), _SPREADSHEET_DAYS_MS
    return bool(len(ms) and low <= ms.min() and ms.max() <= high)


def _vehicles(cells: pa.Array, default: str | None, report: ReportFault) -> pa.Array:
    ids = as_text(cells).fill_null(default) if default else as_text(cells)
    report("vehicle_id", flags(ids.is_null()), FILL_IT)
    distinct = ids.unique()
    for pattern, cause in _BAD_IDS.items():
        if len(bad := distinct.filter(pc.match_substring_regex(distinct, pattern))):
            report("vehicle_id", flags(pc.is_in(ids, bad)), cause)
    return ids


def _measures(cells: dict[str, pa.Array], nothing: pa.Array) -> list[pa.Array]:
    """A value that cannot be right, such as -1 for unknown, is null and blocks nothing."""
    heading, accuracy = (
        pa.array(as_numbers(cells[field])) if field in cells else pa.nulls(len(nothing))
        for field in ("heading_deg", "accuracy_m")
    )
    for field, unit in SPEED_UNITS.items():
        if field in cells:
            return measures(heading, pa.array(as_numbers(cells[field])), accuracy, unit)
    if SPEED_WITH_UNIT not in cells:
        return measures(heading, pa.nulls(len(nothing)), accuracy, None)
    found = pc.extract_regex(as_text(cells[SPEED_WITH_UNIT]), r"^(?P<n>[\d.,]+) *(?P<unit>.*)")
    is_in = [matches(group_of(found, "unit"), f"(?i)^({s})$") for s in SPEED_SPELLINGS.values()]
    factors = np.select(is_in, [MPS_PER_UNIT[unit] for unit in SPEED_SPELLINGS], np.nan)
    return measures(heading, pa.array(as_numbers(group_of(found, "n")) * factors), accuracy, None)
