"""Cut each vehicle's fixes into spells of moving, standing and silence.

Their times and places depend on the fixes alone. The matched pieces only give the distances.
"""

from collections.abc import Iterator
from datetime import timedelta
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from roadlake.maps.earth import to_lon_lat
from roadlake.maps.runs import run_bounds, run_starts
from roadlake.matching.kernels.records import TRACE
from roadlake.matching.traces import SortedFixes, fix_records, sort_fixes, window_traces
from roadlake.roads.result_files import starts_of
from roadlake.roads.trips import kernel
from roadlake.roads.trips.tables import AFTER_MS, BEFORE_MS, QUARTER_MS, SPELLS
from roadlake.settings.matching import MatchingSettings

PIECE_COLUMNS = ["window_start", "vehicle_id", "entry_m", "exit_m", "entry_time", "exit_time"]

_FIXES_PER_TASK = 16_384
_AS_WINDOWS = MatchingSettings(
    window=timedelta(milliseconds=QUARTER_MS),
    max_gap=timedelta(milliseconds=BEFORE_MS),
    parking=timedelta(milliseconds=AFTER_MS),
)


def find_spells(
    fixes: pa.Table, pieces: pa.Table, quarters: np.ndarray, window_ms: int
) -> pa.Table:
    """The `SPELLS` of the quarter-hours that start at these times, by vehicle and time.

    The fixes and pieces around them must be given too, and no window is longer than `window_ms`.
    """
    ordered = sort_fixes(fixes)
    traces, starts_ms = window_traces(ordered, quarters, _AS_WINDOWS)
    if not len(traces):
        return SPELLS.empty_table()
    vehicle = ordered.vehicle[traces["own_first"]]
    contexts = np.empty(len(traces), kernel.CONTEXT)
    contexts["start_ms"] = starts_ms - BEFORE_MS
    contexts["end_ms"] = starts_ms + QUARTER_MS + AFTER_MS

    owner = pc.index_in(pieces["vehicle_id"], ordered.vehicle_ids).fill_null(-1).to_numpy()
    order = np.argsort(keys := _keys(owner, starts_of(pieces)), kind="stable")
    bounds = run_bounds(pc.list_value_length(pieces["entry_m"]).to_numpy())
    listed = np.empty(len(pieces), kernel.PIECE)
    listed["first"], listed["end"] = bounds[order], bounds[order + 1]
    for name, time_ms in (
        ("first_piece", contexts["start_ms"] - window_ms),
        ("end_piece", contexts["end_ms"]),
    ):
        contexts[name] = np.searchsorted(keys[order], _keys(vehicle, time_ms))

    spells = np.concatenate(list(_in_tasks(ordered, traces, contexts, listed, _passages(pieces))))
    columns = [
        ordered.vehicle_ids.take(vehicle[spells["trace"]]),
        *(spells[name].copy() for name in ("start_ms", "end_ms", "tracker", "state", "fixes")),
        *(spells[name].round(2).astype("f4") for name in ("distance_m", "matched_m", "reach_m")),
        *(
            degrees.round(6)
            for end in ("", "end_")
            for degrees in to_lon_lat(np.column_stack([spells[end + axis] for axis in "xyz"]))
        ),
    ]
    return pa.table(columns, schema=SPELLS)


def _in_tasks(
    fixes: SortedFixes, traces: np.ndarray, contexts: np.ndarray, *matches: np.ndarray
) -> Iterator[np.ndarray]:
    """A few fixes at a time, which stay in the processor's cache."""
    longest = int((traces["end"] - traces["first"]).max()) + 1
    room = [np.empty(longest, kind) for kind in (np.int64, np.int64, kernel.STEP)]
    room += [np.empty(3, kernel.POINT), spells := np.empty(longest + _FIXES_PER_TASK, kernel.SPELL)]
    firsts = np.flatnonzero(run_starts(traces["first"] // _FIXES_PER_TASK))
    for first, end in pairwise([*firsts, len(traces)]):
        first_row = traces["first"][first]
        records = fix_records(fixes, first_row, traces["end"][end - 1])
        ours = (traces[first:end].view(np.int64) - first_row).view(TRACE)
        found = spells[: kernel.write_spells(records, ours, contexts[first:end], *matches, *room)]
        found["trace"] += first
        yield found.copy()


def _keys(vehicle: np.ndarray, time_ms: np.ndarray) -> np.ndarray:
    """They sort by vehicle and then by minute."""
    return (vehicle.astype(np.int64) << 34) + time_ms // 60_000


def _passages(pieces: pa.Table) -> np.ndarray:
    entry_m, exit_m, entry_time, exit_time = (
        pc.list_flatten(pieces[name]) for name in PIECE_COLUMNS[2:]
    )
    passages = np.empty(len(entry_m), kernel.PASSAGE)
    passages["entry_ms"] = entry_time.cast(pa.int64()).to_numpy()
    passages["exit_ms"] = exit_time.cast(pa.int64()).to_numpy()
    passages["length_m"] = exit_m.to_numpy() - entry_m.to_numpy()
    return passages
