"""The two tables that matching produces, whichever engine chose the roads."""

from typing import NamedTuple

import pyarrow as pa

from roadlake.base.fixes import UTC_TIME

#: The `reason` of fixes whose trace is to be matched again.
FAILED_REASON = "failed"


def _list_of(kind: pa.DataType) -> pa.DataType:
    # Parquet's name for list items, so that a stored table reads back with an equal schema.
    return pa.list_(pa.field("element", kind))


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
        # The part that says something about the road: without parking and impossible steps.
        ("measured_m", _list_of(pa.float32())),
        ("measured_s", _list_of(pa.float32())),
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


class Matches(NamedTuple):
    """Both tables are sorted by window, vehicle and time."""

    pieces: pa.Table
    fixes: pa.Table
