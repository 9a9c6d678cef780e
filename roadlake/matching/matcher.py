"""Match fixes to roads: as whole traces, or window by window."""

import logging
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from roadlake.base.cores import usable_cores
from roadlake.base.fixes import UTC_TIME
from roadlake.maps.graph import RoadGraph
from roadlake.maps.runs import expand_runs, run_bounds, run_starts, walk
from roadlake.matching.engine import Engine, builtin_engine
from roadlake.matching.kernels import records
from roadlake.matching.kernels.anchors import choose_anchors
from roadlake.matching.kernels.candidates import MOST_ROADS, NEARBY
from roadlake.matching.kernels.path import SAMPLE, SPAN, VERTEX, Path
from roadlake.matching.kernels.pieces import build_pieces
from roadlake.matching.tables import FAILED_REASON, MATCHED_FIXES, PIECES, Matches
from roadlake.matching.traces import (
    SortedFixes,
    fix_records,
    sort_fixes,
    whole_traces,
    window_traces,
)
from roadlake.settings.base import milliseconds
from roadlake.settings.matching import MatchingSettings

log = logging.getLogger(__name__)

_FIXES_PER_TASK = 50_000
_TASKS_PER_REPORT = 40


class _Task(NamedTuple):
    traces: np.ndarray
    window_start_ms: np.ndarray | None


def match_traces(
    graph: RoadGraph,
    fixes: pa.Table,
    settings: MatchingSettings,
    threads: int | None = None,
    engine: Engine = builtin_engine,
) -> Matches:
    """Match each vehicle's fixes as a whole. They may come in any order, with repeats."""
    ordered = sort_fixes(fixes)
    return _match(graph, ordered, _Task(whole_traces(ordered), None), settings, threads, engine)


def match_windows(
    graph: RoadGraph,
    fixes: pa.Table,
    window_starts_ms: np.ndarray,
    settings: MatchingSettings,
    threads: int | None = None,
    engine: Engine = builtin_engine,
    wanted: np.ndarray | None = None,
) -> Matches:
    """Match the steps that end in each of the windows.

    The rows of a window depend only on the set of fixes from `max_gap` before its start until
    just under `parking` after its end, all of which must be given. `wanted` has a flag for each
    fix, alike within a vehicle and window; the other fixes serve only as margins.
    """
    ordered = sort_fixes(fixes)
    traces, starts_ms = window_traces(ordered, np.asarray(window_starts_ms, np.int64), settings)
    if wanted is not None:
        chosen = wanted[ordered.source_row[traces["own_first"]]]
        traces, starts_ms = traces[chosen], starts_ms[chosen]
    return _match(graph, ordered, _Task(traces, starts_ms), settings, threads, engine)


