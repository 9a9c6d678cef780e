"""Read cells as text or numbers, the way spreadsheets and exports write them."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from roadlake.base.times import NUMBER
from roadlake.codecs.values import to_text

_PADDING = " \t\n\"'\u00a0\u202f\u200b\ufeff"


def as_text(column: pa.Array) -> pa.Array:
    """Without padding, and null where empty. A column of lists or the like is all null."""
    if isinstance(column.type, pa.UuidType):
        ids = pc.dictionary_encode(column.storage)
        spelled = pa.ExtensionArray.from_storage(column.type, ids.dictionary).to_pylist()
        return pa.array(map(str, spelled), pa.string()).take(ids.indices)
    if pa.types.is_floating(column.type):  # pandas turns whole numbers into these.
        return to_text(column)
    try:
        text = pc.utf8_trim(column.cast(pa.string()), _PADDING)
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
        return pa.nulls(len(column), pa.string())
    is_empty = pc.equal(text, "")
    return pc.if_else(is_empty, None, text) if pc.any(is_empty).as_py() else text


def as_numbers(column: pa.Array) -> NDArray[np.float64]:
    """NaN where there is no number. A comma is a decimal one."""
    if not pa.types.is_boolean(column.type):
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return column.cast(pa.float64()).to_numpy(zero_copy_only=False)
    text = pc.utf8_rtrim(as_text(column), "° ")
    text = pc.replace_substring(pc.replace_substring(text, ",", "."), "\u2212", "-")
    numbers = pc.if_else(pc.match_substring_regex(text, NUMBER), text, None)
    return numbers.cast(pa.float64()).to_numpy(zero_copy_only=False)


def flags(condition: pa.Array) -> NDArray[np.bool_]:
    return condition.fill_null(False).to_numpy(zero_copy_only=False)


def matches(text: pa.Array, pattern: str) -> NDArray[np.bool_]:
    return flags(pc.match_substring_regex(text, pattern))


def group_of(found: pa.Array, name: str) -> pa.Array:
    """A named group of `extract_regex`: empty where it took no part, or nothing matched."""
    return pc.struct_field(found, name).fill_null("")
