"""librdkafka's built-in broker, for the demo. It keeps about 5 MB a partition, in memory."""

from collections.abc import Iterator
from contextlib import contextmanager

from confluent_kafka import Producer

from roadlake.streams.kafka import TIMEOUT_S, Kafka


@contextmanager
def embedded_broker() -> Iterator[str]:
    """Yields a loopback address that other processes can connect to."""
    host = Kafka({"test.mock.num.brokers": 1}).client(Producer)
    (broker,) = host.list_topics(timeout=TIMEOUT_S).brokers.values()
    try:
        yield f"{broker.host}:{broker.port}"
    finally:
        host.close()


def is_embedded(kafka: Kafka) -> bool:
    with kafka.asking("reach Kafka") as admin:
        return str(admin.cluster_id(TIMEOUT_S)).startswith("mockCluster")