def _match(
    graph: RoadGraph,
    fixes: SortedFixes,
    work: _Task,
    settings: MatchingSettings,
    threads: int | None,
    engine: Engine,
) -> Matches:
    if len(work.traces) == 0:
        return Matches(PIECES.empty_table(), MATCHED_FIXES.empty_table())
    tasks = _split(work)
    parts = []
    pool = ThreadPoolExecutor(threads or usable_cores())
    try:
        for part in pool.map(lambda task: _run(graph, fixes, task, settings, engine), tasks):
            parts.append(part)
            # For windows, the caller knows how much more is to come.
            if work.window_start_ms is None and len(parts) % _TASKS_PER_REPORT == 0:
                log.info("Matched %d%% of the fixes", 100 * len(parts) // len(tasks))
        tables = map(pa.concat_tables, zip(*parts, strict=True))
        return Matches(*(_by_window(table, pool) for table in tables))
    finally:
        pool.shutdown(cancel_futures=True)


def _split(work: _Task) -> list[_Task]:
    before = run_bounds(work.traces["end"] - work.traces["first"])[:-1]
    firsts = np.flatnonzero(run_starts(before // _FIXES_PER_TASK))
    starts_ms = work.window_start_ms
    return [
        _Task(work.traces[first:end], None if starts_ms is None else starts_ms[first:end])
        for first, end in zip(firsts, [*firsts[1:], len(before)], strict=True)
    ]


def _run(
    graph: RoadGraph, fixes: SortedFixes, task: _Task, settings: MatchingSettings, engine: Engine
) -> Matches:
    network = records.network_of(graph)
    max_gap_ms, parking_ms = milliseconds(settings.max_gap), milliseconds(settings.parking)
    first_row = task.traces["first"][0]
    task_fixes = fix_records(fixes, first_row, task.traces["end"][-1])
    traces = (task.traces.view(np.int64) - first_row).view(records.TRACE)
    sizes = traces["end"] - traces["first"]

    places = np.zeros(len(task_fixes), records.PLACE)
    kept, anchors = np.empty(sizes.sum(), np.int64), np.empty(sizes.sum(), records.ANCHOR)
    found = np.empty(MOST_ROADS, NEARBY)
    count = choose_anchors(network, task_fixes, traces, max_gap_ms, found, kept, anchors, places)
    anchors = anchors[:count]

    stops, legs = engine(graph, anchors)

    segments = legs["segment"]
    lines = np.abs(graph.segment_to_point[segments] - graph.segment_from_point[segments]).sum()
    path = Path(
        np.empty(lines + 1, VERTEX), np.empty(len(legs), SPAN), np.empty(sizes.max(), SAMPLE)
    )
    pieces, passages = np.empty(count, records.PIECE), np.empty(count + len(legs), records.PASSAGE)
    piece_count, passage_count = build_pieces(
        network, task_fixes, traces, kept, anchors, stops, legs, max_gap_ms, parking_ms,
        path, places, pieces, passages,
    )  # fmt: skip

    trace, place = expand_runs(traces["own_end"] - traces["own_first"])
    rows = traces["own_first"][trace] + place
    pieces = pieces[:piece_count]
    return Matches(
        _pieces_table(_keys(fixes, task, pieces["trace"]), pieces, passages[:passage_count]),
        _fixes_table(_keys(fixes, task, trace), task_fixes["time_ms"][rows], places.take(rows)),
    )


def _keys(fixes: SortedFixes, task: _Task, trace: np.ndarray) -> list[pa.Array]:
    """The window and vehicle of rows that belong to these traces."""
    vehicle_ids = fixes.vehicle_ids.take(fixes.vehicle[task.traces["own_first"]][trace])
    if task.window_start_ms is None:
        return [pa.nulls(len(trace), UTC_TIME), vehicle_ids]
    return [pa.array(task.window_start_ms[trace], UTC_TIME), vehicle_ids]


def _pieces_table(keys: list[pa.Array], pieces: np.ndarray, passages: np.ndarray) -> pa.Table:
    bounds = pa.array(run_bounds(pieces["passages"]), pa.int32())

    def lists(values: np.ndarray, name: str) -> pa.ListArray:
        kind = PIECES.field(name).type
        return pa.ListArray.from_arrays(bounds, pa.array(values.copy(), kind.value_type), kind)

    columns = [
        *keys,
        np.arange(len(pieces)) - np.searchsorted(pieces["trace"], pieces["trace"]),
        pieces["start_ms"].copy(),
        pieces["end_ms"].copy(),
        pieces["fixes"].copy(),
        pieces["distance_m"].round(2),
        pieces["confidence"].round(3),
        pieces["continues"].copy(),
        lists(passages["segment"], "segments"),
        lists(passages["entry_m"], "entry_m"),
        lists(passages["exit_m"], "exit_m"),
        lists(passages["entry_ms"], "entry_time"),
        lists(passages["exit_ms"], "exit_time"),
        lists(passages["measured_m"], "measured_m"),
        lists(passages["measured_s"], "measured_s"),
    ]
    return pa.table(columns, schema=PIECES)


def _fixes_table(keys: list[pa.Array], time_ms: np.ndarray, places: np.ndarray) -> pa.Table:
    unmatched = places["reason"] != records.MATCHED
    columns = [
        *keys,
        time_ms,
        pa.array(places["segment"].copy(), mask=unmatched),
        pa.array(places["offset_m"].copy(), mask=unmatched),
        pa.array(places["distance_m"].round(1), mask=unmatched),
        pa.array([*records.REASONS, FAILED_REASON], pa.string()).take(places["reason"].copy()),
    ]
    return pa.table(columns, schema=MATCHED_FIXES)


def _by_window(table: pa.Table, pool: ThreadPoolExecutor) -> pa.Table:
    """Reorder rows that are sorted by vehicle and time."""
    if table["window_start"].null_count:
        return table
    start_ms = table["window_start"].cast(pa.int64()).to_numpy()
    if np.all(start_ms[1:] >= start_ms[:-1]):
        return table
    firsts = np.flatnonzero(run_starts(start_ms))
    order = np.argsort(start_ms[firsts], kind="stable")
    rows, _ = walk(firsts[order], np.append(firsts[1:], len(table))[order] - 1)
    return pa.table(
        list(pool.map(lambda column: column.take(rows), table.columns)), schema=table.schema
    )
