"""Codecs for messages without a schema: any JSON, and what a user's own function decodes."""

import json
from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any
from uuid import UUID

import msgspec
import numpy as np
import pyarrow as pa

from roadlake.codecs.base import ERASED_HEADER, Decoded, DecodedPart
from roadlake.codecs.editing import Editable
from roadlake.codecs.frames import header_values
from roadlake.codecs.inference import Document, infer_table
from roadlake.codecs.messages import (
    FRAME_BYTES,
    MAX_NESTING,
    TOO_DEEP,
    RejectedError,
    json_reader,
    read_each,
)
from roadlake.codecs.records import RecordCodec
from roadlake.errors import ServiceError
from roadlake.settings.codecs import FieldSettings

_read_json = json_reader()
# The codes of MessagePack extensions. They are stored, so they never change.
_TIME, _INTEGER = 1, 2


class JsonCodec(RecordCodec):
    def decode(self, values: pa.BinaryArray, headers: pa.Array | None = None) -> Decoded:
        return inferred(*read_each(values, _read_json))

    def _open(self, value: bytes, headers: pa.Array) -> Editable:
        """Numbers keep their digits."""
        frame = value[:FRAME_BYTES] if value.startswith(b"\0") else b""
        document = json.loads(
            value[len(frame) :].decode("utf-8-sig"),
            parse_int=_as_written,
            parse_float=_as_written,
            parse_constant=_as_written,
        )
        return Editable(document, lambda: frame + msgspec.json.encode(document))


class FunctionCodec(RecordCodec):
    """A user's format cannot be written, so what an erasure leaves is kept as MessagePack."""

    _rewritten_form = b"msgpack"

    def __init__(self, fields: FieldSettings, function: Callable[[bytes], Any]) -> None:
        super().__init__(fields)
        self._function = function

    def decode(self, values: pa.BinaryArray, headers: pa.Array | None = None) -> Decoded:
        return inferred(*read_each(values, self._read, header_values(headers, ERASED_HEADER)))

    def _read(self, value: bytes, form: bytes | None) -> Document:
        return read_document(_unpack if form == self._rewritten_form else self._function, value)

    def _open(self, value: bytes, headers: pa.Array) -> Editable:
        document = self._read(value, header_values(headers, ERASED_HEADER).get(0))
        return Editable(document, lambda: msgspec.msgpack.encode(_packable(document)))


def inferred(documents: dict[int, Document], rejected: dict[int, str]) -> Decoded:
    if not documents:
        return Decoded([], rejected)
    table = infer_table(list(documents.values()))
    return Decoded([DecodedPart(np.array(list(documents)), table)], rejected)


def read_document(function: Callable[[bytes], Any], value: bytes) -> Document:
    try:
        document = function(value)
        if isinstance(document, Mapping):
            return _plain(document, depth=1)
    except (ServiceError, RejectedError, MemoryError):
        raise
    except Exception as error:
        # The error's own text is left out because it often quotes the message.
        raise RejectedError(f"decoding raised {type(error).__name__}") from None
    raise RejectedError(f"the decoder returned {type(document).__name__}, not a dict")


def _as_written(number: str) -> msgspec.Raw:
    return msgspec.Raw(number.encode())


def _packable(value: Any) -> Any:
    """MessagePack has no times without a zone, and no integers beyond 64 bits."""
    match value:
        case dict():
            return {key: _packable(item) for key, item in value.items()}
        case list():
            return list(map(_packable, value))
        case datetime():
            return msgspec.msgpack.Ext(_TIME, value.isoformat().encode())
        case int() if abs(value) >= 2**63:
            return msgspec.msgpack.Ext(_INTEGER, str(value).encode())
    return value


def _unpack(value: bytes) -> Any:
    def extended(code: int, data: memoryview) -> Any:
        text = bytes(data).decode()
        return datetime.fromisoformat(text) if code == _TIME else int(text)

    return msgspec.msgpack.decode(value, ext_hook=extended)


def _plain(value: Any, depth: int) -> Any:
    """The value in the built-in types that columns are inferred from."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    match value:
        case None | bool():
            return value
        case int():
            return int(str(int(value)))  # fails here, not in the batch, if too long to write
        case float():
            return float(value)
        case str():
            return value.encode().decode()
        case bytes() | bytearray() | memoryview():
            return bytes(value)
        case datetime():
            exact = datetime.combine(value.date(), value.timetz())
            return exact.astimezone(UTC) if exact.tzinfo else exact
        case date() | time() | Decimal() | UUID():
            return str(value)
        case Mapping() | list() | tuple() if depth > MAX_NESTING:
            raise RejectedError(TOO_DEEP)
        case Mapping():
            return {_plain(str(key), depth): _plain(item, depth + 1) for key, item in value.items()}
        case list() | tuple():
            return [_plain(item, depth + 1) for item in value]
    raise RejectedError(f"the decoder returned a {type(value).__name__}, which no column can hold")
