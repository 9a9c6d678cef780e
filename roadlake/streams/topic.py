"""What a topic is and where its partitions begin and end, without consuming anything."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from confluent_kafka import (
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, ConfigResource, OffsetSpec

from roadlake.base.retry import despite
from roadlake.errors import ServiceError
from roadlake.streams.kafka import TIMEOUT_S, Kafka

_NO_TOPIC_ID = "AAAAAAAAAAAAAAAAAAAAAA"
_NONE_SO_LATE = -1


class TopicChangedError(ServiceError):
    """What was just read may not follow what was read before, so it is not kept."""

    def __init__(self, topic: str, cause: str) -> None:
        super().__init__(
            f"The topic {topic!r} keeps changing while it is read: {cause}\n"
            "Nothing is lost, and reading goes on when its brokers have settled."
        )


class MissingTopicError(ServiceError):
    def __init__(self, topic: str) -> None:
        super().__init__(f"Kafka has no topic {topic!r}. Create it, or correct its name.")


@dataclass(frozen=True)
class TopicState:
    #: `cluster id, space, topic id`; a part that the broker does not tell is empty.
    identity: str
    lows: dict[int, int]
    #: Up to the first open transaction.
    ends: dict[int, int]
    #: Raised with each new leader, and only a new leader can cut a log short. None: not told.
    leader_epochs: dict[int, int | None]

    @property
    def size(self) -> int:
        """In offsets, not all of which hold a record."""
        return sum(end - self.lows[partition] for partition, end in self.ends.items())

    def is_other_than(self, identity: str) -> bool:
        return self.is_on_other_cluster(identity) or self._differs(identity, 1)

    def is_on_other_cluster(self, identity: str) -> bool:
        return self._differs(identity, 0)

    def is_surely(self, identity: str) -> bool:
        return self.identity == identity and not identity.endswith(" ")

    def _differs(self, identity: str, part: int) -> bool:
        now, before = self.identity.split(" ")[part], identity.split(" ")[part]
        return bool(now and before and now != before)


def describe_topic(
    kafka: Kafka, topic: str, timeout_s: float = TIMEOUT_S, with_open_transactions: bool = False
) -> TopicState:
    """A reply that is missing or makes no sense is asked for again, until the time is up."""
    deadline = time.monotonic() + timeout_s
    isolation = IsolationLevel["READ_UNCOMMITTED" if with_open_transactions else "READ_COMMITTED"]
    with kafka.asking(f"read the topic {topic!r}") as admin:
        return despite(
            KafkaException,
            lambda: _describe(admin, topic, isolation, deadline),
            first_s=0.05,
            longest_s=1,
            within_s=timeout_s,
            unless=lambda error: error.args[0].code() == KafkaError.TOPIC_AUTHORIZATION_FAILED,
        )


def check_unchanged(kafka: Kafka, topic: str, before: TopicState, read: Iterable[int]) -> None:
    """Call it after reading: with the same id and leaders, the log can only have grown."""
    now = describe_topic(kafka, topic)
    if now.is_other_than(before.identity):
        raise TopicChangedError(topic, "it was made anew or moved")
    for partition in read:
        if now.leader_epochs.get(partition, "gone") != before.leader_epochs[partition]:
            raise TopicChangedError(topic, f"partition {partition} has a new leader")


def offsets_at(kafka: Kafka, topic: str, state: TopicState, time_ms: int) -> dict[int, int]:
    """Each partition's first offset that was sent at or after that time, or else its end."""
    asked = {TopicPartition(topic, p): OffsetSpec.for_timestamp(time_ms) for p in state.ends}
    with kafka.asking(f"read the topic {topic!r}") as admin:
        replies = admin.list_offsets(asked, request_timeout=TIMEOUT_S)
        found = {place.partition: reply.result().offset for place, reply in replies.items()}
        if min(found.values()) < _NONE_SO_LATE:
            raise _nonsense("a leader did not tell its offsets")
    ends = state.ends
    return {p: ends[p] if at == _NONE_SO_LATE else min(at, ends[p]) for p, at in found.items()}


def topic_config(kafka: Kafka, topic: str) -> dict[str, str]:
    """Empty when the broker does not tell, or the user lacks the right DescribeConfigs."""
    with kafka.asking(f"read the settings of the topic {topic!r}") as admin:
        asked = ConfigResource("topic", topic)
        reply = admin.describe_configs([asked], request_timeout=TIMEOUT_S / 2)[asked]
        return {} if reply.exception() else {k: v.value for k, v in reply.result().items()}


def _describe(
    admin: AdminClient, topic: str, isolation: IsolationLevel, deadline: float
) -> TopicState:
    def left_s() -> float:
        return max(deadline - time.monotonic(), 0.1)

    cluster = admin.list_topics(topic, timeout=left_s())
    if error := cluster.topics[topic].error:
        if error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
            raise MissingTopicError(topic)
        raise KafkaException(error)
    topic_id = ""
    if cluster.controller_id in cluster.brokers:  # Without one the request would hang.
        reply = admin.describe_topics(TopicCollection([topic]), request_timeout=left_s())
        topic_id = str(reply[topic].result().topic_id).replace(_NO_TOPIC_ID, "")
    partitions = [TopicPartition(topic, number) for number in cluster.topics[topic].partitions]
    if not partitions:
        raise _nonsense("it has no partition")

    def offsets(which: OffsetSpec) -> dict[int, Any]:
        replies = admin.list_offsets(
            dict.fromkeys(partitions, which), isolation_level=isolation, request_timeout=left_s()
        )
        return {asked.partition: reply.result() for asked, reply in replies.items()}

    lows, ends = offsets(OffsetSpec.earliest()), offsets(OffsetSpec.latest())
    for partition, low in lows.items():
        # When one of several brokers does not answer, librdkafka gives -1001 and no error.
        if not 0 <= low.offset <= ends[partition].offset:
            raise _nonsense(f"the leader of partition {partition} did not tell its offsets")
    return TopicState(
        f"{(cluster.cluster_id or '').replace(' ', '_')} {topic_id}",
        {partition: low.offset for partition, low in lows.items()},
        {partition: end.offset for partition, end in ends.items()},
        {partition: end.leader_epoch for partition, end in ends.items()},
    )


def _nonsense(cause: str) -> KafkaException:
    return KafkaException(KafkaError(KafkaError._PARTIAL, cause))
