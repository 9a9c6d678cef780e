"""Codecs for messages without a schema: any JSON, and what a user's own function decodes."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa

from roadlake.codecs.base import Decoded, Part
from roadlake.codecs.inference import Document, infer_table
from roadlake.codecs.messages import MAX_NESTING, TOO_DEEP, RejectedError, json_reader, read_each
from roadlake.codecs.records import RecordCodec
from roadlake.errors import ServiceError
from roadlake.settings.codecs import FieldSettings

_read_json = json_reader()


class _DocumentCodec(RecordCodec):
    @abstractmethod
    def _read(self, value: bytes) -> Document: ...

    def decode(self, values: pa.BinaryArray) -> Decoded:
        documents, rejected = read_each(values, self._read)
        if not documents:
            return Decoded([], rejected)
        table = infer_table(list(documents.values()))
        return Decoded([Part(np.array(list(documents)), table)], rejected)


class JsonCodec(_DocumentCodec):
    def _read(self, value: bytes) -> Document:
        return _read_json(value)


class FunctionCodec(_DocumentCodec):
    def __init__(self, fields: FieldSettings, function: Callable[[bytes], Any]) -> None:
        super().__init__(fields)
        self._function = function

    def _read(self, value: bytes) -> Document:
        try:
            document = self._function(value)
            if isinstance(document, Mapping):
                return _plain(document, depth=1)
        except (ServiceError, RejectedError, MemoryError):
            raise
        except Exception as error:
            # The error's own text is left out because it often quotes the message.
            raise RejectedError(f"decoding raised {type(error).__name__}") from None
        raise RejectedError(f"the decoder returned {type(document).__name__}, not a dict")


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
