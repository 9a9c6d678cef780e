"""Decide which of a file's columns holds which field."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from roadlake.archive.tracefiles.cells import as_numbers, as_text
from roadlake.archive.tracefiles.chunks import Chunk, FileFault, flags
from roadlake.archive.tracefiles.options import MPS_PER_SPEED_UNIT
from roadlake.settings.base import suggestion

_DEGREES = "(deg|degrees?|dd|decimal|wgs84)?"
_USUAL_NAMES = {
    "vehicle_id": "(vehicle|veh|device|unit|tracker|asset|taxi|car|bus|truck)(id|no|number|name)?"
    "|uniqueid|imei|vin|(licen[cs]e|number)?plate",
    "lon": f"(lon|lng|long|longitude){_DEGREES}",
    "lat": f"(lat|latitude){_DEGREES}",
    "timestamp": "((fix|event|device|utc|local|unix|epoch)?(time|timestamp|datetime)|ts|epoch"
    "|recordedat)(utc|gmt|local)?(s|sec|seconds|ms|millis)?(utc)?",
    "date": "(utc|local)?date(utc|gmt|local)?",
    "heading_deg": f"(heading|bearing|course){_DEGREES}",
    # These count only with a unit in the header, since devices disagree on it.
    "accuracy_m": "(horizontal)?accuracy(m|meters|metres)",
    "speed_mps": "speed(mps|ms)",
    "speed_kmh": "speed(kmh|kph|kmph)",
    "speed_mph": "speedmph",
    "speed_knots": "speed(knots|kn|kts?)",
}
_LAST_RESORTS = {"vehicle_id": "(trace|track|trip)?id", "lon": "x", "lat": "y", "timestamp": "t"}
_REQUIRED = ["lon", "lat", "timestamp", "vehicle_id"]


def fields_of(header: str, given: dict[str, str]) -> set[str]:
    """The fields that a header could be."""
    named = {field for field, name in given.items() if name and _folded(name) == _folded(header)}
    patterns = [*_USUAL_NAMES.items(), *_LAST_RESORTS.items()]
    return named | {field for field, pattern in patterns if _fits(header, pattern)}


def choose_columns(sample: Chunk, given: dict[str, str]) -> dict[str, str]:
    """The header of each field that the file has, judged by its first rows."""
    chosen = {field: _named(field, name, sample) for field, name in given.items() if name}
    free = [header for header in sample.columns if header not in chosen.values()]
    speed_is_given = any(field in given for field in MPS_PER_SPEED_UNIT)
    for field in _USUAL_NAMES:
        if field in given or (field in MPS_PER_SPEED_UNIT and speed_is_given):
            continue
        candidates = _candidates(field, free, sample)
        if len(candidates) == 1:
            chosen[field] = candidates[0]
        elif candidates and field in _REQUIRED:
            raise FileFault(
                f"{' and '.join(map(repr, candidates))} could each be {field}. "
                f"Choose one with --column {field}=HEADER."
            )
    if "timestamp" not in chosen and "date" in chosen:
        chosen["timestamp"] = chosen.pop("date")
    elif "date" in chosen and not _holds_clock_times(sample.columns[chosen["timestamp"]]):
        del chosen["date"]
    for field in [field for field in MPS_PER_SPEED_UNIT if field in chosen][1:]:
        del chosen[field]
    for field in _REQUIRED:
        if field not in chosen and (field, given.get(field)) != ("vehicle_id", ""):
            raise _absent(field, sample.headers)
    return chosen


def says_utc(header: str) -> bool:
    return bool(re.search(r"(?i)(utc|gmt)(?!\s*[-+\u2212]\s*\d)", header))


def time_unit(header: str) -> str | None:
    return "ms" if re.search(r"(?i)[\W_](ms|millis)\W*$", header) else None


def _folded(header: str) -> str:
    return header.strip().casefold()


def _fits(header: str, pattern: str) -> bool:
    """Case, punctuation, a repeat's number and a prefix such as `gps_` make no difference."""
    letters = re.sub(r"#\d+$|[\W_]", "", header.casefold())
    return bool(re.fullmatch(f"(gps|position|location|coords)?({pattern})", letters))


def _named(field: str, name: str, sample: Chunk) -> str:
    alike = [header for header in sample.columns if _folded(header) == _folded(name)]
    if name in alike or len(alike) == 1:
        return name if name in alike else alike[0]
    raise FileFault(f"--column {field}={name} fits no header; {suggestion(name, sample.headers)}")


def _candidates(field: str, headers: list[str], sample: Chunk) -> list[str]:
    usual = [header for header in headers if _fits(header, _USUAL_NAMES[field])]
    if field == "heading_deg":
        usual = [h for h in usual if "deg" in h.lower() or not _may_be_radians(sample.columns[h])]
    if usual or field not in _LAST_RESORTS:
        return [header for header in usual if _fits(header, field.replace("_", ""))] or usual
    others = [header for header in headers if _fits(header, _LAST_RESORTS[field])]
    # An `id` that never repeats counts rows, not vehicles.
    return [h for h in others if field != "vehicle_id" or _repeats(sample.columns[h])]


def _repeats(column: pa.Array) -> bool:
    return 2 * len(as_text(column).unique()) <= len(column)


def _may_be_radians(column: pa.Array) -> bool:
    sizes = np.abs(as_numbers(column))
    return not (sizes > 6.3).any() and bool((sizes % 1 > 0).any())


def _holds_clock_times(column: pa.Array) -> bool:
    if pa.types.is_timestamp(column.type):
        return False
    is_clock = flags(pc.match_substring_regex(as_text(column), r"^\d\d?:\d\d"))
    return 2 * is_clock.sum() > len(column)


class NoVehicleColumn(FileFault):
    pass


def _absent(field: str, headers: list[str]) -> FileFault:
    message = (
        f"no column is known as {field}; the headers are {', '.join(headers)[:500]}. "
        f"Name it with --column {field}=HEADER"
    )
    if field != "vehicle_id":
        return FileFault(f"{message}.")
    fault = NoVehicleColumn if all(fields_of(header, {}) for header in headers) else FileFault
    return fault(f"{message}, or pass --column vehicle_id= to call the vehicle after the file.")
