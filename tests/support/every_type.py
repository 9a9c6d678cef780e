"""A row with each type that a codec may give."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import pyarrow as pa

MOMENT = datetime(2025, 6, 3, 7, 30, 1, 2000, UTC)
#: By name: the type, its value, and that value in a table.
TYPES = {
    "nothing": (pa.null(), None, None),
    "flag": (pa.bool_(), True, True),
    "small": (pa.int8(), -8, -8),
    "unsigned": (pa.uint32(), 2**32 - 1, 2**32 - 1),
    "huge": (pa.uint64(), 2**64 - 1, Decimal(2**64 - 1)),
    "single": (pa.float32(), 0.5, 0.5),
    "money": (pa.decimal128(6, 2), Decimal("1.25"), Decimal("1.25")),
    "json": (pa.large_string(), "[1]", "[1]"),
    "fixed": (pa.binary(2), b"ab", b"ab"),
    "day": (pa.date32(), date(2025, 6, 3), date(2025, 6, 3)),
    "millis": (pa.timestamp("ms", "UTC"), MOMENT, MOMENT),
    "never": (pa.timestamp("ms", "UTC"), 2**63 - 1, None),
    "local": (pa.timestamp("ms"), MOMENT.replace(tzinfo=None), MOMENT.replace(tzinfo=None)),
    "nanos": (pa.timestamp("ns", "UTC"), MOMENT, 1748935801002000000),
    "clock": (pa.time32("ms"), time(0, 0, 1), 1000),
    "fine_clock": (pa.time64("us"), time(0, 0, 1), 1_000_000),
    "lasting": (pa.duration("us"), timedelta(seconds=1), 1_000_000),
    "pairs": (pa.map_(pa.string(), pa.uint32()), [("a", 1)], {"a": 1}),
}
EVERY_TYPE = pa.table({name: pa.array([value], kind) for name, (kind, value, _) in TYPES.items()})
