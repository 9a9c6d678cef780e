"""Re-match only what a map change can touch, and carry the rest over under the new ids."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from roadlake.base.parquet import is_in
from roadlake.base.shards import Shard
from roadlake.maps.change.diff import MapDiff
from roadlake.maps.change.reach import Reach
from roadlake.maps.change.twins import NONE
from roadlake.matching.tables import MATCHED_FIXES, PIECES, Matches
from roadlake.roads.base_maps import Maps
from roadlake.roads.crosswalk import through_crosswalk
from roadlake.roads.matches import FIXES_AT_ONCE, Matcher, stored_matches
from roadlake.roads.products import products_of
from roadlake.roads.result_sets import ResultSet, ResultSets
from roadlake.roads.results import Results
from roadlake.roads.schema import unfinished, windows
from roadlake.roads.speeds import SPEEDS
from roadlake.roads.trace_keys import TraceKeys

log = logging.getLogger(__name__)

# A fix near a change can also sway the last steps of the window before, or the first of the next.
_SWAY_MS = 20_000


@dataclass(frozen=True)
class Carrier:
    sets: ResultSets
    maps: Maps
    _diffs: dict[tuple[str, str], tuple[MapDiff, Reach]] = field(default_factory=dict)

    def carried(
        self, matcher: Matcher, starts: list[int], shard: Shard, read_fixes: Callable[[], pa.Table]
    ) -> Matches | None:
        """None if the set that serves these windows, all of one day, has nothing to offer."""
        source, result_set = self.sets.serving_at(starts[0]), matcher.result_set
        if not self._can_carry(source, result_set, starts):
            return None
        diff, reach = self._diff(source, result_set)
        old = stored_matches(self.sets.lake, source, starts, shard)
        if reach.is_empty:
            return _renumbered(old, diff)

        fixes = read_fixes()
        keys = TraceKeys(fixes["vehicle_id"], result_set.window_ms)
        fix_keys = keys.of(fixes, "timestamp")
        times = fixes["timestamp"].cast(pa.int64()).to_numpy()
        near = reach.covers(fixes["lon"].to_numpy(), fixes["lat"].to_numpy())
        piece_keys = keys.of(old.pieces, "window_start")
        touched = np.unique(
            np.concatenate(
                [
                    *(keys.moved(fix_keys[near], times[near], by) for by in (-_SWAY_MS, _SWAY_MS)),
                    fix_keys[near],
                    piece_keys[_drives_on(old.pieces, reach.old_segments)],
                ]
            )
        )
        if not len(touched):
            return _renumbered(old, diff)
        needed = is_in(fix_keys, keys.with_margins(touched, result_set))
        wanted = is_in(fix_keys[needed], touched)
        fresh = matcher.match_fixes(fixes.filter(needed), starts, wanted)
        kept = Matches(
            old.pieces.filter(~is_in(piece_keys, touched)),
            old.fixes.filter(~is_in(keys.of(old.fixes, "window_start"), touched)),
        )
        log.info("Carried over %d fixes, matched %d again", len(kept.fixes), len(fresh.fixes))
        pairs = zip(_renumbered(kept, diff), fresh, strict=True)
        return Matches(*map(pa.concat_tables, pairs))

    def sources_for(
        self, target: ResultSet, sealed: dict[int, int]
    ) -> Iterator[tuple[ResultSet, dict[int, int]]]:
        """Portions of these windows, each with the best set that has their results ready."""
        if not sealed:
            return
        for served, period in self.sets.serving():
            if due := {s: n for s, n in sealed.items() if period.start <= s < period.end}:
                yield from self._sources(served, target, due)

    def _sources(
        self, served: ResultSet, target: ResultSet, due: dict[int, int]
    ) -> Iterator[tuple[ResultSet, dict[int, int]]]:
        # Best first: the crosswalk from another map loses the roads that only this one has.
        alike = [s for s in self.sets.all() if (s.map_id, s.layer) == (target.map_id, target.layer)]
        better = [s for s in alike if s.id != target.id and served.map_id != target.map_id]
        width = target.window_ms
        for source in [*better, served]:
            unsettled = {
                start
                for first in self._unsettled(source)
                for start in range(first - first % width, first + source.window_ms, width)
            }
            had = [start for start in due if start < source.matches_until]
            ready = {start: due.pop(start) for start in had if start not in unsettled}
            for portion in Results(self.sets.lake, source).portions("fixes", ready, FIXES_AT_ONCE):
                yield source, portion

    def keep(self, source: ResultSet, target: ResultSet, counters: dict[int, int]) -> None:
        """Speeds go through the crosswalk, and pieces stay where their roads have twins."""
        diff, width = self._diff(source, target)[0], target.window_ms
        first = min(counters) + -min(counters) % source.window_ms
        old_starts = range(first, max(counters) + width, source.window_ms)
        starts = [start for start in old_starts if start - start % width in counters]
        pieces = Results(self.sets.lake, source).read_windows("pieces", starts, PIECES)
        pieces = pieces.filter(~_drives_on(pieces, diff.twins.new_of_old == NONE))
        matches = Matches(_in_windows(pieces, width), MATCHED_FIXES.empty_table())
        speeds = Results(self.sets.lake, source).read_windows("speeds", starts, SPEEDS)
        speeds = through_crosswalk(_in_windows(speeds, width), diff.crosswalk)
        products = products_of(_renumbered(matches, diff), speeds=speeds)
        Results(self.sets.lake, target).store("matched", counters, [products], also="measured")

    def _can_carry(self, source: ResultSet, target: ResultSet, starts: list[int]) -> bool:
        """Whether the source's matches of these windows reflect all that the target's must."""
        if not target.carries or source.id == target.id or source.recipe != target.recipe:
            return False
        current = sa.select(windows.c.start).filter_by(result_set=source.id, sealed=False)
        current = current.where(windows.c.start.between(min(starts), max(starts)))
        current = current.where(windows.c.matched == windows.c.changes)
        found = set(self.sets.lake.catalog.values(current))
        return found.issuperset(starts) and max(starts) < target.backlog_until

    def _unsettled(self, result_set: ResultSet) -> list[int]:
        """The windows whose speeds are not fit to be taken over by another set yet."""
        is_served = windows.c.start < result_set.serves_until
        goal = sa.case((is_served, windows.c.matched), else_=windows.c.changes)
        found = sa.select(windows.c.start).filter_by(result_set=result_set.id)
        return self.sets.lake.catalog.values(found.where(unfinished, windows.c.measured != goal))

    def _diff(self, old: ResultSet, new: ResultSet) -> tuple[MapDiff, Reach]:
        if (maps := (old.map_id, new.map_id)) not in self._diffs:
            diff = self.maps.diff(*maps)
            self._diffs[maps] = diff, Reach(diff)
        return self._diffs[maps]


def _drives_on(pieces: pa.Table, flagged_segments: np.ndarray) -> np.ndarray:
    flagged = flagged_segments[pc.list_flatten(pieces["segments"]).to_numpy()]
    drives = np.zeros(len(pieces), bool)
    drives[pc.list_parent_indices(pieces["segments"]).to_numpy()[flagged]] = True
    return drives


def _renumbered(matches: Matches, diff: MapDiff) -> Matches:
    twin, pieces = pa.array(diff.twins.new_of_old), matches.pieces

    def renumber(items: pa.Array) -> pa.Array:
        if not pa.types.is_struct(items.type):
            return twin.take(items)
        segment, *others = items.flatten()
        return pa.StructArray.from_arrays([twin.take(segment), *others], fields=list(items.type))

    for name in ("segments", "stands", "disputes"):
        kind = PIECES.field(name).type
        lists = [
            pa.ListArray.from_arrays(chunk.offsets, renumber(chunk.values), kind)
            for chunk in pieces[name].chunks
        ]
        pieces = _with(pieces, name, pa.chunked_array(lists, kind))
    return Matches(pieces, _with(matches.fixes, "segment", twin.take(matches.fixes["segment"])))


def _in_windows(table: pa.Table, window_ms: int) -> pa.Table:
    starts = table["window_start"].cast(pa.int64()).to_numpy()
    return _with(
        table, "window_start", pa.array(starts - starts % window_ms, table["window_start"].type)
    )


def _with(table: pa.Table, name: str, column: pa.Array | pa.ChunkedArray) -> pa.Table:
    return table.set_column(table.schema.get_field_index(name), table.schema.field(name), column)
