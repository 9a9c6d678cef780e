"""Follow topics for ever, and hand their records in batches to whatever keeps the place."""

import logging
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field
from typing import NoReturn, Protocol

import numpy as np
import pyarrow as pa
from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.admin import AdminClient

from roadlake.archive.bookmarks import advance
from roadlake.archive.progress import Position, Progress, next_generation, resume
from roadlake.errors import ConflictError, ServiceError
from roadlake.features.backlog import BATCH_ROWS
from roadlake.streams.kafka import TIMEOUT_S, Kafka
from roadlake.streams.reader import Fetched, OffsetRefusedError, Reader
from roadlake.streams.topic import describe_topic

log = logging.getLogger(__name__)

_IDLE_S = 1
_LONGEST_WAIT_S = 30
# After this long, a busy topic lets the others have their turn.
_TURN_S = 10


class Sink(Protocol):
    def progress(self) -> Progress | None:
        """None when it has none of its own yet, and the group's offsets count."""

    def take(self, records: pa.Table, progress: Progress) -> None:
        """Keep the records, the progress after them, and its incidents: all or nothing."""


@dataclass
class Follower:
    kafka: Kafka
    topic: str
    group: str
    sink: Sink
    #: Connect anew after this long without a record; 0: never.
    reconnect_after_s: float = 0
    #: Encloses the taking of a batch and its acknowledgement to the group.
    uninterrupted: Callable[[], AbstractContextManager[None]] = nullcontext
    _reader: Reader | None = None
    _opened: ExitStack = field(default_factory=ExitStack)
    _active_at: float = 0
    _refused: list[int] = field(default_factory=list)

    def close(self) -> None:
        self._opened.close()
        self._reader = None

    def catch_up(self) -> int:
        """Take what the topic holds, for one turn, and return the number of records."""
        if 0 < self.reconnect_after_s < time.monotonic() - self._active_at:
            self.close()
        if self._reader is None:
            self._reader = self._opened.enter_context(Reader(self.kafka, self.topic, self.group))
            self._active_at = time.monotonic()
        try:
            return self._read(self._reader)
        except OffsetRefusedError as error:
            self._refused = [error.partition]
            raise ServiceError(f"{self.topic}: {error}") from None

    def _read(self, reader: Reader) -> int:
        stored = self.sink.progress()
        if stored and not self._refused:
            topic = describe_topic(self.kafka, self.topic)
            if not stored.lag(topic) and not stored.is_behind_retention(topic):
                return 0
        progress, topic = resume(
            stored or self._of_group(), self.topic, self.kafka, reader, self._refused
        )
        self._refused = []
        if progress.incidents or stored is None:
            self._hand_over(Fetched(), progress)
        taken, deadline = 0, time.monotonic() + _TURN_S
        if not progress.lag(topic):
            return taken
        for fetched in reader.batches(progress.source.source, progress.starts, BATCH_ROWS):
            for partition, offset in fetched.next_offsets.items():
                last = fetched.last.get(partition)
                advance(progress, partition, topic.ends[partition], offset, last)
            with self.uninterrupted():
                taken += self._hand_over(fetched, progress)
                reader.acknowledge(fetched.next_offsets)
            self._active_at = time.monotonic()
            if self._active_at > deadline:
                break
        return taken

    def _hand_over(self, fetched: Fetched, progress: Progress) -> int:
        records = _in_stream_order(fetched.take_records())
        self.sink.take(records, progress)
        for incident in progress.incidents:
            log.warning("%s", incident.message)
        progress.incidents = []
        return len(records)

    def _of_group(self) -> Progress:
        """Where the group's last consumer stopped; else at the oldest record."""
        topic = describe_topic(self.kafka, self.topic)
        consumer = self.kafka.client(
            Consumer, fixed={"group.id": self.group, "enable.auto.commit": False}
        )
        try:
            with self.kafka.explaining(consumer, f"read the offsets of the group {self.group!r}"):
                asked = [TopicPartition(self.topic, partition) for partition in topic.lows]
                committed = consumer.committed(asked, timeout=TIMEOUT_S)
        finally:
            consumer.close()
        starts = {partition: Position(low) for partition, low in topic.lows.items()}
        for place in committed:
            if place.error:
                raise self.kafka.failure(
                    f"read the offsets of the group {self.group!r}", place.error.str()
                )
            if place.offset >= 0:
                starts[place.partition] = Position(place.offset, seen_end=place.offset)
        return Progress(next_generation(self.topic, topic, None), starts)


def check_broker(kafka: Kafka) -> None:
    """A wrong address or password should stop a command at once, where an outage later does not."""
    admin = kafka.client(AdminClient)
    with kafka.explaining(admin, "reach Kafka"):
        admin.list_topics(timeout=TIMEOUT_S)


def follow(followers: list[Follower]) -> NoReturn:
    """Until interrupted. A topic whose broker or database fails is tried again, ever less often."""
    failures, not_before = [0] * len(followers), [0.0] * len(followers)
    try:
        while True:
            taken = 0
            for number, follower in enumerate(followers):
                if time.monotonic() < not_before[number]:
                    continue
                try:
                    taken += follower.catch_up()
                    failures[number] = 0
                except ConflictError:
                    log.info("%s: another consumer was first; going on after it", follower.topic)
                except ServiceError as error:
                    wait_s = min(2 ** failures[number], _LONGEST_WAIT_S)
                    failures[number] += wait_s < _LONGEST_WAIT_S
                    not_before[number] = time.monotonic() + wait_s
                    log.error("%s Trying again in %d s.", str(error).partition("\n")[0], wait_s)
                    follower.close()
            if not taken:
                time.sleep(_IDLE_S)
    finally:
        for follower in followers:
            follower.close()


def _in_stream_order(records: pa.Table) -> pa.Table:
    """Partitions are merged by time, as when the archive is read."""
    partitions = records["_partition"].to_numpy()
    times = records["_received"].cast(pa.int64()).fill_null(0).to_numpy().copy()
    for partition in np.unique(partitions):
        rows = partitions == partition
        times[rows] = np.maximum.accumulate(times[rows])
    return records.take(np.lexsort([partitions, times]))
