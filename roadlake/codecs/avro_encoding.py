"""Avro's schema and binary encoding for Arrow types, a whole column at a time."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

#: The attribute of a field that holds its name when Avro forbids that name.
ORIGINAL_NAME = "originalName"

_UNITS = {"ms": "millis", "us": "micros", "ns": "nanos"}
_SIMPLE: dict[pa.DataType, Any] = {
    pa.null(): "null",
    pa.bool_(): "boolean",
    **dict.fromkeys([pa.int8(), pa.int16(), pa.int32(), pa.uint8(), pa.uint16()], "int"),
    **dict.fromkeys([pa.int64(), pa.uint32(), *map(pa.duration, ["s", *_UNITS])], "long"),
    pa.uint64(): {"type": "bytes", "logicalType": "decimal", "precision": 20, "scale": 0},
    pa.float32(): "float",
    pa.float64(): "double",
    **dict.fromkeys([pa.string(), pa.large_string()], "string"),
    **dict.fromkeys([pa.binary(), pa.large_binary()], "bytes"),
    pa.date32(): {"type": "int", "logicalType": "date"},
    pa.time32("ms"): {"type": "int", "logicalType": "time-millis"},
    pa.time64("us"): {"type": "long", "logicalType": "time-micros"},
}
# A value that may be null is the union ["null", type], and starts with the number of its branch.
_NULL, _PRESENT = b"\0", b"\2"
_END_OF_ITEMS = b"\0"


def avro_schema(schema: pa.Schema) -> dict[str, Any]:
    return _avro_type(pa.struct(schema), "Record", {})


def _avro_type(kind: pa.DataType, name: str, defined: dict[pa.DataType, str]) -> Any:
    if pa.types.is_dictionary(kind):
        return _avro_type(kind.value_type, name, defined)
    if pa.types.is_timestamp(kind):
        logical = f"{'' if kind.tz else 'local-'}timestamp-{_UNITS.get(kind.unit)}"
        return {"type": "long", "logicalType": logical} if kind.unit in _UNITS else "long"
    if pa.types.is_decimal128(kind):
        return _SIMPLE[pa.uint64()] | {"precision": kind.precision, "scale": kind.scale}
    if pa.types.is_map(kind) and kind.key_type == pa.string():
        return {"type": "map", "values": _member_type(kind.item_field, name, defined)}
    if pa.types.is_map(kind) or pa.types.is_list(kind):
        return {"type": "array", "items": _member_type(kind.field(0), name, defined)}
    if not pa.types.is_struct(kind):
        return _SIMPLE[kind]
    if kind in defined:
        return defined[kind]
    defined[kind] = record_name = f"{name}_{len(defined)}" if defined else name
    fields = []
    for field, allowed in zip(kind, _allowed_names(kind.names), strict=True):
        entry = {"name": allowed, "type": _member_type(field, allowed, defined)}
        if field.nullable:
            entry["default"] = None
        fields.append(entry if allowed == field.name else entry | {ORIGINAL_NAME: field.name})
    return {"type": "record", "name": record_name, "fields": fields}


def _member_type(field: pa.Field, name: str, defined: dict[pa.DataType, str]) -> Any:
    kind = _avro_type(field.type, name, defined)
    return ["null", kind] if _is_union(field) else kind


def _is_union(field: pa.Field) -> bool:
    return field.nullable and not pa.types.is_null(field.type)


def _allowed_names(names: list[str]) -> list[str]:
    taken, allowed = set(names), []
    for name in names:
        candidate = re.sub(r"^(?=\d|$)", "_", re.sub(r"\W", "_", name, flags=re.ASCII))
        while candidate != name and candidate in taken:
            candidate += "_"
        taken.add(candidate)
        allowed.append(candidate)
    return allowed


def encode(values: pa.Array) -> pa.BinaryArray:
    """The bytes of each value. None may be null, unless the type is."""
    if pa.types.is_null(values.type) or not len(values):
        return pa.repeat(b"", len(values))
    return _joined(_pieces(values), len(values))


def _pieces(values: pa.Array) -> list[pa.BinaryArray | bytes]:
    """What to string together for each value; `bytes` is the same for all."""
    kind = values.type
    if pa.types.is_dictionary(kind):
        return _pieces(values.dictionary_decode())
    if pa.types.is_struct(kind):
        return [p for i, field in enumerate(kind) for p in _member(values.field(i), field)]
    if pa.types.is_nested(kind):
        return _items(values)
    if pa.types.is_floating(kind):
        return [_rows(values.to_numpy().astype(f"<f{kind.byte_width}"))]
    if pa.types.is_boolean(kind):
        return [_rows(values.to_numpy(zero_copy_only=False))]
    if kind == pa.uint64():
        return [b"\x12\0", _rows(values.to_numpy().astype(">u8"))]  # nine bytes, never negative
    if pa.types.is_decimal128(kind):
        little_endian = np.frombuffer(values.buffers()[1], np.uint8)[16 * values.offset :]
        return [b"\x20", _rows(little_endian[: 16 * len(values)].reshape(-1, 16)[:, ::-1])]
    if pa.types.is_temporal(kind):
        values = values.view(pa.int32() if kind.bit_width == 32 else pa.int64())
    if pa.types.is_integer(values.type):
        return [longs(values.to_numpy())]
    content = values.cast(pa.binary())
    return [longs(pc.binary_length(content).to_numpy()), content]


def _member(values: pa.Array, field: pa.Field) -> list[pa.BinaryArray | bytes]:
    if pa.types.is_null(field.type) or not len(values):
        return []
    if not field.nullable:
        return _pieces(values)
    if values.null_count == len(values):
        return [_NULL]
    if not values.null_count:
        return [_PRESENT, *_pieces(values)]
    valid = values.is_valid()
    present = _joined([_PRESENT, *_pieces(values.filter(valid))], valid.true_count)
    return [pc.replace_with_mask(pa.repeat(_NULL, len(values)), valid, present)]


def _items(lists: pa.Array) -> list[pa.BinaryArray | bytes]:
    offsets = lists.offsets.to_numpy()
    if offsets[0] == offsets[-1]:
        return [_END_OF_ITEMS]
    items = lists.values[offsets[0] : offsets[-1]]
    encoded = _joined(_member(items, lists.type.field(0)), len(items))
    contents = pc.binary_join(pa.ListArray.from_arrays(offsets - offsets[0], encoded), b"")
    counts = np.diff(offsets)
    # A count of zero is itself the end.
    return [longs(counts), contents, pc.if_else(counts > 0, _END_OF_ITEMS, b"")]


def _joined(pieces: list[pa.BinaryArray | bytes], count: int) -> pa.BinaryArray:
    fewer: list[pa.BinaryArray | bytes] = [b""]
    for piece in pieces:
        if isinstance(piece, bytes) and isinstance(fewer[-1], bytes):
            fewer[-1] += piece
        else:
            fewer.append(piece)
    if len(fewer) == 1:
        return pa.repeat(fewer[0], count)
    return pc.binary_join_element_wise(*fewer, b"")


def longs(numbers: np.ndarray) -> pa.BinaryArray:
    """Zigzag varints: the sign in the lowest bit, then seven bits a byte."""
    signed = numbers.astype(np.int64)
    rest = ((signed << 1) ^ (signed >> 63)).view(np.uint64)
    width = max(1, -(-int(rest.max()).bit_length() // 7))
    digits = np.empty((len(rest), width), np.uint8)
    lengths = np.ones(len(rest), np.int32)
    for place in range(width):
        more = rest > 0x7F
        digits[:, place] = (rest.astype(np.uint8) & 0x7F) | (more.view(np.uint8) << 7)
        lengths += more
        rest = rest >> np.uint64(7)
    if lengths.min() == width:
        return _rows(digits)
    return _binary(np.append(0, lengths.cumsum()), digits[np.arange(width) < lengths[:, None]])


def _rows(values: np.ndarray) -> pa.BinaryArray:
    width = values.nbytes // len(values)
    return _binary(np.arange(len(values) + 1) * width, np.ascontiguousarray(values))


def _binary(offsets: np.ndarray, data: np.ndarray) -> pa.BinaryArray:
    buffers = [None, pa.py_buffer(offsets.astype(np.int32)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)
