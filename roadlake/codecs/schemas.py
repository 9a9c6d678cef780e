"""Rules for the schemas of decoded tables, and the merging of those that are compatible."""

import re
from collections.abc import Iterable

import pyarrow as pa

from roadlake.base.conforming import conform_table

#: Holds, as JSON text, values that have no one Arrow type. Other text is never a large string.
#: Arrow's own JSON type is not used because many of its functions fail on it in nested columns.
JSON = pa.large_string()
#: Holds, as one JSON object, the top-level keys that got no column.
OVERFLOW_COLUMN = "_other"
#: Inferring and merging schemas never gives more leaf columns than this.
MAX_COLUMNS = 1000
#: Levels of nested columns. What lies deeper is kept in one column.
MAX_COLUMN_DEPTH = 16

_RESERVED = re.compile(r"(?i)_(source|partition|offset|received|key|value|headers|other)_*")


class _IncompatibleError(Exception):
    pass


def column_name(key: str) -> str:
    """A key that is named like one of the archive's own columns gains an underscore."""
    return f"{key}_" if _RESERVED.fullmatch(key) else key


def leaf_count(kind: pa.DataType) -> int:
    return sum(leaf_count(kind.field(i).type) for i in range(kind.num_fields)) or 1


def merge_tables(tables: list[pa.Table]) -> list[pa.Table]:
    """Concatenate the tables whose schemas are compatible, in their order, changing no value."""
    return [table for _, table in merge_groups(tables)]


def merge_groups(tables: list[pa.Table]) -> list[tuple[list[int], pa.Table]]:
    """As `merge_tables`, with the places in `tables` of each result's members."""
    groups: list[tuple[list[int], pa.Schema]] = []
    for place, table in enumerate(tables):
        for number, (members, schema) in enumerate(groups):
            merged = _merged_schema(schema, table, (tables[member] for member in members))
            if merged is not None:
                members.append(place)
                groups[number] = members, merged
                break
        else:
            groups.append(([place], table.schema))
    return [
        (members, pa.concat_tables([conform_table(tables[member], schema) for member in members]))
        for members, schema in groups
    ]


def _merged_schema(
    schema: pa.Schema, table: pa.Table, members: Iterable[pa.Table]
) -> pa.Schema | None:
    if schema == table.schema:
        return schema
    old, new = pa.struct(schema), pa.struct(table.schema)
    try:
        merged = _wider(old, new)
        if leaf_count(merged) > max(MAX_COLUMNS, leaf_count(old), leaf_count(new)):
            return None
        # Whether integers survive as floats depends on their values.
        if _turns_to_float(new, merged):
            conform_table(table, pa.schema(merged))
        if _turns_to_float(old, merged):
            for member in members:
                conform_table(member, pa.schema(merged))
    except (_IncompatibleError, pa.ArrowInvalid):
        return None
    return pa.schema(merged, schema.metadata)


def _turns_to_float(kind: pa.DataType, wider: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return any(_turns_to_float(field.type, wider.field(field.name).type) for field in kind)
    if kind.num_fields:
        return _turns_to_float(kind.field(0).type, wider.field(0).type)
    return pa.types.is_integer(kind) and pa.types.is_floating(wider)


def _wider(a: pa.DataType, b: pa.DataType) -> pa.DataType:
    if a == b or pa.types.is_null(b):
        return a
    if pa.types.is_null(a):
        return b
    if pa.types.is_struct(a) and pa.types.is_struct(b):
        types = {field.name: field.type for field in a}
        for field in b:
            types[field.name] = _wider(types.get(field.name, pa.null()), field.type)
        return pa.struct(types)
    if pa.types.is_list(a) and pa.types.is_list(b):
        return pa.list_(_wider(a.value_type, b.value_type))
    if pa.types.is_map(a) and pa.types.is_map(b) and a.key_type == b.key_type:
        return pa.map_(a.key_type, _wider(a.item_type, b.item_type))
    if {a, b} <= {pa.int32(), pa.uint32(), pa.int64()}:
        return pa.int64()
    if {a, b} <= {pa.uint32(), pa.uint64()}:
        return pa.uint64()
    if {a, b} <= {pa.int32(), pa.uint32(), pa.int64(), pa.float32(), pa.float64()}:
        return pa.float64()
    raise _IncompatibleError
