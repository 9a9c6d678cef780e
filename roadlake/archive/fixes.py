"""A layer's fixes by the minute, whatever its codec and index."""

from collections import Counter
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from roadlake.archive.formats import read_table
from roadlake.archive.layer import Layer
from roadlake.archive.minutes import minutes_in
from roadlake.archive.schema import coverage, index_entries
from roadlake.base.clock import DAY_MS, HOUR_MS, MINUTE_MS, Period
from roadlake.base.fixes import FIXES
from roadlake.lake.catalog.schema import files


def fixes_per_minute(layer: Layer, period: Period) -> Counter[int]:
    """An estimate from the catalog, for sizing batches."""
    counts: Counter[int] = Counter()
    for row in _coverage(layer, period):
        minutes = minutes_in(row.hour, row.minutes)
        counts.update(dict.fromkeys(minutes, -(-row.fixes // len(minutes))))
    return counts


def read_fixes(
    layer: Layer, minutes: set[int], keep: Callable[[pa.Table], pa.Table] = lambda fixes: fixes
) -> pa.Table:
    """The fixes in the minutes that start at these times, across tiles. `keep` filters them."""
    period = Period(min(minutes), max(minutes) + MINUTE_MS)
    paths = {
        row.path
        for row in _coverage(layer, period)
        if not minutes.isdisjoint(minutes_in(row.hour, row.minutes))
    }
    wanted = np.array(sorted(minutes)) // MINUTE_MS
    tables = [FIXES.empty_table()]
    for path in paths:
        fixes = layer.codec.fixes(read_table(layer.lake, path, layer.codec.fix_columns))
        minute = fixes["timestamp"].cast(pa.int64()).to_numpy() // MINUTE_MS
        tables.append(keep(fixes.filter(np.isin(minute, wanted))))
    return pa.concat_tables(tables)


def cells_with_fixes(tx: sa.Connection, layer: str, period: Period) -> list[tuple[int, str]]:
    """The day and tile of each cell that has a file with fixes in an hour of the period."""
    file_ids = sa.select(coverage.c.file_id).where(_touches(layer, period))
    entries = sa.select(*index_entries.c["window_start", "cell_tile"]).distinct()
    found = tx.execute(entries.where(index_entries.c.file_id.in_(file_ids)))
    return sorted({(start - start % DAY_MS, tile) for start, tile in found})


def _coverage(layer: Layer, period: Period) -> list[sa.Row]:
    hours = sa.select(coverage, files.c.path).join(files, files.c.id == coverage.c.file_id)
    return layer.readable_rows(hours.where(_touches(layer.name, period)))


def _touches(layer: str, period: Period) -> sa.ColumnElement[bool]:
    hour = coverage.c.hour
    return (coverage.c.layer == layer) & (hour > period.start - HOUR_MS) & (hour < period.end)
