"""Read a topic's partitions side by side, so that none runs ahead of the others in time.

A series whose records have no key is spread over the partitions. Were one partition read first,
the rest of the series would come too late for its windows.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from roadlake.streams.progress import Progress
from roadlake.streams.reader import Fetched, Reader
from roadlake.streams.records import arrivals_ms
from roadlake.streams.topic import TopicState


@dataclass(frozen=True)
class _Run:
    """Consecutive records of one partition."""

    records: pa.Table
    arrivals_ms: np.ndarray
    next_offset: int
    is_last: bool


def side_by_side(
    reader: Reader, rows: int, until_ms: int | None, progress: Progress, topic: TopicState
) -> Iterator[Fetched]:
    """Batches for `consume`. What arrived after `until_ms` or the topic's ends waits."""
    unfinished = {p for p, start in progress.starts.items() if start < topic.ends[p]}
    while unfinished:
        starts, share = progress.starts, max(1, rows // len(unfinished))
        runs = {p: _read(reader, p, starts[p], topic.ends[p], share) for p in sorted(unfinished)}
        limits = [t for run in runs.values() if not run.is_last for t in run.arrivals_ms[-1:]]
        horizon_ms = min([*limits, 2**62 if until_ms is None else until_ms])
        taken = Fetched()
        for partition, run in runs.items():
            count = int(np.searchsorted(run.arrivals_ms, horizon_ms, side="right"))
            taken.add(run.records[:count])
            left = run.records["_offset"][count:]
            taken.next_offsets[partition] = left[0].as_py() if left else run.next_offset
            if run.is_last and count == len(run.records):
                unfinished.remove(partition)
        if not taken.counts and all(taken.next_offsets[p] <= starts[p] for p in runs):
            return
        yield taken


def _read(reader: Reader, partition: int, start: int, end: int, rows: int) -> _Run:
    fetched = next(reader.batches("", {partition: start}, rows))
    records, reached = fetched.take_records(), fetched.next_offsets[partition]
    offsets, times = records["_offset"].to_numpy(), arrivals_ms(records)
    count = int(np.count_nonzero(offsets < end))
    if count < len(records):
        return _Run(records[:count], times[:count], int(offsets[count]), is_last=True)
    return _Run(records, times, reached, is_last=count < rows and reached >= end)
