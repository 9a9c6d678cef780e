"""Map a writer's Avro schema to an Arrow type, and read messages written with it."""

import io
import json
from typing import Any

import fastavro
import pyarrow as pa
from fastavro import _read_py
from fastavro.schema import SchemaParseException, UnknownType

from roadlake.codecs.editing import Editable
from roadlake.codecs.messages import TOO_DEEP, RejectedError, check_nesting
from roadlake.codecs.schemas import JSON, MAX_COLUMN_DEPTH, MAX_COLUMNS, leaf_count

_PLAIN = {
    "null": pa.null(),
    "boolean": pa.bool_(),
    "int": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "bytes": pa.binary(),
    "fixed": pa.binary(),
    "string": pa.string(),
    "enum": pa.string(),
}
_TIMES = {
    ("int", "date"): pa.date32(),
    ("int", "time-millis"): pa.time32("ms"),
    ("long", "time-micros"): pa.time64("us"),
} | {
    ("long", f"{prefix}timestamp-{name}"): pa.timestamp(unit, zone)
    for prefix, zone in [("", "UTC"), ("local-", None)]
    for name, unit in [("millis", "ms"), ("micros", "us"), ("nanos", "ns")]
}
_MAX_DECIMAL_DIGITS = 38


class AvroReader:
    """Reads the messages of one schema. Raises ValueError for a schema that it cannot use."""

    def __init__(self, texts: list[str] | list[bytes]) -> None:
        """The last text is the schema; those before it define types that it refers to."""
        self._named: dict[str, Any] = {}
        self._types: dict[tuple[str, int], pa.DataType] = {}
        self._recursive = False
        plain_named: dict[str, Any] = {}
        try:
            for text in texts:
                schema = fastavro.parse_schema(json.loads(text), self._named)
                self._schema = fastavro.parse_schema(for_reading(json.loads(text)), plain_named)
            kind = self._arrow_type(schema, enclosing=(), depth=0)
        except (SchemaParseException, UnknownType, LookupError, TypeError, RecursionError) as error:
            raise ValueError(f"{type(error).__name__}: {error}") from error
        self._bare = not pa.types.is_struct(kind)
        self.type: pa.StructType = pa.struct({"value": kind}) if self._bare else kind

    def read(self, body: bytes) -> dict[str, Any]:
        stream = io.BytesIO(body)
        # The compiled reader has no recursion limit, and a deep message would crash the process.
        reader: Any = _read_py if self._recursive else fastavro
        try:
            record = reader.schemaless_reader(stream, self._schema)
        except RecursionError:
            raise RejectedError(TOO_DEEP) from None
        except Exception:  # what fastavro raises depends on where the bytes stop making sense
            raise RejectedError("the message does not fit its Avro schema") from None
        if stream.tell() != len(body):
            raise RejectedError("the message is longer than its Avro schema allows")
        record = {"value": record} if self._bare else record or {}
        if self._recursive:
            check_nesting(record)
        return record

    def open(self, body: bytes) -> Editable:
        """For a message that `read` takes. Unions keep their branches."""
        record = fastavro.schemaless_reader(io.BytesIO(body), self._schema, return_named_type=True)

        def write() -> bytes:
            fastavro.schemaless_writer(out := io.BytesIO(), self._schema, record)
            return out.getvalue()

        return Editable({"value": record} if self._bare else record, write)

    def _arrow_type(self, schema: Any, enclosing: tuple[str, ...], depth: int) -> pa.DataType:
        if isinstance(schema, list):
            options = {self._arrow_type(option, enclosing, depth) for option in schema}
            options.discard(pa.null())
            return JSON if len(options) > 1 else next(iter(options), pa.null())
        if isinstance(schema, str):
            if schema in _PLAIN:
                return _PLAIN[schema]
            schema = self._named[schema]
        kind, logical = schema["type"], schema.get("logicalType")
        if _is_decimal(schema):
            return pa.decimal128(schema["precision"], schema.get("scale", 0))
        if kind in _PLAIN:
            return _TIMES.get((kind, logical), _PLAIN[kind])
        if depth >= MAX_COLUMN_DEPTH or schema.get("name") in enclosing:
            self._recursive = True
            return JSON
        if kind == "map":
            return pa.map_(pa.string(), self._arrow_type(schema["values"], enclosing, depth + 1))
        if kind == "array":
            if self._takes_no_bytes(schema["items"], ()):
                # A few bytes could claim billions of such items.
                raise ValueError("it has an array of items that hold nothing")
            return pa.list_(self._arrow_type(schema["items"], enclosing, depth + 1))
        return self._record_type(schema, enclosing, depth)

    def _record_type(self, schema: Any, enclosing: tuple[str, ...], depth: int) -> pa.DataType:
        key = schema["name"], depth
        if key not in self._types:
            inside = (*enclosing, schema["name"])
            fields = schema["fields"]
            types = {f["name"]: self._arrow_type(f["type"], inside, depth + 1) for f in fields}
            record = pa.struct(types)
            too_wide = depth > 0 and leaf_count(record) > MAX_COLUMNS
            self._types[key] = JSON if too_wide or not fields else record
        return self._types[key]

    def _takes_no_bytes(self, schema: Any, enclosing: tuple[str, ...]) -> bool:
        if isinstance(schema, str):
            schema = self._named.get(schema, {"type": schema})
        if isinstance(schema, list) or schema.get("name") in enclosing:
            return False
        if schema["type"] == "record":
            inside = (*enclosing, schema["name"])
            return all(self._takes_no_bytes(field["type"], inside) for field in schema["fields"])
        return schema["type"] == "null" or schema.get("size") == 0


def _is_decimal(schema: dict[str, Any]) -> bool:
    return (
        schema.get("logicalType") == "decimal"
        and schema["type"] in ("bytes", "fixed")
        and 0 < schema.get("precision", 0) <= _MAX_DECIMAL_DIGITS
    )


def for_reading(schema: Any) -> Any:
    """Without logical types, times stay numbers: faster, and not bound to Python's years."""
    if isinstance(schema, list):
        return [for_reading(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        key: for_reading(value) if key in ("type", "fields", "items", "values") else value
        for key, value in schema.items()
        if key != "logicalType" or _is_decimal(schema)
    }
