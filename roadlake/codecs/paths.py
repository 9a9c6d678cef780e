"""Follow dotted paths, such as `position.latitude`, through documents and Arrow columns."""

import json
import re
from collections import Counter
from collections.abc import Mapping
from itertools import takewhile
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from roadlake.codecs.schemas import JSON, OVERFLOW_COLUMN, column_name
from roadlake.codecs.values import to_text

Steps = tuple[str, ...]


class Level(NamedTuple):
    """Where a path meets lists: after so many steps, and inside so many lists of that step."""

    steps: int
    nesting: int = 0


_TOP = Level(0)


class Found(NamedTuple):
    """The values at a path, each with the row that it came from."""

    rows: np.ndarray
    values: pa.Array
    #: Whether the path led through a list, so that a row may have several values.
    repeated: bool = False
    #: The item that each value is in, counted through all its row's lists of that level, or -1.
    items: Mapping[Level, np.ndarray] = MappingProxyType({})

    def first(self, row_count: int) -> pa.Array:
        """One value per row, null where it has none."""
        if not self.repeated and len(self.rows) == row_count:
            return self.values
        known = np.flatnonzero(self.values.is_valid().to_numpy(zero_copy_only=False))
        rows, first = np.unique(self.rows[known], return_index=True)
        places = np.full(row_count, -1)
        places[rows] = known[first]
        return self.values.take(pa.array(places, mask=places < 0))

    def by_row(self, row_count: int) -> pa.Array:
        """A list of values per row where there may be several, or else one. Null for none."""
        if not self.repeated:
            return self.first(row_count)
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
        column = table[column_name(first)].combine_chunks()
        found = descend(Found(rows, column), tuple(rest), Level(1))
    if OVERFLOW_COLUMN in table.column_names:
        more = descend(Found(rows, table[OVERFLOW_COLUMN].combine_chunks()), (first, *rest))
        if more.values.null_count < len(more.values):
            return _together(found, more)
    return found


def descend(found: Found, steps: Steps, at: Level = _TOP) -> Found:
    rows, values, _, items = found
    kind = values.type
    if kind == JSON:
        return _descend_json(found, steps, at)
    if pa.types.is_list(kind):
        lengths = pc.list_value_length(values).fill_null(0).to_numpy()
        if not steps or not is_index(steps[0]):
            rows = np.repeat(rows, lengths)
            items = {level: np.repeat(numbers, lengths) for level, numbers in items.items()}
            items[at] = ranks(rows)
            inside = Level(at.steps, at.nesting + 1)
            return descend(Found(rows, values.flatten(), True, items), steps, inside)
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
    return descend(found._replace(values=values), steps[1:], Level(at.steps + 1))


def may_repeat(schema: pa.Schema, path: str) -> bool:
    """Whether a row of this schema can have several values at the path."""
    return OVERFLOW_COLUMN in schema.names or find(schema.empty_table(), path).repeated


def ranks(groups: np.ndarray) -> np.ndarray:
    """For ascending numbers, how many equal ones come before each."""
    counts = np.bincount(groups)
    return np.arange(len(groups)) - (np.cumsum(counts) - counts)[groups]


def partners(path: str, found: Found, other_path: str, other: Found) -> tuple[np.ndarray, ...]:
    """For each value of `found`, the first of its partners in `other`, and how many it has.

    They are the values of the innermost item that holds both: its own one, if each has one.
    """
    pairs = zip(steps_of(path), steps_of(other_path), strict=False)
    shared = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
    keys = np.concatenate([found.rows, other.rows])
    for level in sorted(found.items.keys() & other.items.keys()):
        if level.steps <= shared:
            numbers = np.concatenate([found.items[level], other.items[level]]) + 1
            keys = np.unique(keys * (numbers.max(initial=0) + 1) + numbers, return_inverse=True)[1]
    ours, theirs = keys[: len(found.rows)], keys[len(found.rows) :]
    first = np.searchsorted(theirs, ours)
    counts = np.searchsorted(theirs, ours, "right") - first
    in_step = counts == np.bincount(ours)[ours]
    return first + ranks(ours) * in_step, np.where(in_step, 1, counts)


def _descend_json(found: Found, steps: Steps, at: Level) -> Found:
    sources: list[int] = []
    texts: list[str | None] = []
    trails: list[dict[Level, int]] = []
    counts: Counter[tuple[int, Level]] = Counter()

    def walk(value: Any, steps: Steps, at: Level, trail: dict[Level, int]) -> None:
        if isinstance(value, list) and not (steps and is_index(steps[0])):
            for item in value:
                counts[row, at] += 1
                inside = Level(at.steps, at.nesting + 1)
                walk(item, steps, inside, trail | {at: counts[row, at] - 1})
        elif steps and value is not None:
            walk(value_at(value, steps[:1]), steps[1:], Level(at.steps + 1), trail)
        else:
            is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**63
            texts.append(scalar_text(int(value) if is_whole else value))
            sources.append(source)
            trails.append(trail)

    for source, document in enumerate(found.values.to_pylist()):
        row = int(found.rows[source])
        walk(json.loads(document or "null"), steps, at, {})
    taken = np.array(sources, np.int64)
    items = {level: numbers[taken] for level, numbers in found.items.items()}
    for level in {level for _, level in counts}:
        items[level] = np.array([trail.get(level, -1) for trail in trails], np.int64)
    rows = found.rows[taken]
    # With no rows to go by, JSON text may hold lists.
    repeated = found.repeated or not len(found.rows) or bool(np.any(rows[1:] == rows[:-1]))
    return Found(rows, pa.array(texts, pa.string()), repeated, items)


def _together(typed: Found, texts: Found) -> Found:
    """After files are merged, a key can be a column in some rows and overflow in others."""
    overflowed = texts.rows[texts.values.is_valid().to_numpy(zero_copy_only=False)]
    kept, added = ~np.isin(typed.rows, overflowed), np.isin(texts.rows, overflowed)
    rows = np.concatenate([typed.rows[kept], texts.rows[added]])
    values = pa.concat_arrays([to_text(typed.values.filter(kept)), texts.values.filter(added)])
    order = np.argsort(rows, kind="stable")

    def numbers(found: Found, level: Level, chosen: np.ndarray) -> np.ndarray:
        return found.items.get(level, np.full(len(chosen), -1))[chosen]

    items = {
        level: np.concatenate([numbers(typed, level, kept), numbers(texts, level, added)])[order]
        for level in {*typed.items, *texts.items}
    }
    return Found(rows[order], values.take(order), typed.repeated or texts.repeated, items)
