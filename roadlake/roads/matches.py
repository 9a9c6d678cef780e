"""Read the fixes of some windows, match them, and store the matches."""

import logging
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from roadlake.archive.fixes import fixes_per_minute, read_fixes
from roadlake.archive.layer import Layer
from roadlake.base.clock import MINUTE_MS, Period
from roadlake.base.shards import WHOLE, Shard
from roadlake.lake.files import Lake
from roadlake.matching.matcher import match_windows
from roadlake.matching.tables import FAILED_REASON, MATCHED_FIXES, PIECES, Matches
from roadlake.roads.base_maps import Maps
from roadlake.roads.recipe import settings_of
from roadlake.roads.result_sets import ResultSet, ResultSets
from roadlake.roads.results import Product, Results, in_portions
from roadlake.roads.trace_keys import TraceKeys, among
from roadlake.roads.windows import reopen_failed
from roadlake.settings.matching import MatchingSettings

log = logging.getLogger(__name__)

FIXES_AT_ONCE = 1_000_000


@dataclass(frozen=True)
class Matcher:
    sets: ResultSets
    maps: Maps
    layer: Layer
    settings: MatchingSettings
    result_set: ResultSet
    shard: Shard

    def portions(self, due: dict[int, int]) -> Iterator[dict[int, int]]:
        width = self.result_set.window_ms
        counts = fixes_per_minute(self.layer, Period(min(due), max(due) + width))
        sizes = {s: sum(counts[m] for m in range(s, s + width, MINUTE_MS)) for s in due}
        return in_portions(due, sizes, FIXES_AT_ONCE)

    def match(self, starts: list[int]) -> Matches:
        return self.match_fixes(self.fixes_for(starts), starts)

    def fixes_for(self, starts: list[int]) -> pa.Table:
        minutes = _minutes_read(self.result_set, starts)
        return read_fixes(self.layer, minutes, partial(_of_vehicles_in, self.shard))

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

    def retry(self, starts: list[int]) -> Matches:
        """Match the failed traces of these windows, and keep the others."""
        old = stored_matches(self.sets.lake, self.result_set, starts)
        fixes = self.fixes_for(starts)
        keys = TraceKeys(fixes["vehicle_id"], self.result_set.window_ms)
        failed = np.unique(keys.of(_failed(old.fixes), "window_start"))
        wanted = among(keys.of(fixes, "timestamp"), failed)
        fresh = self.match_fixes(fixes, starts, wanted)
        kept = (table.filter(~among(keys.of(table, "window_start"), failed)) for table in old)
        tables = map(pa.concat_tables, zip(kept, fresh, strict=True))
        return Matches(
            *(t.take(np.argsort(keys.of(t, "window_start"), kind="stable")) for t in tables)
        )

    def store(self, counters: dict[int, int], matches: Matches) -> None:
        # In this order, no crash leaves a failed trace in a window that counts as done.
        if len(failed := _failed(matches.fixes)):
            counts = failed.group_by("window_start").aggregate([("vehicle_id", "count_distinct")])
            starts = counts["window_start"].cast(pa.int64()).to_pylist()
            traces = counts["vehicle_id_count_distinct"].to_pylist()
            with (catalog := self.sets.lake.catalog).write() as tx:
                now_ms = catalog.now_ms()
                for start, count in zip(starts, traces, strict=True):
                    reopen_failed(tx, self.result_set.id, start, counters[start], count, now_ms)
            log.warning("Traces that failed, and will be tried again: %d", sum(traces))
        results = Results(self.sets.lake, self.result_set)
        if self.shard == WHOLE:
            results.store("matched", counters, products_of(matches))
            return
        for start, counter in counters.items():
            ours = (t.filter(pc.equal(t["window_start"].cast(pa.int64()), start)) for t in matches)
            results.store_shard(self.shard, start, counter, products_of(Matches(*ours)))


def stored_matches(lake: Lake, result_set: ResultSet, starts: list[int]) -> Matches:
    results = Results(lake, result_set)
    return Matches(
        results.read_windows("pieces", starts, PIECES),
        results.read_windows("fixes", starts, MATCHED_FIXES),
    )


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
