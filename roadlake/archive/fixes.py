"""A layer's fixes by the minute, whatever its codec and index."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from roadlake.archive.contents import mixed_files
from roadlake.archive.formats import read_table
from roadlake.archive.layer import Layer
from roadlake.archive.minutes import minutes_in
from roadlake.archive.schema import coverage, index_entries
from roadlake.base.clock import DAY_MS, HOUR_MS, MINUTE_MS, Period
from roadlake.base.fixes import FIXES
from roadlake.base.parallel import in_parallel
from roadlake.base.parquet import Among, is_among, is_in
from roadlake.codecs.vehicle_profiles import profiles_of
from roadlake.lake.catalog.schema import files
from roadlake.settings.choices import VehicleProfile

_FIX_BYTES = 64


def fixes_per_minute(layer: Layer, period: Period) -> Counter[int]:
    """An estimate from the catalog, for sizing batches."""
    counts: Counter[int] = Counter()
    for row in _coverage(layer, period):
        minutes = minutes_in(row.hour, row.minutes)
        counts.update(dict.fromkeys(minutes, -(-row.fixes // len(minutes))))
    return counts


def read_fixes(
    layer: Layer,
    minutes: set[int],
    vehicles: Collection[str] | None = None,
    profile: VehicleProfile | None = "car",
) -> Iterator[pa.Table]:
    """File by file, the fixes in the minutes that start at these times, across tiles.

    They are those of one profile, or with None all.
    """
    settings = layer.settings
    if profile and profile not in (settings.profiles or ("car",)):
        return
    period = Period(min(minutes), max(minutes) + MINUTE_MS)
    rows_by_path = {
        row.path: row.rows
        for row in _coverage(layer, period)
        if not minutes.isdisjoint(minutes_in(row.hour, row.minutes))
    }
    wanted = np.array(sorted(minutes)) // MINUTE_MS
    among = None if vehicles is None else Among("vehicle_id", vehicles)
    # Only then are a file's rows the fixes themselves.
    in_file = among if settings.holds_single_fixes else None
    for fixes in fixes_in(layer, rows_by_path, profile, in_file):
        is_ours = is_in(fixes["timestamp"].cast(pa.int64()).to_numpy() // MINUTE_MS, wanted)
        yield fixes.filter(is_ours & is_among(fixes, among) if among and not in_file else is_ours)


def newest_files(layer: Layer, most_files: int, most_fixes: int) -> dict[str, int]:
    """The paths of those with the newest fixes, each with its rows. One may pass `most_fixes`."""
    hours = sa.select(*files.c["path", "rows"], coverage.c.fixes)
    hours = hours.join_from(coverage, files, files.c.id == coverage.c.file_id)
    hours = hours.where(coverage.c.layer == layer.name).limit(most_files)
    found, count = {}, 0
    newest_first = coverage.c.hour.desc(), coverage.c.minutes.desc(), files.c.id
    for row in layer.readable_rows(hours.order_by(*newest_first)):
        if count < most_fixes:
            found[row.path], count = row.rows, count + row.fixes
    return found


def fixes_in(
    layer: Layer,
    rows_by_path: Mapping[str, int],
    profile: VehicleProfile | None,
    among: Among | None = None,
) -> Iterator[pa.Table]:
    """A table for each of these files. `among` chooses their records."""
    settings = layer.settings
    read = partial(read_table, layer.lake, columns=layer.codec.fix_columns, among=among)
    for table in in_parallel(read, rows_by_path, lambda path: _FIX_BYTES * rows_by_path[path]):
        fixes = layer.codec.fixes(table)
        if profile and settings.fields.profile:
            fixes = fixes.filter(pc.equal(profiles_of(fixes, settings.default_profile), profile))
        yield fixes.select(FIXES.names)


def cells_with_fixes(tx: sa.Connection, layer: str, period: Period) -> list[tuple[int, str]]:
    """The day and tile of each cell that has a file with fixes in an hour of the period."""
    file_ids = sa.select(coverage.c.file_id).where(_touches(layer, period))
    entries = sa.select(*index_entries.c["window_start", "cell_tile"]).distinct()
    found = tx.execute(entries.where(index_entries.c.file_id.in_(file_ids)))
    return sorted({(start - start % DAY_MS, tile) for start, tile in found})


def has_mixed_fixes(tx: sa.Connection, layer: str, period: Period) -> bool:
    """Whether fixes of an hour of the period have yet to be sorted into their cells."""
    ours = sa.exists().where(coverage.c.file_id == files.c.id, _touches(layer, period))
    return tx.execute(mixed_files(layer).where(ours).limit(1)).first() is not None


def _coverage(layer: Layer, period: Period) -> list[sa.Row]:
    hours = sa.select(coverage, *files.c["path", "rows"])
    hours = hours.join(files, files.c.id == coverage.c.file_id)
    return layer.readable_rows(hours.where(_touches(layer.name, period)))


def _touches(layer: str, period: Period) -> sa.ColumnElement[bool]:
    hour = coverage.c.hour
    return (coverage.c.layer == layer) & (hour > period.start - HOUR_MS) & (hour < period.end)
