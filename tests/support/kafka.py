"""Brokers for tests: Apache Kafka, and librdkafka's built-in one where any will do."""

import time
import uuid
from concurrent.futures import wait
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile

import pytest
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import (
    AclBinding,
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewPartitions,
    NewTopic,
    OffsetSpec,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from roadlake.streams.embedded import embedded_broker
from tests.support import needs
from tests.support.kafka_cluster import PASSWORD, Cluster, quiet, running_kafka
from tests.support.order import uses_apache
from tests.support.processes import wait_for

PARTITIONS = 4  # What the built-in broker gives every topic.
#: Settings for `new_topic`.
UNCLEAN = {"on": [1, 2], "unclean.leader.election.enable": "true"}
COMPACTED = {"cleanup.policy": "compact", "segment.ms": "200", "min.cleanable.dirty.ratio": "0"}


@dataclass(frozen=True)
class Broker:
    address: str

    @property
    def settings(self):
        return {"bootstrap.servers": self.address}

    def new_topic(self, name=None):
        Producer(self.settings).list_topics(name := name or _new_name("topic"), timeout=30)
        return name

    def producer(self, **settings):
        return Producer(quiet(self.address) | {"enable.idempotence": True} | settings)

    def produce(self, topic, values, partition=None, **record):
        """Without a partition, values take turns over all of them."""
        producer, errors = self.producer(**{"compression.type": "zstd"}), []

        def report(error, _):
            errors.extend([error] if error else [])

        for number, value in enumerate(values):
            place = number % PARTITIONS if partition is None else partition
            producer.produce(topic, value, partition=place, on_delivery=report, **record)
            if number % 50_000 == 49_999:
                producer.flush(60)
        assert (producer.flush(60), errors) == (0, [])


@dataclass(frozen=True)
class ApacheKafka(Broker):
    cluster: Cluster

    @cached_property
    def admin(self):
        return AdminClient(quiet(self.address))

    @property
    def relayed(self):
        """For clients whose replies `cluster.disturbing` reaches."""
        return Broker(self.cluster.address("RELAYED"))

    def new_topic(self, name=None, partitions=PARTITIONS, on=None, **config):
        """`on` names the brokers of each partition. They take turns as its leader."""
        name = name or _new_name("topic")
        places = _assignment(on, range(partitions))
        done(self.admin.create_topics([NewTopic(name, partitions, config=config, **places)]))
        self._wait_for_partitions(name, partitions)
        return name

    def add_partitions(self, topic, total, on=None):
        added = range(len(self.admin.list_topics(timeout=30).topics[topic].partitions), total)
        done(self.admin.create_partitions([NewPartitions(topic, total, **_assignment(on, added))]))
        self._wait_for_partitions(topic, total)

    def configure(self, topic, config):
        setting = {"incremental_operation": AlterConfigOpType.SET}
        entries = [ConfigEntry(name, value, **setting) for name, value in config.items()]
        changed = ConfigResource("topic", topic, incremental_configs=entries)
        done(self.admin.incremental_alter_configs([changed]))

    def delete_topic(self, name):
        done(self.admin.delete_topics([name]))
        self._wait_for_partitions(name, 0)

    def delete_all_topics(self):
        """Each one left behind would slow down every later restart and election."""
        admin = AdminClient(quiet(self.address))
        if names := [n for n in admin.list_topics(timeout=60).topics if not n.startswith("__")]:
            wait(admin.delete_topics(names).values(), 60)

    def delete_records(self, topic, partition, before):
        admin = AdminClient(quiet(self.address))  # An older one may not know the new leader.
        done(admin.delete_records([TopicPartition(topic, partition, before)]))

    def leader_of(self, topic, partition=0):
        return self.admin.list_topics(timeout=30).topics[topic].partitions[partition].leader

    @contextmanager
    def losing_the_tail(self, *topics):
        """What is produced inside is lost in an unclean election. The topics are `UNCLEAN`."""

        def wait_until(holds, what):
            def does():
                with suppress(KafkaException):
                    found = witness.list_topics(timeout=5).topics
                    return all(holds(p) for t in topics for p in found[t].partitions.values())

            wait_for(does, 300, what)

        leader, follower = UNCLEAN["on"]
        witness = AdminClient(quiet(self.cluster.running_addresses()[-1]))
        self.cluster.stop(follower)
        wait_until(lambda partition: partition.isrs == [leader], "the follower to drop out")
        yield
        self.cluster.kill(leader)
        self.cluster.start(follower)
        wait_until(lambda partition: partition.leader == follower, "the unclean election")
        self.cluster.restore()

    def compact(self, topic, partition, until):
        """Closes the newest segment, and waits until compaction has left only `until` records."""

        def is_compacted():
            time.sleep(0.5)
            self.produce(topic, [None], partition, key=b"closes the segment")
            return sum(m.value() is not None for m in self.records(topic, partition)) <= until

        wait_for(is_compacted, what="compaction")

    def records(self, topic, partition):
        """What an outside client reads."""
        reading = {"group.id": "outside", "enable.partition.eof": True, "enable.auto.commit": False}
        with closing(Consumer(quiet(self.address) | reading)) as consumer:
            consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING)])
            return list(takewhile(lambda m: not m.error(), iter(lambda: consumer.poll(60), None)))

    def transact(self, topic, values, end, partition=0, **record):
        """`end` is `commit` or `abort`."""
        producer = self.producer(**(holder := {"transactional.id": _new_name("test")}))
        producer.init_transactions(60)
        producer.begin_transaction()
        for value in values:
            producer.produce(topic, value, partition=partition, **record)
        producer.flush(60)
        getattr(producer, f"{end}_transaction")(60)
        # Its marker is written later. A new holder of the id has to wait for that.
        self.producer(**holder).init_transactions(60)

    def new_user(self):
        """The settings of a user who logs in with SCRAM over TLS, and has no right yet."""
        name, scram = _new_name("user"), ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096)
        user = UserScramCredentialUpsertion(name, scram, PASSWORD.encode())
        done(self.admin.alter_user_scram_credentials([user]))
        self._spread()
        return {
            "bootstrap.servers": self.cluster.address("SASL_SSL"),
            "security.protocol": "SASL_SSL",
            "ssl.ca.location": str(self.cluster.certificate),
            "sasl.mechanism": "SCRAM-SHA-512",
            "sasl.username": name,
            "sasl.password": PASSWORD,
        }

    def grant(self, user, kind, name, *operations):
        """A name that ends in * is a prefix."""
        pattern = "PREFIXED" if name.endswith("*") else "LITERAL"
        rights = [
            AclBinding(kind, name.rstrip("*"), pattern, f"User:{user}", "*", operation, "ALLOW")
            for operation in operations
        ]
        done(self.admin.create_acls(rights))
        self._spread()

    def _spread(self):
        """A broker that knows a later change knows the earlier ones."""
        self.new_topic(partitions=1)

    def _wait_for_partitions(self, topic, count):
        def is_known(admin):
            with suppress(KafkaException):
                found = admin.list_topics(timeout=5).topics.get(topic)
                if len(found.partitions if found else []) != count:
                    return False
                places = {TopicPartition(topic, p): OffsetSpec.latest() for p in range(count)}
                return not count or min(r.offset for r in done(admin.list_offsets(places))) >= 0
            return False

        for address in self.cluster.running_addresses():
            admin = AdminClient(quiet(address))
            wait_for(lambda admin=admin: is_known(admin), what=f"the topic {topic}")


