"""Turn Python documents of any shape into one Arrow table of bounded width."""

import base64
import json
from collections import defaultdict
from datetime import date, datetime, time
from typing import Any

import pyarrow as pa

from roadlake.codecs.schemas import (
    JSON,
    MAX_COLUMN_DEPTH,
    MAX_COLUMNS,
    OVERFLOW_COLUMN,
    column_name,
    leaf_count,
)

#: An object with more keys than this, over a whole batch, uses its keys as data.
MAX_KEYS = 256
#: So does one with more than this many, when they are mostly absent.
_MAX_SPARSE_KEYS = 64
_SPARSE_SHARE = 0.05
_MAX_KEY_CHARACTERS = 256
#: A column costs memory in every row, even if one odd message alone fills it.
_MAX_CELLS = 2**25

_SCALARS = {str: pa.string(), bool: pa.bool_(), float: pa.float64(), bytes: pa.binary()}

Document = dict[str, Any]


def infer_table(documents: list[Document]) -> pa.Table:
    by_key = _values_by_key(documents)
    keys = list(filter(_can_name_a_column, by_key))
    if _keys_are_data(by_key, len(documents)):
        common = [key for key in keys if len(by_key[key]) > max(1, _SPARSE_SHARE * len(documents))]
        common.sort(key=lambda key: -len(by_key[key]))
        keys = common[:MAX_KEYS] or keys[:_MAX_SPARSE_KEYS]
    most_columns = min(MAX_COLUMNS - 1, _MAX_CELLS // len(documents))
    kind = _struct({key: by_key[key] for key in keys}, 1, most_columns)
    table = to_table(documents, kind)
    if len(keys) == len(by_key) and keys:
        return table
    placed = set(keys)
    others = [
        {key: value for key, value in document.items() if key not in placed} or None
        for document in documents
    ]
    overflow = _to_array(others, JSON)
    return pa.table([*table.columns, overflow], names=[*table.column_names, OVERFLOW_COLUMN])


def to_table(documents: list[Document], kind: pa.StructType) -> pa.Table:
    columns = _to_array(documents, kind).flatten()
    return pa.table(columns, names=[column_name(field.name) for field in kind])


def _to_array(values: list[Any], kind: pa.DataType) -> pa.Array:
    if kind == JSON:
        texts = [None if value is None else _dump(value) for value in values]
        return pa.array(texts, JSON)
    if pa.types.is_null(kind):
        return pa.nulls(len(values))
    if not _needs_care(kind):
        return pa.array(values, kind)
    absent = pa.array([value is None for value in values], pa.bool_())
    if pa.types.is_struct(kind):
        children = [
            _to_array([value.get(name) if value else None for value in values], field.type)
            for name, field in zip(kind.names, kind, strict=True)
        ]
        return pa.StructArray.from_arrays(children, fields=list(kind), mask=absent)
    offsets = [0]
    items: list[Any] = []
    for value in values:
        items.extend(value.items() if isinstance(value, dict) else value or ())
        offsets.append(len(items))
    if pa.types.is_map(kind):
        keys = pa.array([key for key, _ in items], kind.key_type)
        mapped = _to_array([item for _, item in items], kind.item_type)
        return pa.MapArray.from_arrays(offsets, keys, mapped, kind, mask=absent)
    return pa.ListArray.from_arrays(offsets, _to_array(items, kind.value_type), kind, mask=absent)


def _needs_care(kind: pa.DataType) -> bool:
    children = (kind.field(i).type for i in range(kind.num_fields))
    return kind in (JSON, pa.null()) or any(map(_needs_care, children))


def _as_json(value: Any) -> str:
    if isinstance(value, date | time):
        return value.isoformat()
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)


_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_as_json).encode


def _dump(value: Any) -> str:
    text = _encode(value)
    if "NaN" in text or "Infinity" in text:  # which no other reader takes for JSON
        return _encode(json.loads(text, parse_constant=lambda _: None))
    return text


def _infer(values: list[Any], depth: int) -> pa.DataType:
    """The type of a column that holds `values`, of which none is null."""
    kinds = set(map(type, values))
    if not kinds:
        return pa.null()
    if kinds == {int}:
        return pa.int64() if min(values) >= -(2**63) and max(values) < 2**63 else JSON
    if kinds == {int, float}:
        exact = all(abs(value) <= 2**53 for value in values if type(value) is int)
        return pa.float64() if exact else JSON
    if kinds == {datetime}:
        zones = {"UTC" if value.tzinfo else None for value in values}
        return pa.timestamp("us", *zones) if len(zones) == 1 else JSON
    if kinds == {list} and depth < MAX_COLUMN_DEPTH:
        items = [item for value in values for item in value if item is not None]
        kind = _infer(items, depth + 1)
        return pa.list_(kind) if leaf_count(kind) * sum(map(len, values)) < _MAX_CELLS else JSON
    if kinds == {dict} and depth < MAX_COLUMN_DEPTH:
        by_key = _values_by_key(values)
        if _keys_are_data(by_key, len(values)) or not all(map(_can_name_a_column, by_key)):
            return JSON
        # Parquet has no empty struct; null merges with whatever later messages put there.
        return _struct(by_key, depth + 1, MAX_COLUMNS - 1) if by_key else pa.null()
    return _SCALARS.get(kinds.pop(), JSON) if len(kinds) == 1 else JSON


def _struct(by_key: dict[str, list[Any]], depth: int, most_columns: int) -> pa.StructType:
    types = {key: _infer(values, depth) for key, values in by_key.items()}
    widths = {key: leaf_count(kind) for key, kind in types.items()}
    excess = sum(widths.values()) - most_columns
    for key in sorted(widths, key=lambda key: -widths[key]):
        if excess <= 0 or widths[key] == 1:
            break
        types[key] = JSON
        excess -= widths[key] - 1
    return pa.struct(types)


def _values_by_key(objects: list[Document]) -> dict[str, list[Any]]:
    by_key: dict[str, list[Any]] = defaultdict(list)
    for members in objects:
        for key, value in members.items():
            values = by_key[key]
            if value is not None:
                values.append(value)
    return by_key


def _keys_are_data(by_key: dict[str, list[Any]], object_count: int) -> bool:
    sparse = sum(map(len, by_key.values())) < _SPARSE_SHARE * len(by_key) * object_count
    return len(by_key) > (_MAX_SPARSE_KEYS if sparse else MAX_KEYS)


def _can_name_a_column(key: str) -> bool:
    return 0 < len(key) <= _MAX_KEY_CHARACTERS and "\0" not in key
