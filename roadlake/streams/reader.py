"""Read a topic from given offsets, in bounded Arrow batches."""

import gc
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, Self

import numpy as np
import pyarrow as pa
from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from roadlake.errors import RoadlakeError
from roadlake.fixes import UTC_TIME
from roadlake.streams.kafka import TIMEOUT_S, Kafka
from roadlake.streams.records import HEADERS, RAW, fingerprint, fingerprint_at

BATCH_BYTES = 48 << 20

_POLL_S = 0.05
_STALL_S = 3 * TIMEOUT_S
_POLL_BYTES = 4 << 20
_UNREADABLE_HEADERS = [("roadlake.unreadable-headers", None)]

_DEFAULTS = {
    "fetch.wait.max.ms": 100,
    "fetch.queue.backoff.ms": 10,
    # A reply is unpacked whole, so librdkafka's 50 MB could be millions of messages.
    "fetch.max.bytes": 1 << 20,
    "queued.min.messages": 20_000,
}
# The catalog holds the offsets, so librdkafka must neither store nor reset them.
_FIXED = {
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "enable.partition.eof": True,
    "auto.offset.reset": "error",
    "isolation.level": "read_committed",
    # It limits only what is sent, but librdkafka refuses one above `fetch.max.bytes`.
    "message.max.bytes": 1_000_000,
}


class OffsetRefusedError(RoadlakeError):
    """The broker does not have the offset that was to be read next."""

    def __init__(self, partition: int) -> None:
        super().__init__(f"The broker refused the next offset of partition {partition}.")
        self.partition = partition


@dataclass
class Fetched:
    chunks: list[pa.Table] = field(default_factory=list)
    #: Past transaction markers and other offsets that hold no record.
    next_offsets: dict[int, int] = field(default_factory=dict)
    counts: dict[int, int] = field(default_factory=dict)
    #: Each partition's last record, as (offset, fingerprint).
    last: dict[int, tuple[int, str]] = field(default_factory=dict)

    def add(self, records: pa.Table) -> None:
        """The records follow, in each partition, those that were added before."""
        self.chunks.append(records)
        backwards = records["_partition"].to_numpy()[::-1]
        numbers, from_end, counts = np.unique(backwards, return_index=True, return_counts=True)
        for partition, row, added in zip(
            numbers.tolist(), len(records) - 1 - from_end, counts.tolist(), strict=True
        ):
            offset = records["_offset"][row].as_py()
            self.last[partition] = offset, fingerprint_at(records, row)
            self.next_offsets[partition] = offset + 1
            self.counts[partition] = self.counts.get(partition, 0) + added

    def take_records(self) -> pa.Table:
        """Hands the records over, so that their memory is free before the next batch is read."""
        chunks, self.chunks = self.chunks, []
        return pa.concat_tables(chunks) if chunks else RAW.empty_table()