def done(replies):
    return [reply.result(60) for reply in replies.values()]


def _assignment(on, partitions):
    if not on:
        return {}
    return {"replica_assignment": [on[p % len(on) :] + on[: p % len(on)] for p in partitions]}


def _new_name(kind):
    return f"{kind}-{uuid.uuid4().hex[:8]}"


@contextmanager
def running_apache(nodes=3, **options):
    with running_kafka(nodes, **options) as cluster:
        yield ApacheKafka(cluster.address(), cluster)


@pytest.fixture
def broker():
    needs.full_run("a broker")
    with embedded_broker() as address:
        yield Broker(address)


class _Shared(ExitStack):
    """Even idle brokers take a tenth of a core, so they run only while tests need them."""

    running = None

    def get(self):
        if not self.running:
            self.running = self.enter_context(running_apache())
            self.callback(setattr, self, "running", None)
        return self.running


@pytest.fixture(scope="session")
def _shared_apache():
    with _Shared() as shared:
        yield shared


@pytest.fixture(autouse=True)
def _no_idle_apache(request, _shared_apache):
    if not uses_apache(request.node):
        _shared_apache.close()


@pytest.fixture
def apache(_shared_apache):
    """Three brokers. A test may stop them; they are started again for the next."""
    yield (running := _shared_apache.get())
    running.cluster.restore()
    running.delete_all_topics()


@pytest.fixture(params=["broker", "apache"])
def each_broker(request):
    return request.getfixturevalue(request.param)
