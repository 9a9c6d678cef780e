"""Keep a project's matched traces up to date with its archive."""

import logging
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from roadlake.archive.fixes import fixes_per_minute, read_fixes
from roadlake.archive.layer import Layer
from roadlake.archive.rows import Rows
from roadlake.base.clock import MINUTE_MS, Period, period_between, to_datetime
from roadlake.base.failures import each_alone
from roadlake.base.shards import WHOLE, Shard
from roadlake.errors import DamagedFileError, InputError, MissingFileError
from roadlake.matching.engine import EngineError
from roadlake.matching.matcher import match_windows
from roadlake.matching.paths import piece_geometries
from roadlake.matching.tables import FAILED_REASON, MATCHED_FIXES, PIECES, Matches
from roadlake.roads.base_maps import Maps
from roadlake.roads.recipe import settings_of
from roadlake.roads.result_sets import ResultSet, ResultSets
from roadlake.roads.results import Product, Results, in_portions
from roadlake.roads.trace_keys import TraceKeys, among
from roadlake.roads.windows import lacking_only_failed, put_off, reopen_failed
from roadlake.settings.matching import MatchingSettings

log = logging.getLogger(__name__)

FIXES_AT_ONCE = 1_000_000


@dataclass
class MatchedTraces:
    sets: ResultSets
    maps: Maps
    layer: Callable[[str], Layer]
    settings: MatchingSettings

    def refresh(self, period: Period) -> int:
        """Match the windows that are due, newest first, and return how many there were."""
        self.sets.follow_settings()
        return sum(each_alone(self.sets.all(), partial(self.refresh_set, period=period)))

    def read(self, start: datetime | None = None, end: datetime | None = None) -> Rows:
        """The matched pieces of the windows that start in this time, with WKB `geometry`."""
        schema = PIECES.append(pa.field("geometry", pa.binary()))
        if (active := self.sets.active()) is None:
            return Rows([schema], lambda: iter([]))
        results, graph = Results(self.sets.lake, active), self.maps.graph(active.map_id)
        parts = results.parts("pieces", period_between(start, end))

        def tables() -> Iterator[pa.Table]:
            for pieces in map(results.read, parts):
                yield pieces.append_column("geometry", piece_geometries(graph, pieces))

        return Rows([schema], tables)

    def refresh_set(self, result_set: ResultSet, period: Period) -> int:
        due = self.sets.due_windows(result_set, "matched", period, sealed=False)
        if not due:
            return 0
        done = 0
        try:
            for portion in self._portions(result_set, due):
                done += self.around_bad_files(result_set, portion, self._refresh_portion)
                back_to = _minute(min(portion))
                log.info("Matched %d of %d windows, back to %s", done, len(due), back_to)
        except (EngineError, InputError) as error:  # The latter: its map or layer is gone.
            self._put_off(result_set, str(error))
        return done

    def around_bad_files(
        self,
        result_set: ResultSet,
        counters: dict[int, int],
        work: Callable[[ResultSet, dict[int, int]], None],
    ) -> int:
        """Halve the windows until only those that need a bad file wait. Returns those done."""
        try:
            work(result_set, counters)
            return len(counters)
        except MissingFileError as error:
            problem = f"{error}\nRestore it from a backup; `roadlake verify` checks all the others."
        except DamagedFileError as error:
            problem = str(error)
        if len(counters) == 1:
            self._put_off(result_set, problem, min(counters))
            return 0
        listed, middle = list(counters.items()), len(counters) // 2
        halves = dict(listed[:middle]), dict(listed[middle:])
        return sum(self.around_bad_files(result_set, half, work) for half in halves)

    def match(self, result_set: ResultSet, starts: list[int]) -> Matches:
        return self.match_fixes(result_set, self.fixes_for(result_set, starts), starts)

    def fixes_for(self, result_set: ResultSet, starts: list[int]) -> pa.Table:
        ours = partial(_of_vehicles_in, self._shard(result_set))
        return read_fixes(self.layer(result_set.layer), _minutes_read(result_set, starts), ours)

    def match_fixes(
        self,
        result_set: ResultSet,
        fixes: pa.Table,
        starts: list[int],
        wanted: np.ndarray | None = None,
    ) -> Matches:
        graph, settings = self.maps.graph(result_set.map_id), settings_of(result_set, self.settings)
        if settings.engine == "builtin":
            return match_windows(graph, fixes, np.array(starts), settings, wanted=wanted)
        from roadlake.matching.osrm.engine import osrm_engine  # Slow to import.

        active_map = self.sets.require_active().map_id
        earlier = None if active_map == result_set.map_id else self.maps.graph(active_map)
        with osrm_engine(settings, graph, earlier) as engine:
            return match_windows(graph, fixes, np.array(starts), settings, None, engine, wanted)

    def stored(self, result_set: ResultSet, starts: list[int]) -> Matches:
        results = Results(self.sets.lake, result_set)
        return Matches(
            results.read_windows("pieces", starts, PIECES),
            results.read_windows("fixes", starts, MATCHED_FIXES),
        )

    def _portions(self, result_set: ResultSet, due: dict[int, int]) -> Iterator[dict[int, int]]:
        width = result_set.window_ms
        counts = fixes_per_minute(self.layer(result_set.layer), Period(min(due), max(due) + width))
        sizes = {s: sum(counts[m] for m in range(s, s + width, MINUTE_MS)) for s in due}
        return in_portions(due, sizes, FIXES_AT_ONCE)

    def _put_off(self, result_set: ResultSet, problem: str, start: int | None = None) -> None:
        """Not raised: other windows and sets, and the later stages of this one, can go on."""
        with (catalog := self.sets.lake.catalog).write() as tx:
            put_off(tx, result_set.id, problem, catalog.now_ms(), start)
        what = "Matching" if start is None else f"The window of {_minute(start)}"
        log.warning("%s on map %s is put off: %s", what, result_set.map_id, problem)

    def _shard(self, result_set: ResultSet) -> Shard:
        return result_set.share_for(self.sets.shard) or WHOLE

    def _refresh_portion(self, result_set: ResultSet, counters: dict[int, int]) -> None:
        with self.sets.lake.catalog.read() as tx:
            retried = lacking_only_failed(tx, result_set.id, counters)
        # New work first, so that traces which keep failing never hold it up.
        for starts, match in ((counters.keys() - retried, self.match), (retried, self._retry)):
            if starts:
                matches = match(result_set, sorted(starts))
                self._store(result_set, {start: counters[start] for start in starts}, matches)

    def _retry(self, result_set: ResultSet, starts: list[int]) -> Matches:
        """Match the failed traces of these windows, and keep the others."""
        old, fixes = self.stored(result_set, starts), self.fixes_for(result_set, starts)
        keys = TraceKeys(fixes["vehicle_id"], result_set.window_ms)
        failed = np.unique(keys.of(_failed(old.fixes), "window_start"))
        wanted = among(keys.of(fixes, "timestamp"), failed)
        fresh = self.match_fixes(result_set, fixes, starts, wanted)
        kept = (table.filter(~among(keys.of(table, "window_start"), failed)) for table in old)
        tables = map(pa.concat_tables, zip(kept, fresh, strict=True))
        return Matches(
            *(t.take(np.argsort(keys.of(t, "window_start"), kind="stable")) for t in tables)
        )

    def _store(self, result_set: ResultSet, counters: dict[int, int], matches: Matches) -> None:
        # In this order, no crash leaves a failed trace in a window that counts as done.
        if len(failed := _failed(matches.fixes)):
            counts = failed.group_by("window_start").aggregate([("vehicle_id", "count_distinct")])
            starts = counts["window_start"].cast(pa.int64()).to_pylist()
            traces = counts["vehicle_id_count_distinct"].to_pylist()
            with (catalog := self.sets.lake.catalog).write() as tx:
                now_ms = catalog.now_ms()
                for start, count in zip(starts, traces, strict=True):
                    reopen_failed(tx, result_set.id, start, counters[start], count, now_ms)
            log.warning("Traces that failed, and will be tried again: %d", sum(traces))
        results, shard = Results(self.sets.lake, result_set), self._shard(result_set)
        if shard == WHOLE:
            results.store("matched", counters, products_of(matches))
            return
        for start, counter in counters.items():
            ours = (t.filter(pc.equal(t["window_start"].cast(pa.int64()), start)) for t in matches)
            results.store_shard(shard, start, counter, products_of(Matches(*ours)))


