"""Read the fixes of some windows, match them, and store the matches."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from roadlake.base.clock import MINUTE_MS, Period
from roadlake.base.fixes import FIXES
from roadlake.base.parquet import is_in
from roadlake.base.retry import despite_conflicts
from roadlake.base.shards import WHOLE, Shard
from roadlake.lake.catalog.database import rows_among
from roadlake.lake.files import Lake
from roadlake.matching.matcher import match_windows
from roadlake.matching.tables import MATCHED_FIXES, PIECES, Matches
from roadlake.roads.base_maps import Maps
from roadlake.roads.changes import Change, changes_between, has_changed_vehicles
from roadlake.roads.corrections import replace_vehicles
from roadlake.roads.fix_source import FixSource
from roadlake.roads.positions import positioned
from roadlake.roads.products import is_failed, products_of
from roadlake.roads.recipe import settings_of
from roadlake.roads.result_files import starts_of, values_by_window
from roadlake.roads.result_sets import ResultSet, ResultSets
from roadlake.roads.results import Counters, Results, in_portions
from roadlake.roads.schema import unfinished, windows, within
from roadlake.roads.splitting import of_vehicles_in, parts_of, split_fixes
from roadlake.roads.trace_keys import TraceKeys
from roadlake.roads.windows import reopen_failed
from roadlake.settings.matching import MatchingSettings

log = logging.getLogger(__name__)

FIXES_AT_ONCE = 1_000_000
# A fix that is only read, as a margin, takes about a third of the memory of one that is matched.
_MARGINS_PER_FIX = 3


@dataclass(frozen=True)
class Matcher:
    sets: ResultSets
    maps: Maps
    source: FixSource
    settings: MatchingSettings
    result_set: ResultSet
    shard: Shard

    def portions(self, due: Counters) -> Iterator[Counters]:
        return in_portions(due, fixes_by_window(self.source, self.result_set, due), FIXES_AT_ONCE)

    def late_portions(self, due: Counters) -> list[Counters]:
        """Of the windows that have late data. Traces that keep failing hold up no others."""
        set_id, period = self.result_set.id, Period(min(due), max(due) + 1)
        late = sa.select(windows.c.start, windows.c.failures).filter_by(result_set=set_id)
        late = late.where(unfinished, within(windows.c.start, period), has_changed_vehicles)
        failures = {
            start: count for start, count in self.sets.lake.catalog.rows(late) if start in due
        }
        if not failures:
            return []
        due = {start: counter for start, counter in due.items() if start in failures}
        sizes = fixes_by_window(self.source, self.result_set, due) | self._sizes(self._changes(due))
        groups = ({s: n for s, n in due.items() if bool(failures[s]) == b} for b in (False, True))
        return [portion for some in groups for portion in in_portions(some, sizes, FIXES_AT_ONCE)]

    def match_late(self, counters: Counters) -> None:
        """Only the changed vehicles, if they are known and fit in memory. No shard splits them."""

        def attempt() -> None:
            due = {s: n for s, n in self._matched(counters).items() if n < counters[s]}
            changes = self._changes({start: counters[start] for start in due})
            few = {s: changes[s] for s, n in self._sizes(changes).items() if n <= FIXES_AT_ONCE}
            if few:
                self._match_vehicles(few)
            if others := {start: counters[start] for start in due if start not in few}:
                whole = replace(self, shard=WHOLE)
                for portion in whole.portions(others):
                    whole.match_windows(portion, lambda *_: None)

        despite_conflicts(attempt)

    def match_windows(self, counters: Counters, carried: "Carried") -> None:
        """Match and store all vehicles. Those of a large window take turns."""
        starts, results = sorted(counters), Results(self.sets.lake, self.result_set)
        minutes = _minutes_read(self.result_set, starts)
        shards = parts_of(self.shard, self._parts_needed(starts, minutes))
        with split_fixes(partial(self.source.read, minutes), shards) as fixes_of:

            def matches() -> Iterator[Matches]:
                for number, shard in enumerate(shards, 1):
                    fixes = partial(fixes_of, shard)
                    found = carried(self, starts, shard, fixes) or self.match_fixes(fixes(), starts)
                    self._reopen_failed(counters, found)
                    yield self._positioned(found)
                    if shards[1:]:
                        log.info("Matched part %d of %d of a large window", number, len(shards))

            if self.shard == WHOLE:
                results.store("matched", counters, map(products_of, matches()))
                return
            parts = list(matches()) if starts[1:] else matches()
            for start in starts:
                ours = (products_of(_in_window(part, start)) for part in parts)
                results.store_shard(self.shard, start, counters[start], ours)

    def _match_vehicles(self, changes: dict[int, Change]) -> None:
        starts, keys = sorted(changes), TraceKeys.of_changes(changes, self.result_set.window_ms)
        changed = keys.changed(changes)
        needed, minutes = (
            keys.with_margins(changed, self.result_set),
            _minutes_read(self.result_set, starts),
        )
        tables = self.source.read(minutes, keys.vehicles)
        ours = (table.filter(is_in(keys.of(table, "timestamp"), needed)) for table in tables)
        fixes = pa.concat_tables([FIXES.empty_table(), *ours])
        fresh = self.match_fixes(fixes, starts, is_in(keys.of(fixes, "timestamp"), changed))
        self._reopen_failed({start: change.counter for start, change in changes.items()}, fresh)
        replace_vehicles(Results(self.sets.lake, self.result_set), changes, self._positioned(fresh))

    def _positioned(self, matches: Matches) -> Matches:
        return positioned(self.maps.graph(self.result_set.map_id), matches)

    def match_fixes(
        self, fixes: pa.Table, starts: list[int], wanted: np.ndarray | None = None
    ) -> Matches:
        map_id, settings = self.result_set.map_id, settings_of(self.result_set, self.settings)
        graph = self.maps.graph(map_id)
        if settings.engine == "builtin":
            return match_windows(graph, fixes, np.array(starts), settings, wanted=wanted)
        from roadlake.matching.osrm.engine import osrm_engine  # Slow to import.

        active_map = self.sets.require_active().map_id
        earlier = None if active_map == map_id else self.maps.graph(active_map)
        with osrm_engine(settings, graph, earlier) as engine:
            return match_windows(graph, fixes, np.array(starts), settings, None, engine, wanted)

    def _matched(self, starts: Collection[int]) -> Counters:
        """Without sealed windows."""
        found = sa.select(windows.c.start, windows.c.matched)
        found = found.filter_by(result_set=self.result_set.id, sealed=False)
        with self.sets.lake.catalog.read() as tx:
            return dict(map(tuple, rows_among(tx, found, windows.c.start, list(starts))))

    def _changes(self, due: Counters) -> dict[int, Change]:
        matched = self._matched(due)
        with self.sets.lake.catalog.read() as tx:
            return changes_between(tx, self.result_set.id, "matched", matched, due)

    def _sizes(self, changes: dict[int, Change]) -> dict[int, int]:
        """About how many fixes the changed vehicles have: all but the stored ones of the others."""
        if not changes:
            return {}
        period = Period(min(changes), max(changes) + 1)
        totals = Results(self.sets.lake, self.result_set).totals_by_window(period)
        sizes = fixes_by_window(self.source, self.result_set, changes)
        for start, change in changes.items():
            held = totals.get(start, Counter())
            share = max(0, 1 - len(change.vehicles) / max(held["pieces"], 1))
            sizes[start] = max(0, sizes[start] - int(share * held["fixes"]))
        return sizes

    def _parts_needed(self, starts: list[int], minutes: set[int]) -> int:
        counts = self.source.per_minute(Period(min(minutes), max(minutes) + MINUTE_MS))
        own = sum(counts[minute] for minute in minutes_of(self.result_set, starts))
        weight = max(own, sum(counts[minute] for minute in minutes) // _MARGINS_PER_FIX)
        return max(1, math.ceil(weight / self.shard.total / FIXES_AT_ONCE))

    def _reopen_failed(self, counters: Counters, matches: Matches) -> None:
        """Before they are stored, so that no crash leaves one in a window that counts as done."""
        if failed := values_by_window(matches.fixes.filter(is_failed(matches.fixes)), "vehicle_id"):
            with (catalog := self.sets.lake.catalog).write() as tx:
                for start, vehicles in failed.items():
                    set_id, now_ms = self.result_set.id, catalog.now_ms()
                    reopen_failed(tx, set_id, start, counters[start], vehicles, now_ms)
            traces = sum(map(len, failed.values()))
            log.warning("Traces that failed, and will be tried again: %d", traces)


#: The matches of a shard's vehicles as another result set offers them, if it does.
Carried = Callable[[Matcher, list[int], Shard, Callable[[], pa.Table]], Matches | None]


def stored_matches(
    lake: Lake, result_set: ResultSet, starts: list[int], shard: Shard = WHOLE
) -> Matches:
    return Matches(
        *(stored_rows(lake, result_set, kind, starts, shard) for kind in Matches._fields)
    )


def stored_rows(
    lake: Lake, result_set: ResultSet, kind: str, starts: Collection[int], shard: Shard
) -> pa.Table:
    results, blank = Results(lake, result_set), PIECES if kind == "pieces" else MATCHED_FIXES
    tables = results.read_each(results.parts_of(kind, starts))
    return pa.concat_tables([blank.empty_table(), *(of_vehicles_in(shard, t) for t in tables)])


def fixes_by_window(
    source: FixSource, result_set: ResultSet, starts: Collection[int]
) -> dict[int, int]:
    """An estimate from the catalog."""
    counts = source.per_minute(Period(min(starts), max(starts) + result_set.window_ms))
    return {start: sum(counts[m] for m in minutes_of(result_set, [start])) for start in starts}


def minutes_of(result_set: ResultSet, starts: Iterable[int]) -> set[int]:
    return {m for start in starts for m in range(start, start + result_set.window_ms, MINUTE_MS)}


def _in_window(matches: Matches, start: int) -> Matches:
    return Matches(*(table.filter(starts_of(table) == start) for table in matches))


def _minutes_read(result_set: ResultSet, starts: list[int]) -> set[int]:
    """The windows' own minutes and those of their margins."""
    return {
        minute
        for start in starts
        for minute in range(
            (start - result_set.before_ms) // MINUTE_MS * MINUTE_MS,
            start + result_set.window_ms + result_set.after_ms,
            MINUTE_MS,
        )
    }
