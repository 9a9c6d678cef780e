"""Read messages one at a time, so that a bad one is rejected and the others go on."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from roadlake.base.failures import in_halves
from roadlake.codecs.base import DecodedPart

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
    values: pa.BinaryArray, read: Callable[..., T], headers: Mapping[int, bytes] | None = None
) -> tuple[dict[int, T], dict[int, str]]:
    """What `read` made of each message, and the reasons for the rest, by place in the batch.

    With `headers`, `read` also gets the message's own, or None.
    """
    results, rejected = {}, {}
    for row, value in enumerate(values.to_pylist()):
        try:
            if len(value) > MAX_MESSAGE_BYTES:
                raise RejectedError(f"the message is larger than {MAX_MESSAGE_BYTES >> 20} MiB")
            results[row] = read(value) if headers is None else read(value, headers.get(row))
        except RejectedError as reason:
            rejected[row] = str(reason)
    return results, rejected


def json_reader(**number_parsers: Any) -> Callable[[bytes], dict[str, Any]]:
    """NaN and Infinity, which JSON lacks but many producers write, are read as null."""
    decode = json.JSONDecoder(parse_constant=lambda _: None, **number_parsers).decode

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


def convert_sound(
    items: dict[int, T], convert: Callable[[list[T]], pa.Table], rejected: dict[int, str]
) -> list[DecodedPart]:
    """Convert items together. Those that no column can hold are added to `rejected`."""

    def converted(rows: list[int]) -> list[DecodedPart]:
        return [DecodedPart(np.array(rows), convert([items[row] for row in rows]))] if rows else []

    def reject(rows: list[int], _: Exception) -> list[DecodedPart]:
        rejected[rows[0]] = "the message holds a value that its type forbids"
        return []

    found = in_halves(list(items), converted, reject, on=(ValueError, OverflowError))
    return concatenated([part for parts in found for part in parts])


def concatenated(parts: list[DecodedPart]) -> list[DecodedPart]:
    """Parts of one schema as a single part."""
    if len(parts) < 2:
        return parts
    return [joined([part.rows for part in parts], pa.concat_tables(part.table for part in parts))]


def joined(rows: list[np.ndarray], table: pa.Table) -> DecodedPart:
    """The part for a concatenated table, put back in the order of the batch."""
    places = np.concatenate(rows)
    if np.all(places[:-1] < places[1:]):
        return DecodedPart(places, table)
    order = np.argsort(places, kind="stable")
    return DecodedPart(places[order], table.take(order))
