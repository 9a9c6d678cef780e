"""Match fixes to roads: as whole traces, or window by window."""

import logging
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from roadlake.base.cores import usable_cores
from roadlake.base.fixes import UTC_TIME
from roadlake.maps.earth import to_lon_lat
from roadlake.maps.extent import is_outside
from roadlake.maps.graph import RoadGraph
from roadlake.maps.runs import expand_runs, run_bounds, run_starts, walk
from roadlake.matching.columns import fixes_table, pieces_table
from roadlake.matching.engine import Engine, builtin_engine
from roadlake.matching.kernels import records
from roadlake.matching.kernels.anchors import choose_anchors
from roadlake.matching.kernels.candidates import NEARBY
from roadlake.matching.kernels.path import MARK, SAMPLE, SPAN, VERTEX, Path
from roadlake.matching.kernels.pieces import Outputs, build_pieces
from roadlake.matching.network import network_of
from roadlake.matching.tables import MATCHED_FIXES, PIECES, Matches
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
    return match_sorted(graph, sort_fixes(fixes), settings, threads, engine)


def match_sorted(
    graph: RoadGraph,
    fixes: SortedFixes,
    settings: MatchingSettings,
    threads: int | None = None,
    engine: Engine = builtin_engine,
) -> Matches:
    return _match(graph, fixes, _Task(whole_traces(fixes), None), settings, threads, engine)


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
    tasks, parts = _split(work), []
    if len(tasks) == 1 and work.window_start_ms is None:  # Quicker than starting a thread.
        return _run(graph, fixes, work, settings, engine)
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
    network = network_of(graph)
    max_gap_ms, parking_ms = milliseconds(settings.max_gap), milliseconds(settings.parking)
    first_row = task.traces["first"][0]
    task_fixes = fix_records(fixes, first_row, task.traces["end"][-1])
    traces = (task.traces.view(np.int64) - first_row).view(records.TRACE)
    sizes = traces["end"] - traces["first"]

    places, most = np.zeros(len(task_fixes), records.PLACE), int(sizes.sum())
    kept, anchors = np.empty(most + 1, np.int64), np.empty(most, records.ANCHOR)
    found = np.empty(network.habits.most_roads, NEARBY)
    room = found, np.empty(longest := int(sizes.max()), np.int64)
    count = choose_anchors(network, task_fixes, traces, max_gap_ms, *room, kept, anchors, places)
    anchors = anchors[:count]

    stops, legs = engine(graph, anchors)
    if len(astray := np.flatnonzero(stops["reason"] == records.OFF_ROAD)):
        xyz_m = np.column_stack([anchors[axis][astray] for axis in "xyz"])
        stops["reason"][astray[is_outside(graph, *to_lon_lat(xyz_m))]] = records.OUTSIDE_MAP

    segments = legs["segment"]
    lines = np.abs(graph.segment_to_point[segments] - graph.segment_from_point[segments]).sum()
    path = Path(
        vertices=np.empty(lines + 1, VERTEX),
        spans=np.empty(len(legs), SPAN),
        marks=np.empty(longest + 1, MARK),
        samples=np.empty(longest, SAMPLE),
    )
    out = Outputs(
        places,
        pieces=np.empty(count, records.PIECE),
        passages=np.empty(count + len(legs), records.PASSAGE),
        stands=np.empty(most, records.STAND),
        disputes=np.empty(2 * count + len(legs), records.DISPUTE),
    )
    counts = build_pieces(
        network, task_fixes, traces, kept, anchors, stops, legs, max_gap_ms, parking_ms, path, out
    )
    out = Outputs(places, *(rows[:count] for rows, count in zip(out[1:], counts, strict=True)))

    trace, place = expand_runs(traces["own_end"] - traces["own_first"])
    rows = traces["own_first"][trace] + place
    return Matches(
        pieces_table(_keys(fixes, task, out.pieces["trace"]), out),
        fixes_table(_keys(fixes, task, trace), task_fixes["time_ms"][rows], places.take(rows)),
    )


def _keys(fixes: SortedFixes, task: _Task, trace: np.ndarray) -> list[pa.Array]:
    """The window and vehicle of rows that belong to these traces."""
    vehicle_ids = fixes.vehicle_ids.take(fixes.vehicle[task.traces["own_first"]][trace])
    if task.window_start_ms is None:
        return [pa.nulls(len(trace), UTC_TIME), vehicle_ids]
    return [pa.array(task.window_start_ms[trace], UTC_TIME), vehicle_ids]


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
