"""Follow topics for ever, and hand their records in batches to whatever keeps the place."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa

from roadlake.base.retry import backoff_s
from roadlake.errors import ConflictError, ServiceError
from roadlake.streams.consuming import consume
from roadlake.streams.groups import commit_to_group, progress_of_group, show_offsets
from roadlake.streams.kafka import TIMEOUT_S, Kafka
from roadlake.streams.progress import Progress
from roadlake.streams.reader import Fetched, Reader
from roadlake.streams.records import SMALL_BATCH_ROWS, in_stream_order
from roadlake.streams.topic import TopicState, describe_topic

log = logging.getLogger(__name__)

_IDLE_S = 1
_FIRST_WAIT_S, _LONGEST_WAIT_S = 1, 30
# After this long, a busy topic lets the others have their turn.
_TURN_S = 10


class Sink(Protocol):
    #: Its progress outlives the process. Otherwise only the group's offsets do.
    keeps_progress: bool
    #: How the user makes it start from the group's offsets again.
    reset: str

    def progress(self) -> Progress | None:
        """None when it has none of its own yet, and the group's offsets count."""

    def take(self, records: pa.Table, progress: Progress) -> None:
        """Keep the records, the progress after them, and its incidents: all or nothing."""


@dataclass
class TopicFollower:
    kafka: Kafka
    topic: str
    group: str
    sink: Sink
    #: Connect anew after this long without a record; 0: never.
    reconnect_after_s: float = 0
    #: Encloses the taking of a batch and its acknowledgement to the group.
    uninterrupted: Callable[[], AbstractContextManager[None]] = nullcontext
    #: What the group must have, and has not taken yet.
    uncommitted: Progress | None = None

    def __post_init__(self) -> None:
        self._reader = Reader(self.kafka, self.topic, self.group)
        self._active_at = time.monotonic()
        self._taken = 0

    def close(self) -> None:
        self._reader.close()
        self._active_at = time.monotonic()

    def catch_up(self) -> int:
        """Take what the topic holds, for one turn, and return the number of records."""
        if 0 < self.reconnect_after_s < time.monotonic() - self._active_at:
            self.close()
        self._commit()
        self._taken, stored = 0, self.sink.progress()
        if stored is None or stored.is_behind(describe_topic(self.kafka, self.topic)):
            remedy = (
                f"Set the offsets of the group {self.group!r} to where it should go on, with "
                f"kafka-consumer-groups --reset-offsets. Then {self.sink.reset}"
            )
            consume(self._reader, self._stored, self._turn, self._keep, remedy)
        return self._taken

    def _stored(self) -> Progress:
        return self.sink.progress() or progress_of_group(self._reader)

    def _turn(self, progress: Progress, topic: TopicState) -> Iterator[Fetched]:
        if not progress.lag(topic):
            return
        deadline = time.monotonic() + _TURN_S
        for batch in self._reader.batches(
            progress.source.source, progress.starts, SMALL_BATCH_ROWS
        ):
            yield batch
            self._active_at = time.monotonic()
            if self._active_at > deadline:
                return

    def _keep(self, fetched: Fetched, progress: Progress) -> None:
        progress.advance(fetched)
        records = in_stream_order(fetched.take_records())
        has_moved = fetched.next_offsets or progress.incidents
        with self.uninterrupted():
            self.sink.take(records, progress)
            progress.note_kept(self.topic)
            if has_moved and self.sink.keeps_progress:
                show_offsets(self._reader, progress.starts)
            elif has_moved:
                self.uncommitted = progress
                self._commit()
        self._taken += len(records)

    def _commit(self) -> None:
        if self.uncommitted:
            commit_to_group(self._reader, self.uncommitted)
            self.uncommitted = None


def check_broker(kafka: Kafka) -> None:
    """A wrong address or password should stop a command at once, where an outage later does not."""
    with kafka.asking("reach Kafka") as admin:
        admin.list_topics(timeout=TIMEOUT_S)


def follow(followers: list[TopicFollower], is_stopped: Callable[[], bool]) -> None:
    """A topic whose broker or database fails is tried again, ever less often."""
    failures, not_before = [0] * len(followers), [0.0] * len(followers)
    try:
        while not is_stopped():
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
                    failures[number] += 1
                    wait_s = backoff_s(failures[number], _FIRST_WAIT_S, _LONGEST_WAIT_S)
                    not_before[number] = time.monotonic() + wait_s
                    log.error("%s Trying again in %d s.", str(error).replace("\n", " "), wait_s)
                    follower.close()
            if not taken:
                time.sleep(_IDLE_S)
    finally:
        for follower in followers:
            follower.close()
