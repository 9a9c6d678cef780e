"""Derived tables: Parquet files, and the catalog's map from each window to its current file."""

import logging
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import sqlalchemy as sa

from roadlake.base.clock import ALWAYS, DAY_MS, Period, day_of
from roadlake.base.failures import Failures
from roadlake.base.fixes import UTC_TIME
from roadlake.base.shards import Shard
from roadlake.errors import ConflictError
from roadlake.lake.catalog.database import in_chunks, insert_rows, rows_among
from roadlake.lake.catalog.schema import files
from roadlake.lake.files import Lake, Slot, is_live, new_slot
from roadlake.roads.days import tally, totals_by_window
from roadlake.roads.result_sets import ResultSet
from roadlake.roads.schema import results, shard_results, windows, within
from roadlake.roads.shard_results import discard, hand_in, overtaken
from roadlake.roads.stages import Stage
from roadlake.roads.windows import step_on

log = logging.getLogger(__name__)

PIECES_AT_ONCE = 50_000
_COMPACT_BYTES = 16 << 20


@dataclass(frozen=True)
class Product:
    """A table with `window_start`, and per-row numbers whose sums the catalog keeps by window."""

    table: pa.Table
    amounts: Mapping[str, pa.ChunkedArray]


@dataclass(frozen=True)
class ResultFile:
    """The windows whose current rows one file holds."""

    file_id: str
    path: str
    size: int
    starts: list[int]
    rows: int


