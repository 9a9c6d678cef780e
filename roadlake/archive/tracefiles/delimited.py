"""Read CSV and its relatives, with rows numbered as a spreadsheet numbers them."""

import csv
import io
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from roadlake.archive.tracefiles.chunks import (
    MAX_COLUMNS,
    MAX_ROW_CHARACTERS,
    Chunk,
    FileFault,
    LineReader,
    batch_rows,
    connect,
    distinct_headers,
    flags,
    json_objects,
)
from roadlake.archive.tracefiles.headers import fields_of

_SEPARATORS = ",;\t| "
_LINES_SEARCHED = 100
_ESSENTIAL_FIELDS = {"vehicle_id", "lon", "lat", "timestamp", "date"}
_OPEN_QUOTE = 'a quote (") opens here and swallows the rows below. Close or remove it.'
_TWO_COORDINATES_ON_A_LINE = r"\n[^\n]*\d[.,]\d{4}[^\n]*\d[.,]\d{4}"


@dataclass(frozen=True)
class _Header:
    cells: list[str]
    separator: str
    number: int
    last_line: int


def read_delimited(stream: IO[bytes], given: dict[str, str]) -> Iterator[Chunk]:
    lines = LineReader(stream)
    start = lines.take(_LINES_SEARCHED)
    header = _find_header(start, given)
    lines.put_back(start.split("\n", header.last_line)[-1])
    headers = distinct_headers(header.cells)
    essential = [bool(fields_of(name, given) & _ESSENTIAL_FIELDS) for name in headers]
    fewest_cells = np.flatnonzero(essential).max() + 1
    first_number = header.number + 1
    with connect() as database:
        for columns, ragged in _blocks(lines, header):
            count = len(columns[0])
            kept = ~_is_filler(columns, header)
            problems, surplus = {}, {}
            for place, cells in ragged.items():
                has_surplus = any(cell.strip() for cell in cells[len(headers) :])
                is_cut = lines.stopped_in_mid_line and place == count - 1
                is_short = len(cells) < (len(headers) if is_cut else fewest_cells)
                if has_surplus or (is_short and kept[place]):
                    kept[place] = True
                    problems[place] = _miscounted(len(cells), header)
                if has_surplus:
                    surplus[place] = cells[len(headers) :]
            originals = json_objects(database, headers, columns)
            if surplus:
                originals = _with_surplus(originals, surplus)
            if not kept.all():
                columns = [column.filter(kept) for column in columns]
                originals, new_places = originals.filter(kept), np.cumsum(kept) - 1
                problems = {int(new_places[place]): text for place, text in problems.items()}
            numbers = np.flatnonzero(kept) + first_number
            by_header = dict(zip(headers, columns, strict=True))
            yield Chunk(numbers, headers, by_header, originals, problems)
            first_number += count


def _find_header(start: str, given: dict[str, str]) -> _Header:
    """The row and separator that name the most fields; a title above names few or none."""
    if not start.strip():
        raise FileFault("it is empty.")
    best, most = None, 0
    for separator in _SEPARATORS:
        rows = csv.reader(io.StringIO(start), delimiter=separator)
        with suppress(csv.Error):
            for number, cells in enumerate(rows, 1):
                words = {cell[:200] for cell in cells[:MAX_COLUMNS] if not cell[:1].isdigit()}
                words |= set(cells) & set(given.values())
                named = set().union(*(fields_of(word, given) for word in words))
                if (count := len(named & _ESSENTIAL_FIELDS)) > most:
                    stripped = [cell.strip().strip('"') for cell in cells]
                    best, most = _Header(stripped, separator, number, rows.line_num), count
                if most >= 4:
                    break
        if best and most >= 3:
            break
    if not best or most < 2:
        if "\0" in start:
            raise UnicodeError
        # Nothing is quoted, because the first row may be data, with a vehicle's id.
        raise FileFault(
            f"no header was found in the first {_LINES_SEARCHED} lines. Add one such as "
            "vehicle_id,lon,lat,timestamp, or name yours with --column lon=HEADER and so on."
        )
    return best


