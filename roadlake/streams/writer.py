"""Send records to a topic, with every delivery checked."""

from collections.abc import Iterable

from confluent_kafka import KafkaError, Message, Producer

from roadlake.streams.kafka import TIMEOUT_S, Kafka

_DEFAULTS = {"enable.idempotence": True, "compression.type": "zstd", "message.timeout.ms": 60_000}


class Writer:
    def __init__(self, kafka: Kafka, topic: str) -> None:
        self._kafka, self._topic = kafka, topic
        self._doing = f"write to the topic {topic!r}"
        self._failures: list[KafkaError] = []
        reports = {"on_delivery": self._note_failure, "delivery.report.only.error": True}
        self._producer = kafka.client(Producer, _DEFAULTS, reports)
        with kafka.explaining(self._producer, self._doing):
            self._producer.list_topics(topic, timeout=TIMEOUT_S)

    def send(self, records: Iterable[tuple[bytes | None, bytes]]) -> int:
        """Takes (key, value) pairs, and returns their number once the broker has them all."""
        sent = 0
        with self._kafka.explaining(self._producer, self._doing):
            for key, value in records:
                try:
                    self._producer.produce(self._topic, value, key)
                except BufferError:
                    self._flush(sent)
                    self._producer.produce(self._topic, value, key)
                sent += 1
        self._flush(sent)
        return sent

    def _flush(self, sent: int) -> None:
        self._producer.flush()
        if self._failures:
            cause = f"{len(self._failures):,} of {sent:,} failed: {self._failures[0].str()}"
            raise self._kafka.failure(self._doing, cause)

    def _note_failure(self, error: KafkaError | None, _: Message) -> None:
        if error:
            self._failures.append(error)
