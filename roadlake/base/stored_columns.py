"""Columns as files store them: in types that every Iceberg reader knows, and with field ids.

An id is a hash of the column's path and family of types. So writers need not agree on one, and
a rebuilt catalog cannot give it another meaning. The hash is a stored format.
"""

import hashlib

import pyarrow as pa

#: The family of a column that has had no value yet. It is stored as text.
UNKNOWN = "unknown"

_ID, _FAMILY = b"PARQUET:field_id", b"family"
# Iceberg gives lower ids to partition fields, and higher ones to columns of its own.
_FIRST_ID, _IDS = 100_000, 2_147_000_000
_NAMES = {
    pa.bool_(): "boolean",
    pa.int32(): "int",
    pa.int64(): "long",
    pa.float32(): "float",
    pa.float64(): "double",
    pa.string(): "string",
    pa.binary(): "binary",
    pa.date32(): "date",
    pa.timestamp("us"): "timestamp",
    pa.timestamp("us", "UTC"): "timestamptz",
}
_STORED_AS = {
    **dict.fromkeys([pa.null(), pa.large_string()], pa.string()),
    **dict.fromkeys([pa.int8(), pa.int16(), pa.uint8(), pa.uint16()], pa.int32()),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20),
    pa.float16(): pa.float32(),
    pa.large_binary(): pa.binary(),
    pa.date64(): pa.date32(),
}


def stored_schema(schema: pa.Schema) -> pa.Schema:
    return pa.schema(stored_field(field) for field in schema)


def stored_field(field: pa.Field, parent_id: int = 0, name: str | None = None) -> pa.Field:
    kind, family, name = field.type, _family(field.type), name or field.name
    digest = hashlib.sha256(f"{parent_id} {family} {name}".encode()).digest()
    number = _FIRST_ID + int.from_bytes(digest[:8]) % _IDS
    if pa.types.is_struct(kind):
        kind = pa.struct(stored_field(child, number) for child in kind)
    elif pa.types.is_map(kind):
        key = stored_field(kind.key_field, number, "key").with_nullable(False)
        kind = pa.map_(key, stored_field(kind.item_field, number, "value"))
    elif pa.types.is_list(kind):
        kind = pa.list_(stored_field(kind.value_field, number, "element"))
    else:
        kind = _stored_type(kind)
    return pa.field(name, kind, metadata={_ID: str(number), _FAMILY: family})


def id_of(stored: pa.Field) -> int:
    return int(stored.metadata[_ID])


def family_of(stored: pa.Field) -> str:
    """Iceberg reads all types of a family as one column."""
    return str(stored.metadata[_FAMILY].decode())


def children_of(kind: pa.DataType) -> list[pa.Field]:
    if pa.types.is_map(kind):
        return [kind.key_field, kind.item_field]
    return [kind.field(number) for number in range(kind.num_fields)]


def with_children(kind: pa.DataType, children: list[pa.Field]) -> pa.DataType:
    if pa.types.is_struct(kind):
        return pa.struct(children)
    return pa.map_(*children) if pa.types.is_map(kind) else pa.list_(*children)


def iceberg_name(stored: pa.DataType) -> str:
    """Of a type that is not nested."""
    return _NAMES.get(stored) or f"decimal({stored.precision}, {stored.scale})"


def _family(kind: pa.DataType) -> str:
    if pa.types.is_struct(kind):
        return "struct"
    if pa.types.is_nested(kind):
        inner = (_family(child.type) for child in children_of(kind))
        return "_".join(["map" if pa.types.is_map(kind) else "list", *inner])
    if pa.types.is_null(kind):
        return UNKNOWN
    name = iceberg_name(_stored_type(kind))
    return {"int": "long", "float": "double"}.get(name, name)


def _stored_type(kind: pa.DataType) -> pa.DataType:
    # Spark compares the statistics of milliseconds with microseconds, and then finds no rows.
    if pa.types.is_timestamp(kind) and kind.unit != "ns":
        return pa.timestamp("us", kind.tz and "UTC")
    # Iceberg 2 has no nanoseconds or durations, and Spark refuses a table with a time of day.
    if pa.types.is_timestamp(kind) or pa.types.is_time(kind) or pa.types.is_duration(kind):
        return pa.int32() if kind.bit_width == 32 else pa.int64()
    if pa.types.is_fixed_size_binary(kind):
        return pa.binary()
    return _STORED_AS.get(kind, kind)
