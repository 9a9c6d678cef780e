"""What all codecs check in a single message: its size, its framing and, for JSON, its syntax."""

import json
import re
from collections.abc import Callable
from typing import Any, TypeVar

import pyarrow as pa

MAX_MESSAGE_BYTES = 16 * 2**20
# Above the depth at which Arrow's JSON reader gives up, so that this limit alone decides.
MAX_NESTING = 128
TOO_DEEP = f"the message is nested more than {MAX_NESTING} levels deep"
#: Schema Registry framing is a zero byte and a schema id of four bytes.
FRAME_BYTES = 5

_SURROGATE_ESCAPE = re.compile(rb"\\u[dD][89a-fA-F]")

T = TypeVar("T")


class RejectedError(Exception):
    """Why one message cannot be decoded. The reason never quotes the message."""


def read_each(
    values: pa.BinaryArray, read: Callable[[bytes], T]
) -> tuple[dict[int, T], dict[int, str]]:
    """What `read` made of each message, and the reasons for the rest, by place in the batch."""
    results, rejected = {}, {}
    for row, value in enumerate(values.to_pylist()):
        try:
            if len(value) > MAX_MESSAGE_BYTES:
                raise RejectedError(f"the message is larger than {MAX_MESSAGE_BYTES >> 20} MiB")
            results[row] = read(value)
        except RejectedError as reason:
            rejected[row] = str(reason)
    return results, rejected


def json_reader(parse_float: Callable[[str], Any] = float) -> Callable[[bytes], dict[str, Any]]:
    """NaN and Infinity, which JSON lacks but many producers write, are read as null."""
    decode = json.JSONDecoder(parse_float=parse_float, parse_constant=lambda _: None).decode

    def read(value: bytes) -> dict[str, Any]:
        if value.startswith(b"\0"):
            value = value[FRAME_BYTES:]
        try:
            document = decode(value.decode().removeprefix("\ufeff"))
            if _SURROGATE_ESCAPE.search(value):
                json.dumps(document, ensure_ascii=False).encode()
        except UnicodeError:
            raise RejectedError("the message is not valid UTF-8") from None
        except RecursionError:
            raise RejectedError(TOO_DEEP) from None
        except ValueError:
            raise RejectedError("the message is not valid JSON") from None
        if not isinstance(document, dict):
            raise RejectedError("the message is not a JSON object")
        if len(value) > 2 * MAX_NESTING and value.count(b"{") + value.count(b"[") > MAX_NESTING:
            check_nesting(document)
        return document

    return read


def check_nesting(document: dict[str, Any]) -> None:
    level: list[Any] = [document]
    for _ in range(MAX_NESTING):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, dict | list)
        ]
        if not level:
            return
    raise RejectedError(TOO_DEEP)
