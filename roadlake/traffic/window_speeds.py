"""Measured speeds by window, kept in memory between forecasts."""

import threading
from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise

import numpy as np
import pyarrow as pa

from roadlake.base.clock import Period
from roadlake.base.parquet import Among, ranks_of
from roadlake.maps.runs import run_starts
from roadlake.roads.result_files import starts_of
from roadlake.roads.results import Results

#: A window has an array of these, by ascending segment.
MEASURED = np.dtype(
    [
        ("segment", "i4"),
        *((name, "f4") for name in ("distance_m", "duration_s")),
        *((name, "u2") for name in ("traversals", "vehicles")),
    ]
)
_VALUES = list(MEASURED.names or ())
_COLUMNS = ["window_start", *_VALUES]
_MOST_KEPT = 8_000_000


class WindowSpeeds:
    """Only the windows that are new or have changed are read again."""

    def __init__(self, results: Results) -> None:
        self._results, self._lock = results, threading.Lock()
        #: By start, with what the catalog said of each. Those used last come last.
        self._kept: dict[int, tuple[object, np.ndarray]] = {}

    def within(self, period: Period, few: np.ndarray | None = None) -> dict[int, np.ndarray]:
        """By ascending start. A `few` ascending segments are numbered from 0."""
        results = self._results
        with self._lock:
            # Read before the rows, so that a window which changes meanwhile is read again.
            totals = results.totals_by_window(period, "speeds")
            parts = results.parts("speeds", period)
            states: dict[int, list[object]] = {start: [sums] for start, sums in totals.items()}
            for part in parts:
                for start in states.keys() & part.starts:
                    states[start].append(part.file_id)
            if sum(part.rows for part in parts) > _MOST_KEPT:
                among = None if few is None else Among("segment", few.tolist())
                found = split_windows(results.read_each(parts, among, _COLUMNS))
            else:
                found = self._through_memory(states)
        if few is None:
            return found
        few = few.astype(np.int32)
        return {start: _of_few(rows, few) for start, rows in found.items()}

    def _through_memory(self, states: dict[int, list[object]]) -> dict[int, np.ndarray]:
        kept, results = self._kept, self._results
        lacking = [s for s, state in states.items() if s not in kept or kept[s][0] != state]
        if lacking:
            parts = results.parts_of("speeds", lacking)
            read = split_windows(results.read_each(parts, None, _COLUMNS))
            kept.update({s: (states[s], read.get(s, np.empty(0, MEASURED))) for s in lacking})
        kept.update({start: kept.pop(start) for start in states})
        found = {start: kept[start][1] for start in states}
        excess = sum(len(rows) for _, rows in kept.values()) - _MOST_KEPT
        while excess > 0:
            excess -= len(kept.pop(next(iter(kept)))[1])
        return found


def split_windows(tables: Iterable[pa.Table]) -> dict[int, np.ndarray]:
    """By ascending start."""
    parts = defaultdict(list)
    for table in filter(len, tables):
        rows = np.empty(len(table), MEASURED)
        for name in _VALUES:
            values = table[name].to_numpy()
            rows[name] = np.minimum(values, 0xFFFF) if MEASURED[name] == "u2" else values
        order = np.argsort(ranks_of(table["window_start"]), kind="stable")
        starts = starts_of(table)[order]
        for first, end in pairwise([*np.flatnonzero(run_starts(starts)), len(rows)]):
            parts[int(starts[first])].append(rows.take(order[first:end]))
    return {start: _merged(parts[start]) for start in sorted(parts)}


def _merged(parts: list[np.ndarray]) -> np.ndarray:
    rows = parts[0] if len(parts) == 1 else np.concatenate(parts)
    if (np.diff(rows["segment"]) > 0).all():
        return rows
    return rows.take(np.argsort(rows["segment"], kind="stable"))


def _of_few(rows: np.ndarray, few: np.ndarray) -> np.ndarray:
    if not len(rows):
        return rows
    place = np.minimum(np.searchsorted(rows["segment"], few), len(rows) - 1)
    found = rows.take(place[is_found := rows["segment"][place] == few])
    found["segment"] = np.flatnonzero(is_found)
    return found
