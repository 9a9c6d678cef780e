"""Give results better files: merged, without replaced rows, and in today's layout."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import pyarrow as pa
import sqlalchemy as sa

from roadlake.base.clock import DAY_MS, Period
from roadlake.base.failures import Failures
from roadlake.base.portions import split_by_size
from roadlake.errors import ConflictError
from roadlake.lake.catalog.schema import files
from roadlake.lake.files import is_live
from roadlake.lake.merging import due_for_rewrite, worth_merging
from roadlake.maps.graph import RoadGraph
from roadlake.roads.base_maps import Maps
from roadlake.roads.positions import with_positions
from roadlake.roads.products import STORED, products_of
from roadlake.roads.result_files import Draft, ResultFile, drafting
from roadlake.roads.results import Results, in_period, of_files
from roadlake.roads.schema import results as result_rows
from roadlake.roads.shard_results import discard, overtaken

log = logging.getLogger(__name__)

_COMPACT_BYTES = 16 << 20
_FILES_AT_ONCE = 500
_LEAST_SHARE_CURRENT = 0.5


def compact_results(results: Results, since_ms: int) -> int:
    """Merge the small files of days that got one since then; returns how many fewer."""
    lake, set_id = results.lake, results.result_set.id
    with lake.catalog.write() as tx:
        discard(tx, lake, overtaken)
    recent = sa.select(files.c.id).where(is_live, files.c.state_since >= since_ms)
    changed = sa.select(*result_rows.c["kind", "start"]).filter_by(result_set=set_id)
    changed = changed.where(result_rows.c.file_id.in_(recent))
    saved, failures = 0, Failures()
    for kind, day in sorted({(k, s - s % DAY_MS) for k, s in lake.catalog.rows(changed)}):
        for group in _worth_it(results.parts(kind, Period(day, day + DAY_MS))):
            saved += _merge(results, kind, group, failures, least=min(len(group), 2))
    failures.raise_any()
    return saved


def rewrite_old_results(results: Results, maps: Maps, at_once: bool) -> None:
    """Give the first release's files today's layout and columns."""
    lake, result_set, failures = results.lake, results.result_set, Failures()
    for file in due_for_rewrite(lake, result_set.id, list(STORED), at_once):
        with lake.catalog.read() as tx:
            parts = results.find(tx, file.kind, of_files([file.id]))
        with failures.noting():
            graph = maps.graph(result_set.map_id) if file.kind == "fixes" else None
            _merge(results, file.kind, parts, failures, graph=graph)
    failures.raise_any()


def outdated(results: Results, tx: sa.Connection, kind: str, period: Period) -> list[ResultFile]:
    """The parts whose file also holds rows that have been replaced."""
    parts = results.find(tx, kind, in_period(period))
    return [part for part in parts if part.rows != part.stored_rows]


def purge(results: Results, kind: str, period: Period) -> None:
    """Rewrite the outdated files, for readers who take a file as a whole."""
    with results.lake.catalog.read() as tx:
        parts = outdated(results, tx, kind, period)
    failures = Failures()
    for part in parts:
        _merge(results, kind, [part], failures)
    failures.raise_any()


def swap_files(
    results: Results, tx: sa.Connection, kind: str, parts: list[ResultFile], drafts: list[Draft]
) -> None:
    """The drafts take the place of these whole files, unless one of them has changed."""
    ids, starts = {part.file_id for part in parts}, {s for part in parts for s in part.starts}
    results.check_unchanged(tx, kind, of_files(ids), parts)
    tx.execute(result_rows.delete().where(of_files(ids)))
    results.drop_unused(tx, ids)
    results.add(tx, drafts, starts)


def _worth_it(parts: list[ResultFile]) -> Iterator[list[ResultFile]]:
    for group in split_by_size(parts, _current_bytes, _COMPACT_BYTES, _FILES_AT_ONCE):
        merged = worth_merging(group, _current_bytes)
        yield from [merged] if merged else []
        stale = (part for part in group if part.rows < _LEAST_SHARE_CURRENT * part.stored_rows)
        yield from ([part] for part in stale if part not in merged)


def _current_bytes(part: ResultFile) -> int:
    return part.size * part.rows // part.stored_rows


def _merge(
    results: Results,
    kind: str,
    listed: list[ResultFile],
    failures: Failures,
    least: int = 1,
    graph: RoadGraph | None = None,
) -> int:
    """With a graph, fixes get their positions anew."""
    parts, tables = failures.read_sound(listed, partial(results.read, columns=STORED[kind].names))
    if len(parts) < least:
        return 0
    shared = min((table.column_names for table in tables), key=len)
    rows = pa.concat_tables(table.select(shared) for table in tables)
    lake = results.lake
    merged = products_of(None, **{kind: with_positions(graph, rows) if graph else rows})
    with suppress(ConflictError), drafting(lake, results.result_set.id, [merged]) as drafts:
        with lake.catalog.write() as tx:
            swap_files(results, tx, kind, parts, drafts)
            results.tally(tx, parts[0].starts)
        log.info("Merged %d files of %s", len(parts), kind)
        return len(parts) - 1
    return 0