class Reader:
    def __init__(self, kafka: Kafka, topic: str, group: str) -> None:
        self._kafka, self._topic = kafka, topic
        self._consumer = kafka.client(Consumer, _DEFAULTS | {"group.id": group}, _FIXED)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._consumer.close()

    def batches(self, source: str, starts: dict[int, int], rows: int) -> Iterator[Fetched]:
        """Ends once the end of every partition has been reached, however quiet some are."""
        self._assign(starts)
        unfinished = set(starts)
        while unfinished:
            with _without_cycle_collection():
                batch = self._fill(source, unfinished, rows)
            yield batch

    def peek(self, offsets: dict[int, int]) -> dict[int, tuple[int, str]]:
        """Each partition's first record from that offset on, as (offset, fingerprint).

        A partition that has none, or no longer has the offset, is left out.
        """
        found, waiting = {}, set(offsets)
        self._assign(offsets)
        while waiting:
            (message,) = self._poll(1)
            partition = _partition_of(message)
            if message.error():
                with suppress(OffsetRefusedError):
                    self._end_of(message)
            elif partition in waiting:
                found[partition] = _checkpoint(message)
            if partition in waiting:
                waiting.remove(partition)
                self._consumer.incremental_unassign([TopicPartition(self._topic, partition)])
        return found

    def acknowledge(self, next_offsets: dict[int, int]) -> None:
        """For lag monitors only, so a refusal fails nothing."""
        with suppress(KafkaException):
            self._consumer.commit(offsets=self._places(next_offsets), asynchronous=False)

    def _fill(self, source: str, unfinished: set[int], rows: int) -> Fetched:
        """Partitions whose end is reached leave `unfinished`."""
        batch = Fetched()
        count = size = 0
        poll_rows = 16  # Grows once the size of the messages is known.
        while unfinished and count < rows and size < BATCH_BYTES:
            messages = self._poll(min(poll_rows, rows - count))
            ends = {}
            if any(map(Message.error, messages)):
                ends = dict(self._end_of(event) for event in messages if event.error())
                messages = [message for message in messages if not message.error()]
            if messages:
                batch.add(records := _as_table(source, messages))
                count, size = count + len(records), size + records.nbytes
                fitting = _POLL_BYTES * len(records) // records.nbytes
                poll_rows = max(1, min(fitting, 4 * poll_rows, 10_000))
            for partition, end in ends.items():
                batch.next_offsets[partition] = max(end, batch.next_offsets.get(partition, 0))
                unfinished.discard(partition)
        return batch

    def _assign(self, offsets: dict[int, int]) -> None:
        self._consumer.unassign()
        self._consumer.incremental_assign(self._places(offsets))

    def _places(self, offsets: dict[int, int]) -> list[TopicPartition]:
        return [TopicPartition(self._topic, *place) for place in offsets.items()]

    def _poll(self, most: int) -> list[Message]:
        deadline = time.monotonic() + _STALL_S
        while not (messages := self._consumer.consume(most, _POLL_S)):
            if time.monotonic() > deadline:
                raise self._failure(f"no answer for {_STALL_S} s")
        return messages

    def _end_of(self, event: Any) -> tuple[int, int]:
        """The partition and offset of an end-of-partition event. Any other event is raised."""
        if event.error().code() == KafkaError._PARTITION_EOF:
            return event.partition(), event.offset()
        if event.error().code() == KafkaError._AUTO_OFFSET_RESET:
            raise OffsetRefusedError(event.partition())
        raise self._failure(event.error().str())

    def _failure(self, cause: str) -> RoadlakeError:
        return self._kafka.failure(f"read the topic {self._topic!r}", cause)


@contextmanager
def _without_cycle_collection() -> Iterator[None]:
    """Messages form no cycles, and searching them for some takes a fifth of landing's time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _partition_of(message: Any) -> int:
    return int(message.partition() or 0)


def _checkpoint(message: Any) -> tuple[int, str]:
    return message.offset(), fingerprint(message.timestamp()[1], message.key(), message.value())


def _as_table(source: str, messages: list[Message]) -> pa.Table:
    count = len(messages)
    kinds_and_times = chain.from_iterable(map(Message.timestamp, messages))
    received = np.fromiter(kinds_and_times, np.int64, 2 * count)[1::2]
    return pa.table(
        [
            pa.repeat(source, count),
            np.fromiter(map(Message.partition, messages), np.int32, count),
            np.fromiter(map(Message.offset, messages), np.int64, count),
            pa.array(received, UTC_TIME, mask=received < 0),
            pa.array(list(map(Message.key, messages)), pa.binary()),
            pa.array(list(map(Message.value, messages)), pa.binary()),
            _headers(messages),
        ],
        schema=RAW,
    )


def _headers(messages: list[Message]) -> pa.Array:
    headers: list[Any] = []
    unasked = map(Message.headers, messages)
    while len(headers) < len(messages):
        try:
            headers.extend(unasked)
        except (UnicodeDecodeError, SystemError):
            # A key is not UTF-8, against the protocol. Asked twice, the client returns garbage.
            headers.append(_UNREADABLE_HEADERS)
    return pa.array(headers, HEADERS) if any(headers) else pa.nulls(len(messages), HEADERS)
