"""A record as it was sent, and where: the columns that every archive file has."""

import hashlib

import numpy as np
import pyarrow as pa

from roadlake.base.fixes import UTC_TIME

#: For readers that make Python objects of each record.
SMALL_BATCH_ROWS = 20_000

HEADERS = pa.list_(pa.struct([("key", pa.string()), ("value", pa.binary())]))

RAW = pa.schema(
    [
        ("_source", pa.string()),
        ("_partition", pa.int32()),
        ("_offset", pa.int64()),
        ("_received", UTC_TIME),
        ("_key", pa.binary()),
        ("_value", pa.binary()),
        ("_headers", HEADERS),
    ]
)


def arrivals_ms(records: pa.Table) -> np.ndarray:
    """They never fall within a partition, where order counts for more than the senders' clocks."""
    partitions = records["_partition"].to_numpy()
    times = records["_received"].cast(pa.int64()).fill_null(0).to_numpy().copy()
    for partition in np.unique(partitions):
        rows = partitions == partition
        times[rows] = np.maximum.accumulate(times[rows])
    return times


def in_stream_order(records: pa.Table) -> pa.Table:
    """Partitions are merged by time, as when the archive is read."""
    return records.take(np.lexsort([records["_partition"].to_numpy(), arrivals_ms(records)]))


def fingerprint(timestamp_ms: int, key: bytes | None, value: bytes | None) -> str:
    """Tells whether an offset still holds the record that it held before."""
    sent = f"({max(timestamp_ms, -1):d}, {key!r}, {value!r})"  # Checkpoints pin this text.
    return hashlib.sha256(sent.encode()).hexdigest()[:16]


def fingerprint_at(records: pa.Table, row: int) -> str:
    received = records["_received"][row]
    key, value = records["_key"][row].as_py(), records["_value"][row].as_py()
    return fingerprint(received.value if received.is_valid else -1, key, value)