def _of_vehicles_in(shard: Shard, fixes: pa.Table) -> pa.Table:
    """The hash must be the same on every machine and in every release."""
    if shard == WHOLE:
        return fixes
    vehicles = pc.unique(fixes["vehicle_id"])
    ours = [shard.holds(zlib.crc32(id.encode())) for id in vehicles.to_pylist()]
    return fixes.filter(pc.is_in(fixes["vehicle_id"], vehicles.filter(pa.array(ours, pa.bool_()))))


def _pieces_product(pieces: pa.Table) -> Product:
    confident_m = pc.multiply(pieces["distance_m"], pieces["confidence"])
    return Product(pieces, {"distance_m": pieces["distance_m"], "confident_m": confident_m})


def _fixes_product(fixes: pa.Table) -> Product:
    return Product(fixes, {"matched": fixes["reason"].is_null(), "failed": _is_failed(fixes)})


PRODUCTS = {"pieces": _pieces_product, "fixes": _fixes_product}


def products_of(matches: Matches) -> dict[str, Product]:
    return {kind: PRODUCTS[kind](table) for kind, table in matches._asdict().items()}


def _is_failed(fixes: pa.Table) -> pa.ChunkedArray:
    return pc.equal(fixes["reason"], FAILED_REASON).fill_null(False)


def _failed(fixes: pa.Table) -> pa.Table:
    return fixes.filter(_is_failed(fixes))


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


def _minute(ms: int) -> str:
    return f"{to_datetime(ms):%Y-%m-%d %H:%M} UTC"
