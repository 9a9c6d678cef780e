"""Read files with one JSON object on each line."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from roadlake.archive.tracefiles.chunks import (
    BATCH_ROWS,
    MAX_COLUMNS,
    Chunk,
    FileFault,
    LineReader,
    connect,
    flags,
    json_objects,
)
from roadlake.archive.tracefiles.headers import fields_of

MAX_NESTING = 8
_LINES_SEARCHED = 1000
_NO_OBJECT = "it is not a JSON object; write each fix as one object on one line."
_EXTRACT = """
    SELECT CASE WHEN starts_with(line, '{') THEN try(json_extract_string(line, ?)) END FROM lines
"""


def read_json_lines(stream: IO[bytes], given: dict[str, str]) -> Iterator[Chunk]:
    source, number = LineReader(stream), 1
    pointers: dict[str, str] = {}
    with connect() as database:
        while block := source.take(BATCH_ROWS):
            lines = pc.split_pattern(pa.array([block[:-1]]), "\n").flatten()
            lines = pc.utf8_trim(lines, " \t\ufeff")
            filled = flags(pc.not_equal(lines, ""))
            numbers, number = np.flatnonzero(filled) + number, number + len(lines)
            if not len(lines := lines.filter(filled)):
                continue
            pointers = pointers or _pointers(lines[:_LINES_SEARCHED].to_pylist())
            wanted = [header for header in pointers if fields_of(header, given)]
            database.register("lines", pa.table({"line": lines}))
            # The last pointer only keeps the list from being empty.
            found = database.sql(_EXTRACT, params=[[*(pointers[name] for name in wanted), "/"]])
            values = found.to_arrow_table().column(0).combine_chunks()
            columns = {name: pc.list_element(values, place) for place, name in enumerate(wanted)}
            originals, broken = lines.cast(pa.binary()), values.is_null()
            if broken.true_count:
                wrapped = json_objects(database, ["#line"], [lines.filter(broken)])
                originals = pc.replace_with_mask(originals, broken, wrapped)
            problems = dict.fromkeys(np.flatnonzero(flags(broken)).tolist(), _NO_OBJECT)
            yield Chunk(numbers, list(pointers), columns, originals, problems)
    if not pointers:
        raise FileFault("it is empty.")


def _pointers(lines: list[str]) -> dict[str, str]:
    """The JSON pointer of each dotted path in these lines."""
    pointers: dict[str, str] = {}
    for line in lines:
        with suppress(ValueError, RecursionError):
            if isinstance(record := json.loads(line), dict):
                for keys in _paths(record, ()):
                    escaped = (key.replace("~", "~0").replace("/", "~1") for key in keys)
                    pointers.setdefault(".".join(keys), "/" + "/".join(escaped))
        if len(pointers) > MAX_COLUMNS:
            raise FileFault(f"it has more than the limit of {MAX_COLUMNS:,} different keys.")
    if not pointers or lines[0].startswith("[") or lines[0] == "{":
        raise FileFault(
            "it is not JSON Lines, which has one object on each line. "
            "Convert an array with: jq -c '.[]'"
        )
    return pointers


def _paths(record: dict[str, Any], parents: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    for key, value in record.items():
        if isinstance(value, dict) and len(parents) < MAX_NESTING:
            yield from _paths(value, (*parents, key))
        elif key.isprintable():
            yield (*parents, key)
