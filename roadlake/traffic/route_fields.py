"""The fields of a route's answer. They are apart from `routes.py`, which is slow to import."""

import pyarrow as pa

from roadlake.base.fixes import UTC_TIME
from roadlake.maps.segments import SEGMENTS

ROUTE = pa.schema(
    [
        ("departure", UTC_TIME),
        *((name, pa.float64()) for name in ("duration_s", "distance_m", "typical_s")),
        (
            "usual",
            pa.struct(
                [
                    *((name, pa.float64()) for name in ("low_s", "high_s", "share")),
                    ("basis", pa.string()),
                    ("count", pa.int64()),
                ]
            ),
        ),
        *((name, pa.float64()) for name in ("driven_share", "start_gap_m", "end_gap_m")),
        *((name, pa.string()) for name in ("map_id", "profile")),
    ]
)
ROUTE_SEGMENTS = pa.schema(
    [
        *map(SEGMENTS.field, ["segment", "way_id", "from_node", "to_node", "highway", "name"]),
        ("reached", UTC_TIME),
        *((name, pa.float64()) for name in ("distance_m", "duration_s", "speed_kmh")),
        ("source", pa.string()),
    ]
)
