"""The Parquet files of results: how they are laid out, written and read."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import date
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from roadlake.base.clock import day_of, start_of
from roadlake.base.parquet import (
    ROW_GROUP,
    WRITER,
    Among,
    is_among,
    ranks_of,
    read_parquet,
    sorted_by,
    write_parquet,
)
from roadlake.lake.files import Lake, Written, new_slot
from roadlake.maps.runs import run_starts
from roadlake.matching.tables import PIECES, SNAPPED

#: From one row of a file up to another.
Range = Sequence[int]
Totals = dict[str, float]


class _Layout(NamedTuple):
    sorted_by: str
    row_group: int
    rising: list[str]
    #: Columns with few different values, besides those that all kinds have.
    repeating: tuple[str, ...] = ()


_LAYOUTS = {
    # A piece has a few hundred numbers.
    "pieces": _Layout("vehicle_id", 512, ["entry_time.list.element", "exit_time.list.element"]),
    "fixes": _Layout("vehicle_id", ROW_GROUP, ["timestamp"], ("distance_m",)),
    "speeds": _Layout("segment", ROW_GROUP, ["segment"]),
    **dict.fromkeys(["spells", "trips", "stops"], _Layout("vehicle_id", ROW_GROUP, [])),
}


@dataclass(frozen=True)
class Product:
    """A table with `window_start`, and per-row numbers whose sums the catalog keeps by window."""

    table: pa.Table
    amounts: Mapping[str, pa.ChunkedArray]
    #: Otherwise it is from files of the first release, and upkeep adds the other columns.
    has_all_columns: bool = True

    def totals_by_window(self) -> dict[int, Totals]:
        sums = (
            pa.table({"start": starts_of(self.table), **self.amounts})
            .group_by("start", use_threads=False)
            .aggregate([([], "count_all"), *((name, "sum") for name in self.amounts)])
            .rename_columns(["start", "rows", *self.amounts])
        )
        return {row.pop("start"): row for row in sums.to_pylist()}


#: By the kind of table. A window may come in several such parts, each of other vehicles.
Products = dict[str, Product]


@dataclass(frozen=True)
class ResultFile:
    """The current rows that a file holds of some windows."""

    file_id: str
    path: str
    size: int
    stored_rows: int
    kind: str
    starts: list[int]
    rows: int
    #: Rows of these windows whose vehicles have been matched again, into another file.
    replaced: list[Range]


@dataclass(frozen=True)
class Draft:
    """A file that is written, and yet to be committed."""

    file: Written
    totals: dict[int, Totals]
    writer: int | None

    def publish(self, tx: sa.Connection, lake: Lake) -> None:
        lake.publish(tx, self.file, writer=self.writer)

    def rows(self) -> list[dict[str, Any]]:
        """For the catalog's `results`."""
        place = {"result_set": self.file.owner, "kind": self.file.kind, "file_id": self.file.id}
        return [place | {"start": start, "totals": sums} for start, sums in self.totals.items()]


@contextmanager
def drafting(lake: Lake, set_id: str, parts: Iterable[Products]) -> Iterator[list[Draft]]:
    """Write a file for each table that has rows, all of one day. Commit them inside."""
    drafts = []
    with ExitStack() as stack:
        for products in parts:
            filled = {kind: product for kind, product in products.items() if len(product.table)}
            slots = []
            for kind, product in filled.items():
                day = day_of(product.table["window_start"][0].value)
                slots.append(new_slot(kind, set_id, f"results/{set_id}/{kind}/{day}", "parquet"))
            if slots:
                stack.enter_context(lake.staging(slots))
            for slot, product in zip(slots, filled.values(), strict=True):
                file = lake.write(slot, _encode(slot.kind, product.table), len(product.table))
                writer = WRITER if product.has_all_columns else None
                drafts.append(Draft(file, product.totals_by_window(), writer))
        yield drafts


def read_rows(
    lake: Lake, part: ResultFile, columns: Sequence[str] | None = None, among: Among | None = None
) -> tuple[pa.Table, np.ndarray]:
    """The current rows, and their numbers in the file. Positions are read only if named."""

    def is_wanted(name: str) -> bool:
        return name in columns if columns else name not in SNAPPED.names

    with lake.opening(part.path) as file:
        table, numbers = read_parquet(file, is_wanted, among)
    if part.kind == "pieces":
        table = _with_newer_lists(table, columns or PIECES.names)
    if part.rows == part.stored_rows:
        return table, numbers
    bounds = np.sort(np.array(part.replaced, np.int64), axis=None)
    is_current = np.searchsorted(bounds, numbers, "right") % 2 == 0
    is_current &= is_among(table, Among("window_start", part.starts))
    return table.filter(is_current), numbers[is_current]


def replaced_rows(lake: Lake, part: ResultFile) -> np.ndarray:
    """The numbers of the file's rows that no longer count, ascending."""
    is_replaced = np.ones(part.stored_rows, bool)
    is_replaced[read_rows(lake, part, ["window_start"])[1]] = False
    return np.flatnonzero(is_replaced)


def _with_newer_lists(pieces: pa.Table, wanted: Sequence[str]) -> pa.Table:
    """The first release stored no stands or disputes."""
    for field in PIECES:
        if field.name in wanted and field.name not in pieces.column_names:
            pieces = pieces.append_column(field, pa.repeat(pa.scalar([], field.type), len(pieces)))
    return pieces


def day_in_path(path: str) -> int:
    return start_of(date.fromisoformat(path.split("/")[-2]))


def ranges_of(numbers: np.ndarray) -> list[Range]:
    """Of ascending row numbers."""
    firsts = np.flatnonzero(run_starts(numbers - np.arange(len(numbers))))
    ends = np.append(firsts[1:], len(numbers))
    return np.column_stack([numbers[firsts], numbers[ends - 1] + 1]).tolist()


def starts_of(table: pa.Table) -> np.ndarray:
    return times_of(table, "window_start")


def times_of(table: pa.Table, name: str) -> np.ndarray:
    """In milliseconds. The window of a whole trace starts at 0."""
    return table[name].cast(pa.int64()).fill_null(0).to_numpy()


def values_by_window(table: pa.Table, name: str) -> dict[int, list[Any]]:
    pairs = pa.table({"start": starts_of(table), name: table[name]})
    lists = pairs.group_by("start", use_threads=False).aggregate([(name, "distinct")])
    return dict(zip(*lists.to_pydict().values(), strict=True))


def by_window(kind: str, table: pa.Table) -> pa.Table:
    keys = ranks_of(table[_LAYOUTS[kind].sorted_by]), ranks_of(table["window_start"])
    return table.take(np.lexsort(keys))


def _encode(kind: str, table: pa.Table) -> pa.Buffer:
    layout = _LAYOUTS[kind]
    return write_parquet(
        sorted_by(table, layout.sorted_by, "window_start"),
        row_group_size=layout.row_group,
        use_dictionary=["window_start", "vehicle_id", "reason", *layout.repeating],
        column_encoding=dict.fromkeys(layout.rising, "DELTA_BINARY_PACKED"),
        write_statistics=["window_start", layout.sorted_by],
    )
