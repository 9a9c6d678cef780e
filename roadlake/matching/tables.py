"""The tables that matching produces, whichever engine chose the roads."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from roadlake.base.fixes import UTC_TIME
from roadlake.maps.runs import run_starts

#: The `reason` of fixes whose trace is to be matched again.
FAILED_REASON = "failed"


def _list_of(kind: pa.DataType) -> pa.DataType:
    # Parquet's name for list items, so that a stored table reads back with an equal schema.
    return pa.list_(pa.field("element", kind))


# A standstill longer than `parking` that may be a queue. `roads/queues.py` decides.
STAND = pa.struct(
    [
        ("segment", pa.int32()),  # one of the piece's
        ("offset_m", pa.float32()),
        ("start", UTC_TIME),  # as far as it was seen, also outside the window
        ("end", UTC_TIME),
        ("distance_m", pa.float32()),  # what it adds to this window if it is a queue
        ("duration_s", pa.float32()),
        ("is_likely", pa.bool_()),  # by the road and the creeping alone
    ]
)

# Where the vehicle did what the map forbids, or went where it has no road. `segment` is the one
# that it drove, turned from, or reached after the missing road.
DISPUTE = pa.struct(
    [
        ("segment", pa.int32()),
        ("kind", pa.string()),
        ("time", UTC_TIME),
        *(
            (f"{end}{axis}", pa.float64())
            for end in ("", "start_", "end_")
            for axis in ("lon", "lat")
        ),
    ]
)

# One row for each unbroken path of a vehicle within a window.
PIECES = pa.schema(
    [
        ("window_start", UTC_TIME),  # null for whole traces
        ("vehicle_id", pa.string()),
        ("piece", pa.int32()),  # from 0, within the vehicle and window
        ("start", UTC_TIME),  # before the window if the piece's first step begins there
        ("end", UTC_TIME),
        ("fixes", pa.int32()),  # those of this window
        ("distance_m", pa.float64()),
        ("confidence", pa.float32()),  # 0 to 1
        ("continues", pa.bool_()),  # an earlier window saw the vehicle enter the first segment
        # The lists have one entry for each segment driven, in driving order.
        ("segments", _list_of(pa.int32())),
        ("entry_m", _list_of(pa.float32())),  # from the segment's start
        ("exit_m", _list_of(pa.float32())),
        ("entry_time", _list_of(UTC_TIME)),
        ("exit_time", _list_of(UTC_TIME)),
        # The part that says something about the road: without long standstills and doubts.
        ("measured_m", _list_of(pa.float32())),
        ("measured_s", _list_of(pa.float32())),
        # These two are mostly empty.
        ("stands", _list_of(STAND)),
        ("disputes", _list_of(DISPUTE)),
    ]
)

TRACES = PIECES.append(pa.field("geometry", pa.binary()))

# One row for each distinct fix. It has either a place on a segment or a reason.
MATCHED_FIXES = pa.schema(
    [
        ("window_start", UTC_TIME),  # null for whole traces
        ("vehicle_id", pa.string()),
        ("timestamp", UTC_TIME),
        ("segment", pa.int32()),
        ("offset_m", pa.float32()),  # from the segment's start
        ("distance_m", pa.float32()),  # from the fix to that place
        ("reason", pa.string()),
    ]
)

#: That place in WGS 84.
SNAPPED = pa.schema([("snapped_lon", pa.float64()), ("snapped_lat", pa.float64())])

#: One row for each error of a map, with its evidence.
MAP_ERRORS = pa.schema(
    [
        ("kind", pa.string()),
        ("way_id", pa.int64()),  # that is driven or turned from; none for a missing road
        ("lon", pa.float64()),
        ("lat", pa.float64()),
        ("vehicles", pa.int32()),
        ("first", UTC_TIME),
        ("last", UTC_TIME),
        ("crossings", pa.int64()),
        ("highway", pa.string()),
        ("name", pa.string()),
        ("geometry", pa.binary()),  # WKB LineString, in the direction of most crossings
    ]
)


class Matches(NamedTuple):
    """Both tables are sorted by window, vehicle and time."""

    pieces: pa.Table
    fixes: pa.Table


def flattened(pieces: pa.Table, name: str) -> pa.Table:
    """A row for each of the `stands` or `disputes`, with its piece's window and vehicle."""
    keys = pieces.select(["window_start", "vehicle_id"]).take(pc.list_parent_indices(pieces[name]))
    items = pc.list_flatten(pieces[name])
    return pa.table([*keys.columns, *items.flatten()], [*keys.column_names, *items.type.names])


def begins_here(pieces: pa.Table, piece: np.ndarray) -> np.ndarray:
    """For each passage, given its piece: whether the traversal began in this window."""
    return ~(run_starts(piece) & pieces["continues"].to_numpy()[piece])