class Results:
    """The tables of one result set."""

    def __init__(self, lake: Lake, result_set: ResultSet) -> None:
        self._lake, self._set = lake, result_set
        self._ours = results.c.result_set == result_set.id

    def store(
        self,
        stage: Stage,
        counters: dict[int, int],
        products: dict[str, Product],
        also: Stage | None = None,
    ) -> None:
        """Replace these windows of one day, but none that holds a newer result.

        `also` names a later stage whose products are among these.
        """
        filled = {kind: product for kind, product in products.items() if len(product.table)}
        slots = {kind: self._slot(kind, min(counters)) for kind in filled}
        with self._lake.staging(list(slots.values())):
            written = {
                kind: self._lake.write(slots[kind], _parquet(product.table), len(product.table))
                for kind, product in filled.items()
            }
            totals = {kind: _totals_by_window(product) for kind, product in filled.items()}
            with self._lake.catalog.write() as tx:
                won = {s for s, counter in counters.items() if self._advance(tx, stage, s, counter)}
                for start in won if also else ():
                    self._advance(tx, also or stage, start, counters[start])
                replaced = self._forget(tx, products, won)
                for kind, file in written.items():
                    self._lake.publish(tx, file)
                    place = {"result_set": self._set.id, "kind": kind, "file_id": file.id}
                    rows = [place | {"start": s, "totals": t} for s, t in totals[kind].items()]
                    insert_rows(tx, results, [row for row in rows if row["start"] in won])
                self._drop_unused(tx, replaced | {file.id for file in written.values()})
                self._tally(tx, won)

    def store_shard(
        self, shard: Shard, start: int, counter: int, products: dict[str, Product]
    ) -> None:
        """Keep a shard's matches of one window. Those of its last shard replace the window's."""
        slots = {kind: self._slot(kind, start) for kind in products if len(products[kind].table)}
        rows: dict[str, dict[str, Any]] = {
            kind: {"kind": kind, "counter": counter, "file_id": None, "totals": None}
            for kind in products
        }
        with self._lake.staging(list(slots.values())):
            written = []
            for kind, slot in slots.items():
                table = products[kind].table
                written.append(self._lake.write(slot, _parquet(table), len(table)))
                rows[kind].update(file_id=slot.id, totals=_totals_by_window(products[kind])[start])
            with self._lake.catalog.write() as tx:
                for file in written:
                    self._lake.publish(tx, file)
                if done := hand_in(tx, self._lake, self._set.id, start, shard, [*rows.values()]):
                    self._take_over(tx, start, done)

    def _take_over(self, tx: sa.Connection, start: int, shards: list[sa.Row[Any]]) -> None:
        filled = [row for row in shards if row.file_id]
        file_ids = {row.file_id for row in filled}
        # Late fixes may have come between two shards. The window then stays due.
        if self._advance(tx, "matched", start, min(row.counter for row in shards)):
            file_ids |= self._forget(tx, {row.kind for row in shards}, {start})
            names = results.c.keys()
            insert_rows(tx, results, [{n: getattr(row, n) for n in names} for row in filled])
            self._tally(tx, [start])
        self._drop_unused(tx, file_ids)

    def amend(self, kind: str, file_id: str, product: Product) -> None:
        """Replace a file of matches by some of its rows, and make the later stages due."""
        with self._lake.catalog.read() as tx:
            first = tx.scalar(sa.select(sa.func.min(results.c.start)).filter_by(file_id=file_id))
        slot, totals = self._slot(kind, first or 0), _totals_by_window(product)
        with self._lake.staging([slot]):
            file = self._lake.write(slot, _parquet(product.table), len(product.table))
            with self._lake.catalog.write() as tx:
                self._lake.drop(tx, [file_id])
                # A shard's file may be among them. It is simply matched again.
                tx.execute(shard_results.update().filter_by(file_id=file_id).values(file_id=None))
                discard(tx, self._lake, shard_results.c.result_set == self._set.id)
                self._lake.publish(tx, file)
                old = results.delete().filter_by(file_id=file_id).returning(results.c.start)
                starts = tx.scalars(old).all()
                place = {"result_set": self._set.id, "kind": kind, "file_id": file.id}
                rows = [place | {"start": s, "totals": totals[s]} for s in starts if s in totals]
                insert_rows(tx, results, rows)
                self._drop_unused(tx, {file.id})
                ours = windows.update().filter_by(result_set=self._set.id)
                for chunk in in_chunks(starts):
                    tx.execute(step_on(ours.where(windows.c.start.in_(chunk)), "measured"))
                self._tally(tx, starts)

    def parts(
        self, kind: str, period: Period, only: Collection[int] | None = None
    ) -> list[ResultFile]:
        """Oldest first. `only` limits them to some of the period's windows."""
        found = (
            sa.select(results.c.start, results.c.totals, *files.c["id", "path", "size"])
            .join_from(results, files, files.c.id == results.c.file_id)
            .where(self._ours, results.c.kind == kind, within(results.c.start, period))
            .order_by(results.c.start)
        )
        by_file = defaultdict(list)
        for row in self._lake.catalog.rows(found):
            if only is None or row.start in only:
                by_file[row.id, row.path, row.size].append(row)
        return [
            ResultFile(*file, [row.start for row in rows], sum(row.totals["rows"] for row in rows))
            for file, rows in by_file.items()
        ]

    def read(self, part: ResultFile, columns: Sequence[str] | None = None) -> pa.Table:
        with self._lake.opening(part.path) as file:
            table = pq.ParquetFile(file, page_checksum_verification=True).read(columns)
        if len(table) == part.rows:
            return table
        return table.filter(pc.is_in(table["window_start"], pa.array(part.starts, UTC_TIME)))

    def read_windows(self, kind: str, starts: Collection[int], schema: pa.Schema) -> pa.Table:
        period = Period(min(starts, default=0), max(starts, default=0) + 1)
        parts = self.parts(kind, period, only=set(starts))
        return pa.concat_tables([schema.empty_table(), *map(self.read, parts)])

    def portions(self, kind: str, counters: dict[int, int], rows: int) -> Iterator[dict[int, int]]:
        """Split windows into portions of one day that hold about `rows` rows of a table."""
        sizes: Counter[int] = Counter()
        for part in self.parts(kind, Period(min(counters), max(counters) + 1)) if counters else []:
            sizes.update(dict.fromkeys(part.starts, part.rows // len(part.starts)))
        return in_portions(counters, sizes, rows)

    def totals_by_window(
        self, period: Period = ALWAYS, kind: str | None = None
    ) -> dict[int, Counter[str]]:
        with self._lake.catalog.read() as tx:
            return totals_by_window(tx, self._set.id, period, kind)

    def is_settled(self, tx: sa.Connection, period: Period, since_ms: int) -> bool:
        """Its speeds follow from its matches, and those from all changes up to that time."""
        is_behind = windows.c.matched.between(1, since_ms - 1) & (windows.c.changes >= since_ms)
        ours = windows.select().filter_by(result_set=self._set.id)
        ours = ours.where(within(windows.c.start, period))
        unsettled = ours.where(is_behind | (windows.c.measured != windows.c.matched))
        return not tx.execute(unsettled.limit(1)).first()

    def mark(self, stage: Stage, counters: dict[int, int]) -> None:
        """For a stage that keeps its rows elsewhere."""
        with self._lake.catalog.write() as tx:
            for start, counter in counters.items():
                self._advance(tx, stage, start, counter)
            self._tally(tx, counters)

    def compact(self, since_ms: int) -> int:
        """Merge the small files of days that got one since then; returns how many fewer."""
        with self._lake.catalog.write() as tx:
            discard(tx, self._lake, overtaken)
        recent = sa.select(files.c.id).where(is_live, files.c.state_since >= since_ms)
        changed = sa.select(results.c.kind, results.c.start).where(results.c.file_id.in_(recent))
        days = {(k, s - s % DAY_MS) for k, s in self._lake.catalog.rows(changed.where(self._ours))}
        saved, failures = 0, Failures()
        for kind, day in sorted(days):
            groups: list[list[ResultFile]] = [[]]
            for part in self.parts(kind, Period(day, day + DAY_MS)):
                if sum(other.size for other in groups[-1]) + part.size > _COMPACT_BYTES:
                    groups.append([])
                groups[-1].append(part)
            for group in (group for group in groups if len(group) > 1):
                sound, tables = failures.read_sound(group, self.read)
                with suppress(ConflictError):
                    saved += self._merge(kind, sound, tables) if len(sound) > 1 else 0
        failures.raise_any()
        return saved

    def outdated(self, kind: str, period: Period) -> list[ResultFile]:
        """The parts whose file also holds rows that have been replaced."""
        parts = {part.file_id: part for part in self.parts(kind, period)}
        stored = sa.select(files.c.id, files.c.rows)
        with self._lake.catalog.read() as tx:
            found = rows_among(tx, stored, files.c.id, list(parts))
        return [parts[file.id] for file in found if file.rows != parts[file.id].rows]

    def purge(self, kind: str, period: Period) -> None:
        """Rewrite the outdated files, for readers who take a file as a whole."""
        for part in self.outdated(kind, period):
            with suppress(ConflictError):
                self._merge(kind, [part], [self.read(part)])

    def _merge(self, kind: str, parts: list[ResultFile], tables: list[pa.Table]) -> int:
        table = pa.concat_tables(tables).sort_by("window_start")
        slot = self._slot(kind, parts[0].starts[0])
        with self._lake.staging([slot]):
            merged = self._lake.write(slot, _parquet(table), len(table))
            with self._lake.catalog.write() as tx:
                self._lake.publish(tx, merged)
                # A window that was replaced meanwhile no longer names its old file, and stays.
                old = [part.file_id for part in parts]
                self._lake.drop(tx, old)
                totals: dict[int, Counter[str]] = defaultdict(Counter)
                for chunk in in_chunks(old):
                    moved = results.delete().where(results.c.file_id.in_(chunk))
                    for start, sums in tx.execute(moved.returning(*results.c["start", "totals"])):
                        totals[start].update(sums)  # A window's shards become one row.
                place = {"result_set": self._set.id, "kind": kind, "file_id": merged.id}
                rows = [place | {"start": s, "totals": dict(t)} for s, t in totals.items()]
                insert_rows(tx, results, rows)
                self._tally(tx, totals)
        log.info("Merged %d files of %s", len(parts), kind)
        return len(parts) - 1

    def _tally(self, tx: sa.Connection, starts: Iterable[int]) -> None:
        tally(tx, self._set.id, starts, self._lake.catalog.now_ms())

    def _slot(self, kind: str, start: int) -> Slot:
        folder = f"results/{self._set.id}/{kind}/{day_of(start)}"
        return new_slot(kind, self._set.id, folder, "parquet")

    def _advance(self, tx: sa.Connection, stage: Stage, start: int, counter: int) -> bool:
        window = windows.update().filter_by(result_set=self._set.id, start=start)
        # Sealing lowers `changes`: what was matched since then may lack the expired fixes.
        newer = window.where(windows.c[stage] < counter, windows.c.changes >= counter)
        return bool(tx.execute(newer.values({stage: counter})).rowcount)

    def _forget(self, tx: sa.Connection, kinds: Collection[str], starts: set[int]) -> set[str]:
        file_ids: set[str] = set()
        for chunk in in_chunks(sorted(starts)):
            old = results.delete().where(
                self._ours, results.c.kind.in_(kinds), results.c.start.in_(chunk)
            )
            file_ids.update(tx.scalars(old.returning(results.c.file_id)))
        return file_ids

    def _drop_unused(self, tx: sa.Connection, file_ids: set[str]) -> None:
        used = sa.select(results.c.file_id).distinct()
        for chunk in in_chunks(sorted(file_ids)):
            unused = set(chunk) - set(tx.scalars(used.where(results.c.file_id.in_(chunk))))
            self._lake.drop(tx, sorted(unused))


def in_portions(
    counters: dict[int, int], sizes: Mapping[int, int], most: int
) -> Iterator[dict[int, int]]:
    """Split windows, in their order, by day and wherever their sizes add up to `most`."""
    portion: dict[int, int] = {}
    size = 0
    for start, counter in counters.items():
        if portion and (size + sizes[start] > most or day_of(start) != day_of(next(iter(portion)))):
            yield portion
            portion, size = {}, 0
        portion[start] = counter
        size += sizes[start]
    if portion:
        yield portion


def _parquet(table: pa.Table) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    repeating = ["window_start", "vehicle_id", "reason"]
    pq.write_table(
        table,
        sink,
        compression="zstd",
        use_dictionary=repeating,
        write_statistics=["window_start"],
        write_page_checksum=True,
    )
    return sink.getvalue()


def _totals_by_window(product: Product) -> dict[int, dict[str, float]]:
    starts = product.table["window_start"].cast(pa.int64())
    sums = (
        pa.table({"start": starts, **product.amounts})
        .group_by("start", use_threads=False)
        .aggregate([([], "count_all"), *((name, "sum") for name in product.amounts)])
        .rename_columns(["start", "rows", *product.amounts])
    )
    return {row.pop("start"): row for row in sums.to_pylist()}
