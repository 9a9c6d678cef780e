"""Put fixes in one order, whatever order they came in, and cut them into traces."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from roadlake.maps.earth import heading_vectors, to_xyz_m
from roadlake.maps.runs import run_starts
from roadlake.matching.kernels.records import FIX, TRACE
from roadlake.settings.base import milliseconds
from roadlake.settings.matching import MatchingSettings

_SLOWEST_WITH_HEADING_MPS = 2.0
_VALUES = ("lon", "lat", "heading_deg", "speed_mps", "accuracy_m")


class SortedFixes(NamedTuple):
    """The distinct fixes of a table, by vehicle, time and position."""

    vehicle_ids: pa.Array  # sorted
    vehicle: np.ndarray  # index into `vehicle_ids`
    time_ms: np.ndarray
    source_row: np.ndarray
    source: dict[str, np.ndarray]  # the table's numbers, unsorted, NaN for null
    sorted_rows: np.ndarray  # `source_row` with the repeats, each after its first
    is_new: np.ndarray  # for each of these

    def places(self) -> np.ndarray:
        """For each of the table's rows that has a vehicle and a time: which fix it is."""
        places = np.empty_like(self.sorted_rows)
        places[self.sorted_rows] = np.cumsum(self.is_new) - 1
        return places


def sort_fixes(fixes: pa.Table) -> SortedFixes:
    """Fixes that agree in vehicle, time and position are one. A fix needs the first two."""
    if fixes["vehicle_id"].null_count or fixes["timestamp"].null_count:
        fixes = fixes.filter(pc.field("vehicle_id").is_valid() & pc.field("timestamp").is_valid())
    encoded = fixes["vehicle_id"].dictionary_encode().combine_chunks()
    by_id = pc.sort_indices(encoded.dictionary).to_numpy()
    vehicle = np.argsort(by_id)[encoded.indices.to_numpy()]
    time_ms = fixes["timestamp"].cast(pa.int64()).to_numpy()
    source = {name: fixes[name].to_numpy() for name in _VALUES}

    # NumPy sorts 16-bit keys in linear time, and times mostly arrive in order already.
    rows = all_rows = np.lexsort((time_ms, vehicle.astype(np.min_scalar_type(len(by_id)))))
    vehicle, time_ms = vehicle[rows], time_ms[rows]
    is_new = run_starts(vehicle, time_ms)
    if not is_new.all():
        tied = np.flatnonzero(~(is_new & np.append(is_new[1:], True)))
        keys = [source[name][rows[tied]] for name in reversed(_VALUES)]
        rows[tied] = rows[tied][np.lexsort((*keys, time_ms[tied], vehicle[tied]))]
        lon, lat = (np.nan_to_num(source[name][rows[tied]], nan=360) for name in ("lon", "lat"))
        is_new[tied] |= run_starts(lon, lat)
        rows, vehicle, time_ms = rows[is_new], vehicle[is_new], time_ms[is_new]
    return SortedFixes(
        encoded.dictionary.take(by_id), vehicle, time_ms, rows, source, all_rows, is_new
    )


def fix_records(fixes: SortedFixes, first: int, end: int) -> np.ndarray:
    """Some of the fixes, as the kernels read them."""
    rows = fixes.source_row[first:end]
    lon, lat, heading_deg, speed_mps, accuracy_m = (fixes.source[name][rows] for name in _VALUES)
    # Receivers report (0, 0) when they have no position.
    located = (np.abs(lon) <= 180) & (np.abs(lat) <= 90) & ((lon != 0) | (lat != 0))
    lon[~located] = lat[~located] = np.nan
    records = np.zeros(len(rows), FIX)
    records["x"], records["y"], records["z"] = to_xyz_m(lon, lat).T
    records["time_ms"] = fixes.time_ms[first:end]
    records["accuracy_m"] = np.where(accuracy_m > 0, accuracy_m, 0)
    headed = np.flatnonzero(
        (heading_deg >= 0) & (heading_deg <= 360) & ~(speed_mps < _SLOWEST_WITH_HEADING_MPS)
    )
    vectors = heading_vectors(lon[headed], lat[headed], heading_deg[headed])
    for axis, values in zip("xyz", vectors.T, strict=True):
        records[f"heading_{axis}"][headed] = values
    return records


def whole_traces(fixes: SortedFixes) -> np.ndarray:
    """A trace for each vehicle."""
    traces = _runs(run_starts(fixes.vehicle))
    traces["first"], traces["end"] = traces["own_first"], traces["own_end"]
    return traces


def window_traces(
    fixes: SortedFixes, window_starts_ms: np.ndarray, settings: MatchingSettings
) -> tuple[np.ndarray, np.ndarray]:
    """A trace for each vehicle and window in which it has a fix, and the start of that window."""
    window_ms = milliseconds(settings.window)
    if np.any(window_starts_ms % window_ms):
        raise ValueError("a window must start at a multiple of its length")
    traces = _runs(run_starts(fixes.vehicle, fixes.time_ms // window_ms))
    start_ms = fixes.time_ms[traces["own_first"]] // window_ms * window_ms
    wanted = np.isin(start_ms, window_starts_ms)
    traces, start_ms = traces[wanted], start_ms[wanted]

    vehicle = fixes.vehicle[traces["own_first"]]
    low, high = (np.searchsorted(fixes.vehicle, vehicle, side) for side in ("left", "right"))
    since_ms = start_ms - milliseconds(settings.max_gap)
    until_ms = start_ms + window_ms + milliseconds(settings.parking)
    traces["first"] = _first_from(fixes.time_ms, since_ms, low, traces["own_first"])
    traces["end"] = _first_from(fixes.time_ms, until_ms, traces["own_end"], high)
    return traces, start_ms


def _runs(starts: np.ndarray) -> np.ndarray:
    bounds = np.append(np.flatnonzero(starts), len(starts))
    traces = np.zeros(len(bounds) - 1, TRACE)
    traces["own_first"], traces["own_end"] = bounds[:-1], bounds[1:]
    return traces


def _first_from(
    time_ms: np.ndarray, limit_ms: np.ndarray, low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """A binary search in each range `low:high` for the first time that reaches its limit."""
    while (is_open := low < high).any():
        middle = (low + high) // 2
        too_early = is_open & (time_ms.take(middle, mode="clip") < limit_ms)
        low, high = np.where(too_early, middle + 1, low), np.where(too_early, high, middle)
    return low
