"""The stage of the pipeline that follows the matches with trips and stops."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from roadlake.archive.layer import Layer
from roadlake.base.clock import ALWAYS, DAY_MS, MINUTE_MS, Period, day_of
from roadlake.base.failures import each_alone
from roadlake.base.parquet import Among
from roadlake.base.portions import split_by_size
from roadlake.base.retry import despite_conflicts
from roadlake.base.shards import WHOLE
from roadlake.matching.tables import PIECES
from roadlake.roads.changes import forget_changes
from roadlake.roads.fix_source import FixSource
from roadlake.roads.followers import forget
from roadlake.roads.matches import FIXES_AT_ONCE
from roadlake.roads.result_files import times_of
from roadlake.roads.result_sets import ResultSets
from roadlake.roads.results import Results
from roadlake.roads.schema import window_changes, within
from roadlake.roads.splitting import of_vehicles_in, parts_of, split_fixes
from roadlake.roads.trips.changes import DayChanges, changes_of
from roadlake.roads.trips.days import TripDays
from roadlake.roads.trips.spells import PIECE_COLUMNS, find_spells
from roadlake.roads.trips.storing import Edit, quarters_of
from roadlake.roads.trips.tables import AFTER_MS, BEFORE_MS, QUARTER_MS, SPELLS

log = logging.getLogger(__name__)

_NO_SPELLS, _NO_PIECES = SPELLS.empty_table(), PIECES.empty_table().select(PIECE_COLUMNS)


@dataclass(frozen=True)
class TripStage:
    sets: ResultSets
    days: TripDays
    layer: Callable[[str], Layer]
    #: The names of the project's layers.
    layers: Collection[str]

    def run(self, period: Period = ALWAYS, redo: bool = False, paced: bool = False) -> int:
        """Do the due days, or with `redo` all, and return how many there were.

        Safe to kill, and to run twice at once.
        """
        if not (active := self.sets.active()):
            return 0
        due = set(self.days.due(period, paced))
        if redo:
            due.update(day.start for day in self.sets.days(active, period))
        each_alone(sorted(due, reverse=True), partial(self._follow, redo))
        return len(due)

    def remove(self, day: int, unwanted: Callable[[pa.Table], np.ndarray]) -> None:
        """Take spells out at once, with no need of fixes or matches. Their time is due again."""

        def attempt() -> None:
            stored = (edit := Edit(self.days, day)).stored(day)
            spells = self.days.read(stored, "spells")
            if not (is_gone := unwanted(spells)).any():
                return
            edit.replace_spells(day, lambda _: is_gone, _NO_SPELLS)
            ends = times_of(spells, "end")[is_gone]
            width = self.sets.serving_at(day).window_ms
            due = set((ends - ends % width).tolist())
            with edit.committing() as tx:
                counters = {start: n for start, n in stored.counters.items() if start not in due}
                self.days.update(tx, day, counters=counters)
                forget(tx, self.days.follower.key, [day])

        despite_conflicts(attempt)

    def _follow(self, redo: bool, day: int) -> None:
        found: tuple[DayChanges, pa.Table] | None = None
        read: Counter[str] = Counter()

        def attempt() -> None:
            nonlocal found
            edit = Edit(self.days, day, redo)
            changes = changes_of(self.sets, stored := edit.stored(day), self.layers, redo)
            # After a conflict, only the joining is done again, unless more has changed.
            if found is None or found[0] != changes:
                found = changes, pa.concat_tables([_NO_SPELLS, *self._find(changes, read)])
            its_days = quarters_of(fresh := found[1]) // DAY_MS * DAY_MS
            for each in changes.days:
                edit.replace_spells(each, changes.outdate, fresh.filter(its_days == each))
            with edit.committing() as tx:
                self.days.update(tx, day, result_set=changes.seen[0], counters=changes.counters)
                self.days.mark_done(tx, day, read["files"])
                self.days.follower.mark(tx, [changes.seen])
                self._forget_changes(tx, day, stored.result_set, changes)

        despite_conflicts(attempt)
        log.info("Found the trips and stops of %s", day_of(day))

    def _find(self, changes: DayChanges, read: Counter[str]) -> Iterator[pa.Table]:
        """It counts the archive's `files` in `read`."""
        for quarters, vehicles in ((changes.whole, None), (changes.partly, changes.vehicles)):
            minutes = {q: changes.minutes.intersection(_minutes_read(q)) for q in quarters}
            quarters = [q for q in quarters if any(q <= m < q + QUARTER_MS for m in minutes[q])]
            if not quarters or vehicles == []:
                continue
            counts = self._per_minute(_time_read(quarters))
            sizes = {q: sum(counts.get(minute, 0) for minute in minutes[q]) for q in quarters}
            for portion in split_by_size(quarters, sizes.__getitem__, FIXES_AT_ONCE):
                wanted = set().union(*(minutes[q] for q in portion))
                parts = math.ceil(sizes[portion[0]] / FIXES_AT_ONCE)
                yield from self._find_in(portion, wanted, vehicles, max(parts, 1), read)

    def _find_in(
        self,
        quarters: list[int],
        minutes: set[int],
        vehicles: list[str] | None,
        parts: int,
        read: Counter[str],
    ) -> Iterator[pa.Table]:
        spans = self.sets.serving(_time_read(quarters))
        among = None if vehicles is None else Among("vehicle_id", vehicles)

        def read_fixes() -> Iterator[pa.Table]:
            for each, (start, end) in spans:
                if ours := {minute for minute in minutes if start <= minute < end}:
                    for of_one_file in FixSource(each, self.layer).read(ours, vehicles):
                        read["files"] += 1
                        yield of_one_file

        def read_pieces() -> Iterator[pa.Table]:
            for each, (start, end) in spans:
                results = Results(self.sets.lake, each)
                ours = {m - m % each.window_ms for m in minutes if start <= m < end}
                tables = results.read_each(results.parts_of("pieces", ours), among, PIECE_COLUMNS)
                yield from (table.select(PIECE_COLUMNS) for table in tables)

        width, shards = max(each.window_ms for each, _ in spans), parts_of(WHOLE, parts)
        with split_fixes(read_fixes, shards) as fixes_of:
            for shard in shards:
                pieces = [_NO_PIECES, *(of_vehicles_in(shard, table) for table in read_pieces())]
                yield find_spells(
                    fixes_of(shard), pa.concat_tables(pieces), np.array(quarters), width
                )

    def _per_minute(self, period: Period) -> dict[int, int]:
        counts: dict[int, int] = {}
        for each, its_time in self.sets.serving(period):
            if set(each.layers) <= set(self.layers):
                counts |= FixSource(each, self.layer).per_minute(its_time)
        return counts

    def _forget_changes(
        self, tx: sa.Connection, day: int, old_set: str | None, changes: DayChanges
    ) -> None:
        rows = window_changes.c
        noted = [rows.stage == "trips", within(rows.start, Period(day, day + DAY_MS))]
        if old_set not in (None, set_id := changes.seen[0]):
            tx.execute(window_changes.delete().filter_by(result_set=old_set).where(*noted))
        for start in set(
            tx.scalars(sa.select(rows.start).filter_by(result_set=set_id).where(*noted))
        ):
            forget_changes(tx, set_id, "trips", start, changes.counters.get(start, 0))


def _minutes_read(quarter: int) -> range:
    return range(quarter - BEFORE_MS, quarter + QUARTER_MS + AFTER_MS, MINUTE_MS)


def _time_read(quarters: list[int]) -> Period:
    return Period(quarters[0] - BEFORE_MS, quarters[-1] + QUARTER_MS + AFTER_MS)
