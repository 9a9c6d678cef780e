"""What the reader of each format yields, and the parts that those readers share."""

import io
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import IO, Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from roadlake.archive.tracefiles.options import ReadOptions
from roadlake.base.duckdb_connection import open_duckdb
from roadlake.codecs.cells import flags
from roadlake.codecs.json_fields import texts_at
from roadlake.codecs.paths import Steps

MAX_COLUMNS = 2_000
MAX_ROW_CHARACTERS = 1_000_000
BATCH_ROWS = 200_000
BATCH_CHARACTERS = 12_000_000
_BATCH_CELLS = 4_000_000

#: Notes for a field where it gives no value, and why.
ReportFault = Callable[[str, np.ndarray, str], None]
FILL_IT = "is missing; fill it in or remove the row"


class FileFault(Exception):
    """The whole file is unusable. Whoever knows the file's name makes an `InputError` of this."""

    def __init__(self, message: str, number: int | None = None) -> None:
        super().__init__(message)
        self.number = number


class NoFixes(FileFault):
    """It is no table of fixes at all, as a workbook's other sheets are not."""


@dataclass(frozen=True)
class Chunk:
    """Rows as the file has them. Each original is a JSON object."""

    numbers: NDArray[np.int64]
    #: Or what spells them out, where that is work.
    rows: pa.Array | Callable[[], pa.Array]
    columns: dict[str, pa.Array]
    #: Further headers, whose cells are taken from the originals when they are wanted.
    paths: Mapping[str, Steps] = field(default_factory=dict)
    problems: dict[int, str] = field(default_factory=dict)
    #: Rows that give no fix in any sound file of this format, and so never refuse it.
    excused: NDArray[np.bool_] | None = None
    #: The header that the format itself has for a field.
    known: Mapping[str, str] = field(default_factory=dict)
    #: The options that the format itself settles.
    settled: Mapping[str, Any] = field(default_factory=dict)
    #: Of its geometry.
    crs: str | None = None

    @cached_property
    def originals(self) -> pa.Array:
        return self.rows() if callable(self.rows) else self.rows

    def head(self, count: int) -> "Chunk":
        columns = {header: cells[:count] for header, cells in self.columns.items()}
        numbers = self.numbers[:count]
        return replace(self, numbers=numbers, rows=lambda: self.originals[:count], columns=columns)

    @property
    def headers(self) -> list[str]:
        return list({**self.paths, **self.columns})

    def cells(self, header: str) -> pa.Array:
        self.load([header])
        return self.columns[header]

    def load(self, headers: Collection[str]) -> None:
        """All at once, so that the JSON is parsed once."""
        if missing := [header for header in headers if header not in self.columns]:
            paths = [self.paths.get(header, (header,)) for header in missing]
            self.columns.update(zip(missing, texts_at(self.originals, paths)[0], strict=True))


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


def text_of(stream: IO[bytes], options: ReadOptions) -> IO[str]:
    return io.TextIOWrapper(stream, encoding=options.encoding or "utf-8-sig")


class LineReader:
    """Text in blocks of whole lines, each ended by a line feed."""

    def __init__(self, stream: IO[str]) -> None:
        self._text = stream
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
        if (surplus := self._ahead.count("\n") - most) > most:
            end -= len(self._ahead.split("\n", most)[-1])
        elif surplus > 0:
            end = len(self._ahead.rsplit("\n", surplus + 1)[0]) + 1
        block, self._ahead = self._ahead[:end], self._ahead[end:]
        return block

    def put_back(self, block: str) -> None:
        self._ahead = block + self._ahead

    def numbered(self) -> Iterator[tuple[pa.Array, NDArray[np.int64]]]:
        """In blocks, the lines that hold anything, and their numbers."""
        number = 1
        while block := self.take(BATCH_ROWS):
            lines = pc.split_pattern(pa.array([block[:-1]]), "\n").flatten()
            lines = pc.utf8_trim(lines, " \t\x1e\ufeff")
            if (filled := flags(pc.not_equal(lines, ""))).any():
                yield lines.filter(filled), np.flatnonzero(filled) + number
            number += len(lines)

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
    return _database().cursor()


@cache
def _database() -> duckdb.DuckDBPyConnection:
    """Opening one takes longer than reading a small file."""
    return open_duckdb().execute("SET GLOBAL TimeZone = 'UTC'")


def json_objects(headers: list[str], columns: list[pa.Array]) -> pa.Array:
    names = [f"c{place}" for place in range(len(columns))]
    pairs = ", ".join(f"?, {name}" for name in names)
    with connect() as database:
        database.register("cells", pa.table(columns, names=names))
        objects = database.sql(f"SELECT json_object({pairs})::TEXT FROM cells", params=headers)
        return objects.to_arrow_table().column(0).combine_chunks().cast(pa.binary())
