"""What a topic is and where its partitions begin and end, without consuming anything."""

from dataclasses import dataclass

from confluent_kafka import IsolationLevel, KafkaError, TopicCollection, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, OffsetSpec

from roadlake.errors import ServiceError
from roadlake.streams.kafka import TIMEOUT_S, Kafka

_NO_TOPIC_ID = "AAAAAAAAAAAAAAAAAAAAAA"


@dataclass(frozen=True)
class TopicState:
    #: `cluster id, space, topic id`; a part that the broker does not tell is empty.
    identity: str
    lows: dict[int, int]
    #: Up to the first open transaction.
    ends: dict[int, int]

    @property
    def size(self) -> int:
        """In offsets, not all of which hold a record."""
        return sum(end - self.lows[partition] for partition, end in self.ends.items())

    def is_other_than(self, identity: str) -> bool:
        pairs = zip(self.identity.split(" "), identity.split(" "), strict=True)
        return any(now and before and now != before for now, before in pairs)


def describe_topic(kafka: Kafka, topic: str) -> TopicState:
    admin = _admin(kafka)
    with kafka.explaining(admin, f"read the topic {topic!r}"):
        cluster = admin.list_topics(topic, timeout=TIMEOUT_S)
        if error := cluster.topics[topic].error:
            if error.code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                raise kafka.failure(f"read the topic {topic!r}", error.str())
            raise ServiceError(f"Kafka has no topic {topic!r}. Create it, or correct its name.")
        topic_id = ""
        if cluster.controller_id in cluster.brokers:  # Without one the request would hang.
            reply = admin.describe_topics(TopicCollection([topic]), request_timeout=TIMEOUT_S)
            topic_id = str(reply[topic].result().topic_id).replace(_NO_TOPIC_ID, "")
        partitions = [TopicPartition(topic, number) for number in cluster.topics[topic].partitions]

        def offsets(which: OffsetSpec) -> dict[int, int]:
            replies = admin.list_offsets(
                dict.fromkeys(partitions, which),
                isolation_level=IsolationLevel.READ_COMMITTED,
                request_timeout=TIMEOUT_S,
            )
            return {asked.partition: reply.result().offset for asked, reply in replies.items()}

        return TopicState(
            f"{(cluster.cluster_id or '').replace(' ', '_')} {topic_id}",
            offsets(OffsetSpec.earliest()),
            offsets(OffsetSpec.latest()),
        )


def retention_ms(kafka: Kafka, topic: str) -> int | None:
    """None when the topic keeps records for ever, or the broker does not tell."""
    admin = _admin(kafka)
    (reply,) = admin.describe_configs(
        [ConfigResource("topic", topic)], request_timeout=TIMEOUT_S / 2
    ).values()
    entry = None if reply.exception() else reply.result().get("retention.ms")
    return int(entry.value) if entry and int(entry.value) >= 0 else None


def _admin(kafka: Kafka) -> AdminClient:
    return kafka.client(AdminClient, fixed={"allow.auto.create.topics": False})
