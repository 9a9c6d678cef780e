"""What the reader of each format yields, and the parts that those readers share."""

import io
from collections import Counter
from dataclasses import dataclass, field
from typing import IO

import duckdb
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from roadlake.base.duckdb_connection import open_duckdb

MAX_COLUMNS = 2_000
MAX_ROW_CHARACTERS = 1_000_000
BATCH_ROWS = 200_000
BATCH_CHARACTERS = 12_000_000
_BATCH_CELLS = 4_000_000


class FileFault(Exception):
    """The whole file is unusable. Whoever knows the file's name makes an `InputError` of this."""

    def __init__(self, message: str, number: int | None = None) -> None:
        super().__init__(message)
        self.number = number


@dataclass(frozen=True)
class Chunk:
    """Rows as the file has them. `columns` holds at least the headers that could be a field."""

    numbers: NDArray[np.int64]
    headers: list[str]
    columns: dict[str, pa.Array]
    originals: pa.Array
    problems: dict[int, str] = field(default_factory=dict)


def batch_rows(column_count: int) -> int:
    if column_count > MAX_COLUMNS:
        raise FileFault(f"it has more than the limit of {MAX_COLUMNS:,} columns.")
    return min(BATCH_ROWS, _BATCH_CELLS // max(column_count, 1))


def distinct_headers(headers: list[str]) -> list[str]:
    """A second `lat` becomes `lat#2`, so that JSON keeps it and `--column` can name it."""
    seen: Counter[str] = Counter()
    distinct: dict[str, None] = {}
    for header in headers:
        name = header
        while name in distinct:
            seen[header] += 1
            name = f"{header}#{seen[header] + 1}"
        distinct[name] = None
    return list(distinct)


class LineReader:
    """UTF-8 text in blocks of whole lines, each ended by a line feed."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._text = io.TextIOWrapper(stream, encoding="utf-8-sig")
        self._ahead = ""
        self._lacks_last_line_feed = False

    @property
    def stopped_in_mid_line(self) -> bool:
        """The last block taken ended the file without a line feed, as a cut-off file does."""
        return self._lacks_last_line_feed and not self._ahead

    def take(self, most: int) -> str:
        if len(self._ahead) < BATCH_CHARACTERS:
            self._ahead += self._read(BATCH_CHARACTERS - len(self._ahead))
        end = len(self._ahead)
        if self._ahead.count("\n") > most:
            end -= len(self._ahead.split("\n", most)[-1])
        block, self._ahead = self._ahead[:end], self._ahead[end:]
        return block

    def put_back(self, block: str) -> None:
        self._ahead = block + self._ahead

    def _read(self, characters: int) -> str:
        block = self._text.read(characters)
        if block and not block.endswith("\n"):
            rest = self._text.readline(MAX_ROW_CHARACTERS)
            if len(rest) == MAX_ROW_CHARACTERS:
                raise FileFault(
                    f"a line is longer than the limit of {MAX_ROW_CHARACTERS:,} characters; "
                    "write one fix on each line."
                )
            self._lacks_last_line_feed = not rest.endswith("\n")
            block += rest + "\n" * self._lacks_last_line_feed
        return block


def connect() -> duckdb.DuckDBPyConnection:
    connection = open_duckdb()
    connection.execute("SET TimeZone = 'UTC'")
    return connection


def json_objects(
    database: duckdb.DuckDBPyConnection, headers: list[str], columns: list[pa.Array]
) -> pa.Array:
    names = [f"c{place}" for place in range(len(columns))]
    database.register("cells", pa.table(columns, names=names))
    pairs = ", ".join(f"?, {name}" for name in names)
    objects = database.sql(f"SELECT json_object({pairs})::TEXT FROM cells", params=headers)
    return objects.to_arrow_table().column(0).combine_chunks().cast(pa.binary())


def flags(condition: pa.Array) -> NDArray[np.bool_]:
    return condition.fill_null(False).to_numpy(zero_copy_only=False)
