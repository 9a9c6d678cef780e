"""The kernels' records as Arrow tables."""

import numpy as np
import pyarrow as pa

from roadlake.maps.earth import to_lon_lat
from roadlake.maps.rules import NAMES
from roadlake.maps.runs import run_bounds
from roadlake.matching.kernels.pieces import Outputs
from roadlake.matching.kernels.records import MATCHED, REASONS
from roadlake.matching.tables import FAILED_REASON, MATCHED_FIXES, PIECES

_REASONS = pa.array([*REASONS, FAILED_REASON], pa.string())
_KIND_NAMES = pa.array(NAMES, pa.string())
_PASSAGE_FIELDS = "segment", "entry_m", "exit_m", "entry_ms", "exit_ms", "measured_m", "measured_s"
_STAND_FIELDS = "segment", "offset_m", "start_ms", "end_ms", "distance_m", "duration_s", "is_likely"
*_PASSAGE_LISTS, _STANDS, _DISPUTES = PIECES.types[PIECES.get_field_index("segments") :]
_NONE = {
    name: pa.array([], kind.value_type)
    for name, kind in (("stands", _STANDS), ("disputes", _DISPUTES))
}


def pieces_table(keys: list[pa.Array], found: Outputs) -> pa.Table:
    pieces, bounds = found.pieces, _bounds(found.pieces["passages"])
    stands = _stands(found.stands) if len(found.stands) else _NONE["stands"]
    disputes = _disputes(found.disputes) if len(found.disputes) else _NONE["disputes"]
    plain = [
        np.arange(len(pieces)) - np.searchsorted(pieces["trace"], pieces["trace"]),
        pieces["start_ms"],
        pieces["end_ms"],
        pieces["fixes"],
        pieces["distance_m"].round(2),
        pieces["confidence"].round(3),
    ]
    columns = [
        *keys,
        *map(_column, plain, PIECES.types[2:]),
        pa.array(pieces["continues"].copy()),
        *(
            _lists(kind, bounds, _column(found.passages[name], kind.value_type))
            for name, kind in zip(_PASSAGE_FIELDS, _PASSAGE_LISTS, strict=True)
        ),
        _lists(_STANDS, _bounds(pieces["stands"]), stands),
        _lists(_DISPUTES, _bounds(pieces["disputes"]), disputes),
    ]
    return pa.Table.from_arrays(columns, schema=PIECES)


def fixes_table(keys: list[pa.Array], time_ms: np.ndarray, places: np.ndarray) -> pa.Table:
    reasons = places["reason"].copy()
    is_placed = pa.py_buffer(np.packbits(reasons == MATCHED, bitorder="little"))
    columns = [
        *keys,
        _column(time_ms, MATCHED_FIXES.field("timestamp").type),
        _column(places["segment"], pa.int32(), is_placed),
        _column(places["offset_m"], pa.float32(), is_placed),
        _column(places["distance_m"].round(1), pa.float32(), is_placed),
        _REASONS.take(_column(reasons, pa.int8())),
    ]
    return pa.Table.from_arrays(columns, schema=MATCHED_FIXES)


def _stands(stands: np.ndarray) -> pa.Array:
    fields = list(_STANDS.value_type)
    columns = [
        pa.array(stands[n].copy(), f.type) for n, f in zip(_STAND_FIELDS, fields, strict=True)
    ]
    return pa.StructArray.from_arrays(columns, fields=fields)


def _disputes(disputes: np.ndarray) -> pa.Array:
    fields = list(_DISPUTES.value_type)
    places = (
        degrees.round(6)
        for end in ("", "start_", "end_")
        for degrees in to_lon_lat(np.column_stack([disputes[end + axis] for axis in "xyz"]))
    )
    columns = [
        _column(disputes["segment"], pa.int32()),
        _KIND_NAMES.take(_column(disputes["kind"], pa.int32())),
        _column(disputes["time_ms"], fields[2].type),
        *(_column(degrees, pa.float64()) for degrees in places),
    ]
    return pa.StructArray.from_arrays(columns, fields=fields)


def _column(values: np.ndarray, kind: pa.DataType, is_valid: pa.Buffer | None = None) -> pa.Array:
    """For a short trace, `pa.array` would take longer than the matching."""
    if values.itemsize != kind.byte_width:
        values = values.astype(f"{values.dtype.kind}{kind.byte_width}")
    return pa.Array.from_buffers(kind, len(values), [is_valid, pa.py_buffer(values.copy())])


def _bounds(sizes: np.ndarray) -> pa.Array:
    return _column(run_bounds(sizes), pa.int32())


def _lists(kind: pa.DataType, bounds: pa.Array, values: pa.Array) -> pa.Array:
    return pa.ListArray.from_arrays(bounds, values, kind)
