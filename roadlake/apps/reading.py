"""Read a topic's partitions side by side, so that none runs ahead of the others in time."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from roadlake.archive.progress import Progress
from roadlake.streams.reader import Fetched, Reader
from roadlake.streams.topic import TopicState


def read_in_step(
    reader: Reader, progress: Progress, topic: TopicState, rows: int, until_ms: int | None
) -> list[bytes | None] | None:
    """The next values by their time of arrival, or None if `progress` could not be advanced.

    A series whose records have no key is spread over the partitions. Were one partition read
    first, the rest of the series would come too late for its windows.
    """
    behind = {p: start for p, start in progress.starts.items() if start < topic.ends[p]}
    horizon = np.iinfo(np.int64).max if until_ms is None else until_ms
    fetched = {}
    for partition, start in behind.items():
        batch = next(reader.batches("", {partition: start}, max(1, rows // len(behind))))
        records, end = batch.take_records(), topic.ends[partition]
        records = records.filter(pa.array(records["_offset"].to_numpy() < end))
        # Within a partition, order counts for more than the senders' clocks.
        times = np.maximum.accumulate(records["_received"].cast(pa.int64()).fill_null(0).to_numpy())
        reached = min(batch.next_offsets[partition], end)
        if reached < end and len(times):
            horizon = min(horizon, int(times[-1]))
        fetched[partition] = records, times, reached

    taken, arrivals, starts = Fetched(), [], progress.starts
    for partition, (records, times, reached) in fetched.items():
        count = int(np.searchsorted(times, horizon, side="right"))
        taken.add(records.slice(0, count))
        arrivals.append(times[:count])
        next_offset = reached if count == len(records) else records["_offset"][count].as_py()
        last = taken.last.get(partition)
        move = progress.move(partition, topic.ends[partition], next_offset, count, last)
        progress.positions[partition] = replace(
            progress.positions[partition],
            next_offset=next_offset,
            seen_end=move.seen_end,
            checkpoints=move.checkpoints,
        )
    if progress.starts == starts:
        return None
    order = np.argsort(np.concatenate(arrivals), kind="stable")
    return taken.take_records()["_value"].take(order).to_pylist()
