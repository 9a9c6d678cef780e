"""Derived tables: the catalog's map from each window to the files with its current rows."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from roadlake.base.clock import ALWAYS, Period, day_of
from roadlake.base.parallel import in_parallel
from roadlake.base.parquet import Among
from roadlake.base.portions import split_by_size
from roadlake.base.shards import Shard
from roadlake.errors import ConflictError
from roadlake.lake.catalog.database import in_chunks, insert_rows, rows_among
from roadlake.lake.catalog.schema import files
from roadlake.lake.files import Lake
from roadlake.roads.changes import forget_changes
from roadlake.roads.days import tally, totals_by_window
from roadlake.roads.result_files import (
    Draft,
    Products,
    ResultFile,
    by_window,
    drafting,
    read_rows,
    starts_of,
)
from roadlake.roads.result_sets import ResultSet
from roadlake.roads.schema import results, windows, within
from roadlake.roads.shard_results import hand_in
from roadlake.roads.stages import KINDS, Stage

PIECES_AT_ONCE = 50_000
# About how much more memory a file's rows take than the file does.
_EXPANSION = 8

#: Window starts, with the counter that a stage is to store for each.
Counters = dict[int, int]


class Results:
    """The tables of one result set."""

    def __init__(self, lake: Lake, result_set: ResultSet) -> None:
        self.lake, self.result_set = lake, result_set
        self._ours = results.c.result_set == result_set.id

    def store(
        self, stage: Stage, counters: Counters, parts: Iterable[Products], also: Stage | None = None
    ) -> None:
        """Replace these windows of one day, but none that holds a newer result.

        `also` names a later stage whose products are among these.
        """
        lake = self.lake
        with drafting(lake, self.result_set.id, parts) as drafts, lake.catalog.write() as tx:
            won = {s for s, counter in counters.items() if self.advance(tx, stage, s, counter)}
            for start in won if also else ():
                self.advance(tx, also or stage, start, counters[start])
            self.forget(tx, KINDS[stage] + (KINDS[also] if also else ()), won)
            self.add(tx, drafts, won)
            self.tally(tx, won)

    def store_shard(
        self, shard: Shard, start: int, counter: int, parts: Iterable[Products]
    ) -> None:
        """Keep a shard's matches of one window. Those of its last shard replace the window's."""
        lake, set_id = self.lake, self.result_set.id
        with drafting(lake, set_id, parts) as drafts, lake.catalog.write() as tx:
            for draft in drafts:
                draft.publish(tx, lake)
            rows = [row for draft in drafts for row in draft.rows()]
            if done := hand_in(tx, lake, set_id, start, shard, counter, rows):
                self._take_over(tx, start, done)

    def _take_over(self, tx: sa.Connection, start: int, shards: list[sa.Row[Any]]) -> None:
        filled = [row._asdict() for row in shards if row.file_id]
        # Late fixes may have come between two shards. The window then stays due.
        if self.advance(tx, "matched", start, min(row.counter for row in shards)):
            self.forget(tx, KINDS["matched"], {start})
            names = "result_set", "kind", "start", "file_id", "totals"
            insert_rows(tx, results, [{name: row[name] for name in names} for row in filled])
            self.tally(tx, [start])
        self.drop_unused(tx, {row["file_id"] for row in filled})

    def mark(self, stage: Stage, counters: Counters) -> None:
        """For a stage that keeps its rows elsewhere."""
        with self.lake.catalog.write() as tx:
            for start, counter in counters.items():
                self.advance(tx, stage, start, counter)
            self.tally(tx, counters)

    def parts(self, kind: str, period: Period) -> list[ResultFile]:
        """Oldest first."""
        with self.lake.catalog.read() as tx:
            return self.find(tx, kind, in_period(period))

    def parts_of(self, kind: str, starts: Collection[int]) -> list[ResultFile]:
        with self.lake.catalog.read() as tx:
            return self.find(tx, kind, of_windows(starts))

    def speeds_and_their_pieces(self, period: Period) -> tuple[list[ResultFile], list[ResultFile]]:
        """Of one moment, and without the pieces that have yet to be measured."""
        measured = sa.select(windows.c.start).filter_by(result_set=self.result_set.id)
        measured = measured.where(
            within(windows.c.start, period), windows.c.measured == windows.c.matched
        )
        with self.lake.catalog.read() as tx:
            speeds = self.find(tx, "speeds", in_period(period))
            starts = set(tx.scalars(measured)) & {s for part in speeds for s in part.starts}
            return speeds, self.find(tx, "pieces", of_windows(starts))

    def find(self, tx: sa.Connection, kind: str, which: sa.ColumnElement[bool]) -> list[ResultFile]:
        found = (
            sa.select(*files.c["id", "path", "size", "rows"])
            .add_columns(*results.c["start", "totals", "replaced"])
            .join_from(results, files, files.c.id == results.c.file_id)
            .where(self._ours, results.c.kind == kind, which)
            .order_by(results.c.start, results.c.file_id)
        )
        by_file = defaultdict(list)
        for row in tx.execute(found):
            by_file[row.id, row.path, row.size, row.rows].append(row)
        return [
            ResultFile(
                *file,
                kind=kind,
                starts=[row.start for row in rows],
                rows=sum(row.totals["rows"] for row in rows),
                replaced=[each for row in rows for each in row.replaced or ()],
            )
            for file, rows in by_file.items()
        ]

    def check_unchanged(
        self, tx: sa.Connection, kind: str, which: sa.ColumnElement[bool], parts: list[ResultFile]
    ) -> None:
        """`parts` is what `find` gave before."""
        if {p.file_id: p for p in self.find(tx, kind, which)} != {p.file_id: p for p in parts}:
            raise ConflictError("Another run changed the same results first.")

    def read(self, part: ResultFile, columns: Sequence[str] | None = None) -> pa.Table:
        return read_rows(self.lake, part, columns)[0]

    def read_each(
        self,
        parts: list[ResultFile],
        among: Among | None = None,
        columns: Sequence[str] | None = None,
    ) -> Iterator[pa.Table]:
        def read(part: ResultFile) -> pa.Table:
            return read_rows(self.lake, part, columns, among)[0]

        return in_parallel(read, parts, lambda part: _EXPANSION * part.size)

    def read_in_order(
        self, kind: str, parts: list[ResultFile], among: Among | None = None
    ) -> Iterator[pa.Table]:
        """By window, and then by vehicle or segment, however the files divide the rows."""
        held: list[pa.Table] = []
        ends = [*(part.starts[0] for part in parts[1:]), ALWAYS.end]
        for table, end in zip(self.read_each(parts, among), ends, strict=False):
            held = [rows := pa.concat_tables([*held, table])]
            if (is_whole := starts_of(rows) < end).any():
                held = [rows.filter(~is_whole)]
                yield by_window(kind, rows if is_whole.all() else rows.filter(is_whole))

    def read_windows(self, kind: str, starts: Collection[int], schema: pa.Schema) -> pa.Table:
        return pa.concat_tables(
            [schema.empty_table(), *self.read_each(self.parts_of(kind, starts))]
        )

    def portions(self, kind: str, counters: Counters, rows: int) -> Iterator[Counters]:
        """Split windows into portions of one day that hold about `rows` rows of a table."""
        period = Period(min(counters, default=0), max(counters, default=0) + 1)
        totals = self.totals_by_window(period, kind)
        return in_portions(counters, Counter({s: n[kind] for s, n in totals.items()}), rows)

    def totals_by_window(
        self, period: Period = ALWAYS, kind: str | None = None
    ) -> dict[int, Counter[str]]:
        with self.lake.catalog.read() as tx:
            return totals_by_window(tx, self.result_set.id, period, kind)

    def is_settled(self, tx: sa.Connection, period: Period, since_ms: int) -> bool:
        """Its speeds follow from its matches, and those from all changes up to that time."""
        is_behind = windows.c.matched.between(1, since_ms - 1) & (windows.c.changes >= since_ms)
        ours = windows.select().filter_by(result_set=self.result_set.id)
        ours = ours.where(within(windows.c.start, period))
        unsettled = ours.where(is_behind | (windows.c.measured != windows.c.matched))
        return not tx.execute(unsettled.limit(1)).first()

    def up_to_date(self, starts: list[int]) -> list[int]:
        """Those of these windows whose matches are those of the fixes in the archive."""
        ours = sa.select(windows.c.start).filter_by(result_set=self.result_set.id, sealed=False)
        ours = ours.where(windows.c.start.in_(starts), windows.c.matched == windows.c.changes)
        return self.lake.catalog.values(ours)

    def advance(self, tx: sa.Connection, stage: Stage, start: int, counter: int) -> bool:
        window = windows.update().filter_by(result_set=self.result_set.id, start=start)
        # Sealing lowers `changes`: what was matched since then may lack the expired fixes.
        newer = window.where(windows.c[stage] < counter, windows.c.changes >= counter)
        if has_won := bool(tx.execute(newer.values({stage: counter})).rowcount):
            forget_changes(tx, self.result_set.id, stage, start, counter)
        return has_won

    def add(self, tx: sa.Connection, drafts: list[Draft], starts: Collection[int]) -> None:
        """Their rows of these windows count from now on."""
        for draft in drafts:
            draft.publish(tx, self.lake)
            insert_rows(tx, results, [row for row in draft.rows() if row["start"] in starts])
        self.drop_unused(tx, {draft.file.id for draft in drafts})

    def forget(self, tx: sa.Connection, kinds: Collection[str], starts: Collection[int]) -> None:
        file_ids: set[str] = set()
        for chunk in in_chunks(sorted(starts)):
            old = results.delete().where(self._ours, results.c.kind.in_(kinds), of_windows(chunk))
            file_ids.update(tx.scalars(old.returning(results.c.file_id)))
        self.drop_unused(tx, file_ids)

    def drop_unused(self, tx: sa.Connection, file_ids: set[str]) -> None:
        listed = sa.select(results.c.file_id).distinct()
        used = {row.file_id for row in rows_among(tx, listed, results.c.file_id, list(file_ids))}
        self.lake.drop(tx, sorted(file_ids - used))

    def tally(self, tx: sa.Connection, starts: Iterable[int]) -> None:
        tally(tx, self.result_set.id, starts, self.lake.catalog.now_ms())


def in_period(period: Period) -> sa.ColumnElement[bool]:
    return within(results.c.start, period)


def of_windows(starts: Collection[int]) -> sa.ColumnElement[bool]:
    return results.c.start.in_(sorted(starts))


def of_files(file_ids: Iterable[str]) -> sa.ColumnElement[bool]:
    return results.c.file_id.in_(sorted(file_ids))


def in_portions(counters: Counters, sizes: Mapping[int, int], most: int) -> Iterator[Counters]:
    """Split windows, in their order, by day and wherever their sizes add up to `most`."""
    for starts in split_by_size(counters, lambda start: sizes[start], most, group=day_of):
        yield {start: counters[start] for start in starts}
