"""The tables of trips and stops, and of the spells that they are joined from."""

import pyarrow as pa

from roadlake.base.clock import DAY_MS, MINUTE_MS
from roadlake.base.fixes import UTC_TIME

#: Raise it with every change to how spells are joined. Stored days are then joined again.
RULES_VERSION = 1

#: Spells are found for one vehicle and quarter-hour at a time, from the fixes this far around it.
QUARTER_MS, BEFORE_MS, AFTER_MS = 15 * MINUTE_MS, 5 * MINUTE_MS, 3 * MINUTE_MS
#: A step from one fix to the next that takes this long may hide a stop.
SILENT_MS = 2 * MINUTE_MS
#: Nothing leads across a longer time without fixes.
LONGEST_SILENCE_MS = 14 * DAY_MS

#: The values of a spell's `state`.
MOVING, STANDING, SILENT = range(3)

_WHO_AND_WHEN = [("vehicle_id", pa.string()), ("start", UTC_TIME), ("end", UTC_TIME)]
ENDS = ["start_lon", "start_lat", "end_lon", "end_lat"]

# Successive steps of one state, which all end in one quarter-hour. Both ends of a standing spell
# are its centre.
SPELLS = pa.schema(
    [
        *_WHO_AND_WHEN,
        ("tracker", pa.int32()),  # 1 for the second of two that share the id in this quarter-hour
        ("state", pa.int32()),
        ("fixes", pa.int32()),
        ("distance_m", pa.float32()),
        ("matched_m", pa.float32()),
        ("reach_m", pa.float32()),  # how far it got from its start
        *((name, pa.float64()) for name in ENDS),
    ]
)

TRIPS = pa.schema(
    [
        *_WHO_AND_WHEN,
        ("distance_m", pa.float64()),
        ("matched_m", pa.float64()),  # the part of the distance that follows the map's roads
        ("duration_s", pa.float64()),
        *((name, pa.float64()) for name in ENDS),
        ("start_zone", pa.string()),
        ("end_zone", pa.string()),
        ("profile", pa.string()),
    ]
)

STOPS = pa.schema(
    [
        *_WHO_AND_WHEN,
        ("lon", pa.float64()),
        ("lat", pa.float64()),
        ("zone", pa.string()),
        ("duration_s", pa.float64()),
        ("profile", pa.string()),
    ]
)

#: By the kind of file. A file also has `window_start`, which is its day.
TABLES = {"spells": SPELLS, "trips": TRIPS, "stops": STOPS}
