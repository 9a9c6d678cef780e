"""Read chosen fields from a batch of JSON messages.

Python's parser defines the result. Arrow's reader is the shortcut for all the messages that are
laid out alike; it needs the JSON type of each field, which is learnt from a sample.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from roadlake.codecs.json_grammar import UTF8_PATTERN, message_pattern, repeated_key_pattern
from roadlake.codecs.messages import FRAME_BYTES, MAX_MESSAGE_BYTES, json_reader, read_each
from roadlake.codecs.paths import Found, Steps, descend, is_index, scalar_text, value_at

_FEWEST_FOR_ARROW = 200
_MOST_LAYOUTS = 6
_SAMPLE_SIZE = 15
_MOST_KEYS = 50
_BLOCK_BYTES = 2**20


class Wanted(NamedTuple):
    """A field, and what it is for: id, string, int, float or bool."""

    steps: Steps
    kind: str


class Piece(NamedTuple):
    """For some rows of the batch, a column per wanted field, as text or in its JSON type."""

    rows: np.ndarray
    columns: list[pa.Array]


class _Literal(str):
    """A JSON number exactly as it was written."""


_read_json = json_reader(
    parse_float=_Literal, parse_int=lambda text: int(text) if len(text) <= 20 else _Literal(text)
)
_SCALAR_TYPES = {str: pa.string(), bool: pa.bool_(), int: pa.float64(), _Literal: pa.float64()}


def read_fields(values: pa.BinaryArray, wanted: list[Wanted]) -> tuple[list[Piece], dict[int, str]]:
    """The pieces, and the reason for each message that is no JSON object."""
    pieces = []
    left = np.ones(len(values), bool)
    for rows, objects in _read_in_bulk(values, wanted):
        found = [descend(Found(np.arange(len(rows)), objects), field.steps) for field in wanted]
        pieces.append(Piece(rows, [column.first(len(rows)) for column in found]))
        left[rows] = False
    rows = np.flatnonzero(left)
    texts, rejected = read_each(values.take(rows), lambda value: _texts(_read_json(value), wanted))
    if texts:
        columns = [pa.array(column, pa.string()) for column in zip(*texts.values(), strict=True)]
        pieces.append(Piece(rows[list(texts)], columns))
    return pieces, {int(rows[place]): reason for place, reason in rejected.items()}


def _texts(document: dict[str, Any], wanted: list[Wanted]) -> list[str | None]:
    texts = []
    for steps, kind in wanted:
        value = value_at(document, steps)
        texts.append(None if kind == "id" and isinstance(value, bool) else scalar_text(value))
    return texts


def _read_in_bulk(
    values: pa.BinaryArray, wanted: list[Wanted]
) -> Iterator[tuple[np.ndarray, pa.StructArray]]:
    small = pc.less_equal(pc.binary_length(values), MAX_MESSAGE_BYTES)
    rows = np.flatnonzero(small.to_numpy(zero_copy_only=False))
    if small.false_count:
        values = values.filter(small)
    framed = pc.starts_with(values, "\0")
    if framed.true_count:
        values = pc.if_else(framed, pc.binary_slice(values, FRAME_BYTES, 2**30), values)
    for attempt in range(_MOST_LAYOUTS):
        if len(rows) < _FEWEST_FOR_ARROW:
            return
        # Seeded, and not evenly spaced, which would fall in step with producers that take turns.
        sample = values.take(np.random.default_rng(attempt).integers(len(rows), size=_SAMPLE_SIZE))
        documents, _ = read_each(sample, _read_json)
        if not documents:
            return
        layouts = Counter(_layout(wanted, document) for document in documents.values())
        layout = layouts.most_common(1)[0][0]
        if attempt == 0 and len(layouts) == 1 and _all_in_braces(values):
            with suppress(pa.ArrowInvalid):
                # Arrow does not fully check what it skips, so unscreened, it may skip nothing.
                yield rows, _parse(values, _with_other_scalars(layout, documents.values()), "error")
                return
        try:
            fit = _screen(values, layout, wanted, sample.take(list(documents)).to_pylist())
            if not fit.any():
                return
            yield rows[fit], _parse(values.filter(fit), layout, "ignore")
        except pa.ArrowInvalid:
            return
        rows, values = rows[~fit], values.filter(~fit)


def _layout(wanted: list[Wanted], sample: Any) -> pa.DataType:
    """The Arrow type that reads the wanted fields of messages like `sample` without loss."""
    deeper = [field for field in wanted if field.steps]
    if deeper and isinstance(sample, list) and all(is_index(field.steps[0]) for field in deeper):
        within_items = [Wanted(field.steps[1:], field.kind) for field in deeper]
        if len(deeper) == len(wanted):
            return pa.list_(_layout(within_items, value_at(sample, deeper[0].steps[:1])))
    if deeper:
        by_key: dict[str, list[Wanted]] = {}
        for steps, kind in deeper:
            by_key.setdefault(steps[0], []).append(Wanted(steps[1:], kind))
        return pa.struct(
            {key: _layout(fields, value_at(sample, (key,))) for key, fields in by_key.items()}
        )
    kinds = {field.kind for field in wanted}
    if kinds == {"float"}:
        return pa.string() if type(sample) is str else pa.float64()
    if "id" not in kinds and (isinstance(sample, bool) or (sample is None and kinds == {"bool"})):
        return pa.bool_()
    return pa.int64() if type(sample) is int or (sample is None and "int" in kinds) else pa.string()


def _with_other_scalars(layout: pa.StructType, sample: Iterable[dict[str, Any]]) -> pa.StructType:
    types = {field.name: field.type for field in layout}
    others = {
        key: _SCALAR_TYPES[type(value)]
        for document in sample
        for key, value in document.items()
        if type(value) in _SCALAR_TYPES
    }
    return pa.struct(others | types if len(others) <= _MOST_KEYS else types)


def _all_in_braces(values: pa.BinaryArray) -> bool:
    """JSON allows `}` before `{` only between documents, so then none can swallow another."""
    return not (pc.starts_with(values, "{").false_count or pc.ends_with(values, "}").false_count)


def _screen(
    values: pa.BinaryArray, layout: pa.StructType, wanted: list[Wanted], sample: list[bytes]
) -> np.ndarray:
    nested = any(message.count(b"{") + message.count(b"[") > 1 for message in sample)
    fit = pc.match_substring_regex(values, message_pattern(layout, nested))
    try:
        values.cast(pa.string())
    except pa.ArrowInvalid:
        fit = pc.and_(fit, pc.match_substring_regex(values, UTF8_PATTERN))
    unique_keys = {
        key
        for field in wanted
        for key in field.steps
        if min(message.count(f'"{key}"'.encode()) for message in sample) <= 1
    }
    repeats = pc.match_substring_regex(values, repeated_key_pattern(sorted(unique_keys)))
    return pc.and_not(fit, repeats).to_numpy(zero_copy_only=False)


def _parse(values: pa.BinaryArray, layout: pa.StructType, other_keys: str) -> pa.StructArray:
    lines = pc.binary_join_element_wise(values, b"", b"\n")
    _, offset_buffer, data = lines.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, len(lines) + 1)
    cuts = offsets[np.searchsorted(offsets, np.arange(0, offsets[-1], _BLOCK_BYTES))]
    options = pyarrow.json.ParseOptions(pa.schema(layout), unexpected_field_behavior=other_keys)
    # Arrow would cut its own blocks at any newline, even one inside a message.
    blocks = [
        pyarrow.json.read_json(
            pa.BufferReader(data[start:end]),
            pyarrow.json.ReadOptions(use_threads=False, block_size=end - start + 1),
            options,
        )
        for start, end in pairwise(np.unique([*cuts, offsets[-1]]).tolist())
    ]
    table = pa.concat_tables(blocks)
    if table.num_rows != len(values):
        raise pa.ArrowInvalid("a message holds several objects")
    return table.combine_chunks().to_batches()[0].to_struct_array()
