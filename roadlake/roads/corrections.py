"""Change the rows of some vehicles in windows that are matched, and leave the others' alone.

Speeds are sums, so the same commit corrects them by the difference. Only a queue is no sum: where
these vehicles may sway one, the window is left to be measured whole.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from roadlake.base.clock import DAY_MS, Period
from roadlake.base.parallel import in_parallel
from roadlake.base.parquet import Among, is_among, is_in
from roadlake.errors import ConflictError
from roadlake.matching.tables import PIECES, Matches
from roadlake.roads.changes import Change, note_changes, shift_changes
from roadlake.roads.compaction import swap_files
from roadlake.roads.products import STORED, product_of, products_of
from roadlake.roads.queues import possible_queues, touched_windows
from roadlake.roads.result_files import (
    Draft,
    ResultFile,
    drafting,
    ranges_of,
    read_rows,
    starts_of,
    values_by_window,
)
from roadlake.roads.results import Results, of_files, of_windows
from roadlake.roads.schema import results as result_rows
from roadlake.roads.schema import shard_results, trip_days, windows
from roadlake.roads.shard_results import discard
from roadlake.roads.speeds import SPEEDS, STAND_COLUMNS, add_up, moving_speeds, negated
from roadlake.roads.stages import KINDS
from roadlake.roads.trace_keys import TraceKeys
from roadlake.roads.windows import cannot_be_measured, match_along

_NO_PIECES = PIECES.empty_table()


@dataclass(frozen=True)
class _Speeds:
    """What becomes of the speeds of some windows, if their counters are still the same."""

    #: Each window's `matched` and `measured`.
    counters: dict[int, tuple[int, int]]
    #: All rows of the windows that change.
    rows: pa.Table
    segments: dict[int, list[int]]
    with_queues: set[int]


def replace_vehicles(results: Results, changes: Mapping[int, Change], fresh: Matches) -> None:
    """Store the new matches of the changed vehicles. Their old rows stay in their files, marked."""
    lake, keys = results.lake, TraceKeys.of_changes(changes, results.result_set.window_ms)
    with lake.catalog.read() as tx:
        counters = _counters(results, tx, list(changes))
        parts = {kind: results.find(tx, kind, of_windows(changes)) for kind in KINDS["matched"]}
    if any(counters.get(start, (0,))[0] != change.after for start, change in changes.items()):
        raise ConflictError("Another run matched the same windows first.")
    read = partial(_rows_of, results, keys, keys.changed(changes))
    old = {kind: list(in_parallel(read, parts[kind])) for kind in parts}
    gone = pa.concat_tables([_NO_PIECES, *(table for table, _ in old["pieces"])])
    speeds = _corrected(results, counters, gone, fresh.pieces)
    products = products_of(fresh, speeds=speeds.rows)
    with drafting(lake, results.result_set.id, [products]) as drafts, lake.catalog.write() as tx:
        _check_counters(results, tx, speeds)
        for kind in parts:
            results.check_unchanged(tx, kind, of_windows(changes), parts[kind])
            for part, (table, numbers) in zip(parts[kind], old[kind], strict=True):
                _mark_replaced(results, tx, kind, part, table, numbers)
        for start, change in changes.items():
            if not results.advance(tx, "matched", start, change.counter):
                raise ConflictError("The fixes of a window expired meanwhile.")
        _follow(results, tx, speeds, changes, drafts)


def remove_rows(
    results: Results, kind: str, file_id: str, unwanted: Callable[[pa.Table], np.ndarray]
) -> pa.Table | None:
    """Replace a file of matches by one without these rows, and without those replaced earlier.

    Returns the rows that counted until now.
    """
    lake, set_id = results.lake, results.result_set.id
    with lake.catalog.read() as tx:
        parts = results.find(tx, kind, of_files([file_id]))
        counters = _counters(results, tx, parts[0].starts if parts else [])
    if not parts:
        with lake.catalog.write() as tx:  # A shard's file. It is simply matched again.
            if not tx.scalar(sa.select(shard_results.c.start).filter_by(file_id=file_id)):
                raise ConflictError("Another run replaced the same results first.")
            discard(tx, lake, shard_results.c.result_set == set_id)
        return None
    table = results.read(parts[0], STORED[kind].names)
    gone = table.filter(is_gone := unwanted(table))
    if not len(gone) and parts[0].rows == parts[0].stored_rows:
        return None
    changes = {
        start: Change(counters[start][0], counters[start][0] + 1, vehicles)
        for start, vehicles in values_by_window(gone, "vehicle_id").items()
    }
    counters = {start: counters[start] for start in changes}
    speeds = _corrected(results, counters, gone if kind == "pieces" else _NO_PIECES, _NO_PIECES)
    products = products_of(None, **{kind: table.filter(~is_gone)}, speeds=speeds.rows)
    with drafting(lake, set_id, [products]) as drafts, lake.catalog.write() as tx:
        _check_counters(results, tx, speeds)
        swap_files(results, tx, kind, parts, [d for d in drafts if d.file.kind == kind])
        raised = {name: windows.c[name] + 1 for name in ("changes", "matched")}
        for start, change in changes.items():
            tx.execute(windows.update().filter_by(result_set=set_id, start=start).values(raised))
            shift_changes(tx, set_id, start)
            match_along(tx, set_id, start, change.vehicles)
        _follow(results, tx, speeds, changes, [d for d in drafts if d.file.kind != kind])
        results.tally(tx, parts[0].starts)
    return gone


def _counters(results: Results, tx: sa.Connection, starts: list[int]) -> dict[int, tuple[int, int]]:
    found = sa.select(*windows.c["start", "matched", "measured"]).where(windows.c.start.in_(starts))
    rows = tx.execute(found.filter_by(result_set=results.result_set.id))
    return {start: (matched, measured) for start, matched, measured in rows}


def _check_counters(results: Results, tx: sa.Connection, speeds: _Speeds) -> None:
    if _counters(results, tx, list(speeds.counters)) != speeds.counters:
        raise ConflictError("Another run changed the same windows first.")


def _rows_of(
    results: Results, keys: TraceKeys, changed: np.ndarray, part: ResultFile
) -> tuple[pa.Table, np.ndarray]:
    table, numbers = read_rows(results.lake, part, among=Among("vehicle_id", keys.vehicles))
    is_ours = is_in(keys.of(table, "window_start"), changed)
    return table.filter(is_ours), numbers[is_ours]


def _corrected(
    results: Results, counters: dict[int, tuple[int, int]], gone: pa.Table, come: pa.Table
) -> _Speeds:
    """Windows whose speeds are behind their matches are left to be measured whole."""
    current = [start for start, (matched, measured) in counters.items() if matched == measured]
    open_to_it = sa.select(windows.c.start).filter_by(result_set=results.result_set.id)
    open_to_it = open_to_it.where(windows.c.start.in_(current), ~cannot_be_measured)
    current = results.lake.catalog.values(open_to_it)
    with_queues = _with_queues(results, current, gone, come)
    difference = add_up([moving_speeds(come), negated(moving_speeds(gone))])
    ours = Among("window_start", sorted(set(current) - with_queues))
    segments = values_by_window(
        difference := difference.filter(is_among(difference, ours)), "segment"
    )
    rows = add_up([results.read_windows("speeds", segments, SPEEDS), difference])
    return _Speeds(counters, rows.filter(pc.field("vehicles") > 0), segments, with_queues)


def _with_queues(results: Results, starts: list[int], gone: pa.Table, come: pa.Table) -> set[int]:
    """Those of these windows in which the pieces pass a place where a queue may stand."""
    if not starts or not len(changed := pa.concat_tables([gone, come])):
        return set()
    totals = results.totals_by_window(Period(min(starts), max(starts) + 1), "pieces")
    parts = results.parts_of("pieces", [s for s in starts if s in totals and totals[s]["stands"]])
    tables = [come.select(STAND_COLUMNS), *results.read_each(parts, columns=STAND_COLUMNS)]
    return touched_windows(possible_queues(pa.concat_tables(tables)), changed) & set(starts)


def _mark_replaced(
    results: Results,
    tx: sa.Connection,
    kind: str,
    part: ResultFile,
    gone: pa.Table,
    numbers: np.ndarray,
) -> None:
    starts = starts_of(gone)
    for start, lost in product_of(kind, gone).totals_by_window().items():
        ours = {"result_set": results.result_set.id, "kind": kind, "start": start}
        ours["file_id"] = part.file_id
        row = tx.execute(result_rows.select().filter_by(**ours)).one()
        (totals := Counter(row.totals)).subtract(lost)
        replaced = [*(row.replaced or ()), *ranges_of(numbers[starts == start])]
        rest = result_rows.update().values(totals=totals, replaced=replaced)
        tx.execute((rest if totals["rows"] else result_rows.delete()).filter_by(**ours))
    results.drop_unused(tx, {part.file_id})


def _follow(
    results: Results,
    tx: sa.Connection,
    speeds: _Speeds,
    changes: Mapping[int, Change],
    drafts: list[Draft],
) -> None:
    """Commit the drafts and the speeds, and tell the load and the trips what they have to do."""
    results.forget(tx, KINDS["measured"], speeds.segments)
    results.add(tx, drafts, changes)
    to_load = {}
    for start, change in changes.items():
        if speeds.counters[start][1] == change.after and start not in speeds.with_queues:
            results.advance(tx, "measured", start, change.counter)
            segments = speeds.segments.get(start, ())
            to_load[start] = Change(change.after, change.counter, change.vehicles, segments)
    note_changes(tx, results.result_set.id, "loaded", to_load)
    followed = sa.select(trip_days.c.start).filter_by(result_set=results.result_set.id)
    days = set(tx.scalars(followed.where(trip_days.c.start.in_({s - s % DAY_MS for s in changes}))))
    to_follow = {start: each for start, each in changes.items() if start - start % DAY_MS in days}
    note_changes(tx, results.result_set.id, "trips", to_follow)
    results.tally(tx, changes)
