"""Follow dotted paths, such as `position.latitude`, through documents and Arrow columns."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from roadlake.codecs.schemas import JSON, OVERFLOW_COLUMN, column_name
from roadlake.codecs.values import to_text

Steps = tuple[str, ...]


class Found(NamedTuple):
    """The values at a path, each with the row that it came from."""

    rows: np.ndarray
    values: pa.Array
    #: Whether the path led through a list, so that a row may have several values.
    repeated: bool = False

    def first(self, row_count: int) -> pa.Array:
        """One value per row, null where it has none."""
        if not self.repeated and len(self.rows) == row_count:
            return self.values
        known = np.flatnonzero(self.values.is_valid().to_numpy(zero_copy_only=False))
        rows, first = np.unique(self.rows[known], return_index=True)
        places = np.full(row_count, -1)
        places[rows] = known[first]
        return self.values.take(pa.array(places, mask=places < 0))

    def lists(self, row_count: int) -> pa.Array:
        """A list of values per row, null where it has none."""
        known = self.values.is_valid()
        rows = self.rows[known.to_numpy(zero_copy_only=False)]
        offsets = np.searchsorted(rows, np.arange(row_count + 1)).astype(np.int32)
        empty = pa.array(np.diff(offsets) == 0)
        return pa.ListArray.from_arrays(offsets, self.values.filter(known), mask=empty)


def steps_of(path: str) -> Steps:
    """A backslash before a dot makes the dot part of a key."""
    return tuple(step.replace("\\.", ".") for step in re.split(r"(?<!\\)\.", path))


def is_index(step: str) -> bool:
    return step.isascii() and step.isdigit() and len(step) < 10


def value_at(document: Any, steps: Steps) -> Any:
    for step in steps:
        if isinstance(document, dict):
            document = document.get(step)
        elif isinstance(document, list) and is_index(step) and int(step) < len(document):
            document = document[int(step)]
        else:
            return None
    return document


def scalar_text(value: Any) -> str | None:
    if isinstance(value, bool):
        return "true" if value else "false"
    return None if value is None or isinstance(value, dict | list) else str(value)


def find(table: pa.Table, path: str) -> Found:
    """A number picks one item of a list; any other step goes on through all its items."""
    first, *rest = steps_of(path)
    rows = np.arange(table.num_rows)
    found = Found(rows, pa.nulls(table.num_rows))
    if column_name(first) in table.column_names:
        found = descend(Found(rows, table[column_name(first)].combine_chunks()), tuple(rest))
    if OVERFLOW_COLUMN in table.column_names:
        more = descend(Found(rows, table[OVERFLOW_COLUMN].combine_chunks()), (first, *rest))
        if more.values.null_count < len(more.values):
            return _together(found, more)
    return found


def descend(found: Found, steps: Steps) -> Found:
    rows, values, repeated = found
    kind = values.type
    if kind == JSON:
        return _descend_json(found, steps)
    if pa.types.is_list(kind):
        lengths = pc.list_value_length(values).fill_null(0).to_numpy()
        if not steps or not is_index(steps[0]):
            return descend(Found(np.repeat(rows, lengths), values.flatten(), True), steps)
        places = values.offsets.to_numpy()[:-1].astype(np.int64) + int(steps[0])
        values = values.values.take(pa.array(places, mask=lengths <= int(steps[0])))
    elif not steps:
        return found
    elif pa.types.is_struct(kind) and kind.get_field_index(steps[0]) >= 0:
        values = pc.struct_field(values, [kind.get_field_index(steps[0])])
    elif pa.types.is_map(kind):
        with_text_keys = values.cast(pa.map_(pa.string(), kind.item_field))
        values = pc.map_lookup(with_text_keys, pa.scalar(steps[0]), "last")
    else:
        values = pa.nulls(len(values))
    return descend(Found(rows, values, repeated), steps[1:])


def _descend_json(found: Found, steps: Steps) -> Found:
    rows, texts = [], []
    for row, document in zip(found.rows, found.values.to_pylist(), strict=True):
        for text in _texts_at(json.loads(document or "null"), steps):
            rows.append(row)
            texts.append(text)
    repeated = found.repeated or len(set(rows)) < len(rows)
    return Found(np.array(rows, np.int64), pa.array(texts, pa.string()), repeated)


def _texts_at(value: Any, steps: Steps) -> Iterator[str | None]:
    if isinstance(value, list) and not (steps and is_index(steps[0])):
        for item in value:
            yield from _texts_at(item, steps)
    elif steps and value is not None:
        yield from _texts_at(value_at(value, steps[:1]), steps[1:])
    elif isinstance(value, float) and value.is_integer() and abs(value) < 2**63:
        yield str(int(value))
    else:
        yield scalar_text(value)


def _together(typed: Found, texts: Found) -> Found:
    """After files are merged, a key can be a column in some rows and overflow in others."""
    overflowed = texts.rows[texts.values.is_valid().to_numpy(zero_copy_only=False)]
    kept, added = ~np.isin(typed.rows, overflowed), np.isin(texts.rows, overflowed)
    rows = np.concatenate([typed.rows[kept], texts.rows[added]])
    values = pa.concat_arrays([to_text(typed.values.filter(kept)), texts.values.filter(added)])
    order = np.argsort(rows, kind="stable")
    return Found(rows[order], values.take(order), typed.repeated or texts.repeated)
