"""Find vehicles by a part of their id.

The catalog holds no ids. They are read from the files of spells, which are small, cover all
matched days and outlive the fixes, and from the archive's newest files, for what is unmatched.
"""

import threading
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from roadlake.archive.erased import Erased
from roadlake.archive.fixes import fixes_in, newest_files
from roadlake.archive.layer import Layer
from roadlake.base.clock import DAY_MS, Period
from roadlake.base.parallel import in_parallel
from roadlake.base.parquet import is_in
from roadlake.roads.result_files import read_rows
from roadlake.roads.trips.days import TripDay, TripDays

_NEWEST_FILES, _NEWEST_FIXES = 100, 1_000_000
_ROWS_BEFORE_MERGING = 1_000_000
_SEEN = pa.schema([("vehicle_id", pa.string()), ("last", pa.int64())])
_NOBODY = _SEEN.empty_table()


class VehicleSearch:
    """Of one profile. It keeps what it has read, and reads only the files that are new."""

    def __init__(self, days: TripDays, layers: Sequence[Layer]) -> None:
        self._days, self._layers, self._lock = days, layers, threading.Lock()
        self._versions: dict[int, int] = {}
        self._in_spells = _NOBODY
        self._in_archive: dict[str, pa.Table] = {}

    def find(self, text: str, most: int) -> pa.Table:
        """Each `vehicle_id` with its `last` time. The best fit comes first, and then the newest.

        It misses a vehicle that no run has followed yet, or that never sent two fixes in a row,
        unless it is among about a million of a layer's newest fixes.
        """
        with self._lock:
            self._follow_spells()
            self._follow_archive()
            sources = self._in_spells, _newest(list(self._in_archive.values()))
        # An erasure takes a while, and may be interrupted.
        with self._days.lake.catalog.read() as tx:
            erased = Erased.stored(tx)
        count = most + len(erased.erasures)
        best = _best(_newest([_best(seen, text, count) for seen in sources]), text, count)
        hits = erased.in_matches(best["vehicle_id"], best["last"], best["last"])
        is_erased = np.any([np.zeros(len(best), bool), *hits.values()], axis=0)
        return best.filter(~is_erased)[:most]

    def _follow_spells(self) -> None:
        with self._days.lake.catalog.read() as tx:
            versions = self._days.versions(tx)
        known, both = self._in_spells, versions.keys() | self._versions.keys()
        changed = [day for day in both if versions.get(day) != self._versions.get(day)]
        if not changed:
            return
        is_outdated = is_in(known["last"].to_numpy() // DAY_MS * DAY_MS, np.array(changed))
        fresh = self._read(changed)
        # A vehicle that has left its last day, as by an erasure, may be in any day before.
        lost = known.filter(is_outdated).join(fresh, "vehicle_id", right_suffix="_now")
        if pc.any(pc.less(lost["last_now"], lost["last"]).fill_null(True)).as_py():
            self._in_spells = self._read(list(versions))
        else:
            self._in_spells = _newest([known, fresh])
        self._versions = versions

    def _read(self, starts: list[int]) -> pa.Table:
        def read(day: TripDay) -> pa.Table:
            return _seen_in(
                read_rows(self._days.lake, day.files["spells"], ["vehicle_id", "end"])[0]
            )

        wanted, tables, rows = set(starts), [], 0
        days = self._days.within(Period(min(starts, default=0), max(starts, default=0) + 1))
        days = [day for day in days if day.start in wanted and "spells" in day.files]
        for table in in_parallel(read, days, lambda day: day.files["spells"].size):
            tables.append(table)
            if (rows := rows + len(table)) > _ROWS_BEFORE_MERGING:
                tables, rows = [_newest(tables)], 0
        return _newest(tables)

    def _follow_archive(self) -> None:
        known, current = self._in_archive, dict[str, pa.Table]()
        for layer in self._layers:
            newest = newest_files(layer, _NEWEST_FILES, _NEWEST_FIXES)
            current |= {path: known[path] for path in newest if path in known}
            new = {path: rows for path, rows in newest.items() if path not in known}
            for path, fixes in zip(new, fixes_in(layer, new, self._days.profile), strict=True):
                current[path] = _seen_in(fixes.select(["vehicle_id", "timestamp"]))
        self._in_archive = current


def _best(seen: pa.Table, text: str, count: int) -> pa.Table:
    lower, part = pc.utf8_lower(seen["vehicle_id"]), pc.utf8_lower(text.strip()).as_py()
    has_part = pc.match_substring(lower, part)
    seen, lower = seen.filter(has_part), lower.filter(has_part)
    fits = pc.equal(seen["vehicle_id"], text), pc.equal(lower, part), pc.starts_with(lower, part)
    ranked = seen.append_column("fit", [np.sum([each.to_numpy() for each in fits], axis=0)])
    keys = [("fit", "descending"), ("last", "descending"), ("vehicle_id", "ascending")]
    return seen.take(pc.select_k_unstable(ranked, count, keys)) if len(seen) else seen


def _seen_in(ids_and_times: pa.Table) -> pa.Table:
    return _newest([ids_and_times.rename_columns(_SEEN.names).cast(_SEEN).drop_null()])


def _newest(tables: list[pa.Table]) -> pa.Table:
    """A row for each vehicle."""
    rows = pa.concat_tables([_NOBODY, *tables]).group_by("vehicle_id", use_threads=False)
    return rows.aggregate([("last", "max")]).rename_columns(_SEEN.names)