def _blocks(
    lines: LineReader, header: _Header
) -> Iterator[tuple[list[pa.Array], dict[int, list[str]]]]:
    """Columns of whole rows, and the cells of those rows that have too few or too many."""
    number, carried = header.number + 1, ""
    empty_row = header.separator * (len(header.cells) - 1)
    while block := lines.take(batch_rows(len(header.cells))):
        block = carried + block
        # An added empty row comes back by itself, unless the block ends inside quotes.
        columns, ragged = _parse(block + empty_row, header, number)
        count = len(columns[0]) - 1
        last_cells = ragged.pop(count, None) or [column[-1].as_py() for column in columns]
        breaks = sum(cell.count("\n") for cell in last_cells)
        carried = "\n".join(block.split("\n")[-breaks - 1 :]) if breaks else ""
        columns = [column[:count] for column in columns]
        _refuse_swallowed_rows(columns, ragged, number)
        number += count
        if len(carried) > MAX_ROW_CHARACTERS:
            break
        yield columns, ragged
    if carried:
        raise FileFault(_OPEN_QUOTE, number)


def _parse(block: str, header: _Header, number: int) -> tuple[list[pa.Array], dict[int, list[str]]]:
    irregular: dict[int, str] = {}

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        irregular[row.number - 1] = row.text
        return "skip"

    names, content = [str(place) for place in range(len(header.cells))], block.encode()
    table = pyarrow.csv.read_csv(
        pa.BufferReader(content),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(content) + 1),
        pyarrow.csv.ParseOptions(
            delimiter=header.separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    ragged = {}
    for place, text in irregular.items():
        try:
            ragged[place] = next(csv.reader([text], delimiter=header.separator))
        except csv.Error:
            raise FileFault(_OPEN_QUOTE, number + place) from None
    if ragged:
        padded = [
            [cells[index] if index < len(cells) else "" for cells in ragged.values()]
            for index in range(len(names))
        ]
        regular = np.delete(np.arange(len(table) + len(ragged)), list(ragged))
        table = pa.concat_tables([table, pa.table(padded, schema=table.schema)])
        table = table.take(np.argsort(np.r_[regular, list(ragged)]))
    return [column.combine_chunks() for column in table.columns], ragged


def _refuse_swallowed_rows(
    columns: list[pa.Array], ragged: dict[int, list[str]], number: int
) -> None:
    """Two stray quotes make one well-formed cell of all the rows between them."""
    surplus = pa.array(["".join(cells[len(columns) :]) for cells in ragged.values()], pa.string())
    for cells, places in [*((c, range(len(c))) for c in columns), (surplus, list(ragged))]:
        if cells.nbytes and b"\n" in cells.buffers()[2].to_pybytes():
            found = pc.index(pc.match_substring_regex(cells, _TWO_COORDINATES_ON_A_LINE), True)
            if found.as_py() >= 0:
                raise FileFault(_OPEN_QUOTE, number + places[found.as_py()])


def _is_filler(columns: list[pa.Array], header: _Header) -> np.ndarray:
    """Empty rows, and the header again where files were joined."""
    is_empty, is_header = np.ones((2, len(columns[0])), bool)
    for column, name in zip(columns, header.cells, strict=True):
        if is_empty.any() or is_header.any():
            cells = pc.utf8_trim(column, ' \t"\x1a\u00a0\ufeff')
            is_empty &= flags(pc.equal(cells, ""))
            is_header &= flags(pc.equal(cells, name))
    return is_empty | is_header


def _miscounted(count: int, header: _Header) -> str:
    cause = f"the header has {len(header.cells)} cells and this row has {count}"
    if count < len(header.cells):
        return f"{cause}; complete or remove the row."
    return f"{cause}; put quotes around cells that hold {header.separator!r}."


def _with_surplus(originals: pa.Array, surplus: dict[int, list[str]]) -> pa.Array:
    """Cells beyond the header are kept too."""
    objects = originals.to_pylist()
    for place, cells in surplus.items():
        objects[place] = objects[place][:-1] + b',"#surplus":%b}' % json.dumps(cells).encode()
    return pa.array(objects, pa.binary())
