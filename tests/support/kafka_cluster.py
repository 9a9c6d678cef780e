"""Apache Kafka in KRaft mode, on loopback, with its data on disk.

Tests manage it through a plain listener, whose clients may do anything. Whoever logs in on one
of the others has only the rights that a test grants.
"""

import base64
import signal
import subprocess
import tempfile
import uuid
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from tests.support import needs
from tests.support.packages import maven_jars
from tests.support.processes import free_ports, wait_for
from tests.support.relay import relaying, undisturbed
from tests.support.tls import server_tls

VERSION = "4.4.0"
#: For the mechanism PLAIN, whose users are fixed when a broker starts.
PLAIN_USER, PASSWORD = "plain", "0123-hunter2"

_CONTROLLER = 100
_LISTENERS = {
    "OPEN": "PLAINTEXT",
    "RELAYED": "PLAINTEXT",
    "SSL": "SSL",
    "SASL_SSL": "SASL_SSL",
    "SASL_PLAINTEXT": "SASL_PLAINTEXT",
}
_LOGINS = {
    "SCRAM-SHA-512": "scram.ScramLoginModule required",
    "PLAIN": f'plain.PlainLoginModule required user_{PLAIN_USER}="{PASSWORD}"',
    "OAUTHBEARER": 'oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="k"',
}
# Minutes become seconds, so that tests need not wait for them.
_BRISK = {
    "broker.heartbeat.interval.ms": 1000,
    "broker.session.timeout.ms": 6000,
    "replica.lag.time.max.ms": 6000,
    "log.initial.task.delay.ms": 1000,
    "log.retention.check.interval.ms": 1000,
    "log.retention.ms": -1,  # Tests date records a week back, which is Kafka's default limit.
    "log.cleaner.backoff.ms": 500,
    "log.cleaner.dedupe.buffer.size": 4 << 20,
    "log.index.size.max.bytes": 1 << 20,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 1000,
    "offsets.topic.num.partitions": 3,
    "transaction.state.log.num.partitions": 3,
    "auto.leader.rebalance.enable": "false",
    "num.network.threads": 1,
    "num.io.threads": 3,
}
_QUICK_START = [
    *("-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Xmx512m", "-XX:-UsePerfData"),
    *("-XX:+UnlockDiagnosticVMOptions", "-XX:-BytecodeVerificationRemote"),
]


def kafka_jars(version=VERSION, *others):
    ours = [f"org.apache.kafka:{name}:{version}" for name in ("kafka_2.13", "kafka-tools")]
    return maven_jars("kafka", *ours, "org.slf4j:slf4j-simple:1.7.36", *others)


class Cluster:
    """Brokers 1 to n. Beside several, the controller is apart, so that any of them may die."""

    def __init__(self, folder, nodes, stack, classpath, settings):
        self.folder, self.brokers, self._settings = folder, list(range(1, nodes + 1)), settings
        self.certificate, _ = server_tls(folder)
        (folder / "both.pem").write_text(
            (folder / "key.pem").read_text() + self.certificate.read_text()
        )
        self._java = [needs.program("java"), *_QUICK_START, "-cp", classpath]
        self._controller = _CONTROLLER if nodes > 1 else 1
        ports = iter(free_ports(1 + nodes * len(_LISTENERS)))
        self._controller_port = next(ports)
        self._ports = {node: {name: next(ports) for name in _LISTENERS} for node in self.brokers}
        self._relays = {
            node: stack.enter_context(relaying(self._ports[node]["RELAYED"]))
            for node in self.brokers
        }
        self._processes = {}
        stack.callback(lambda: [self.kill(node) for node in list(self._processes)])
        self._format_and_start()

    def address(self, listener="OPEN"):
        return ",".join(f"127.0.0.1:{self._advertised(n, listener)}" for n in self.brokers)

    def running_addresses(self):
        running = [node for node in self.brokers if node in self._processes]
        return [f"127.0.0.1:{self._ports[node]['OPEN']}" for node in running]

    @contextmanager
    def disturbing(self, fate, nodes=None):
        """`fate` decides on each reply to clients of the listener RELAYED; see `Relay`."""
        relays = [self._relays[node] for node in nodes or self.brokers]
        for relay in relays:
            relay.fate = fate
        try:
            yield
        finally:
            for relay in relays:
                relay.fate = undisturbed

    def data_of(self, node):
        return self.folder / f"data-{node}"

    def start(self, *nodes):
        for node in nodes:
            with (self.folder / f"{node}.log").open("a") as log:
                command = [*self._java, "kafka.Kafka", self.folder / f"{node}.properties"]
                self._processes[node] = subprocess.Popen(command, stdout=log, stderr=log)

    def stop(self, node):
        """In good order: it hands its partitions over first."""
        self._end(node, signal.SIGTERM)

    def kill(self, node):
        self._end(node, signal.SIGKILL)

    def freeze(self, node):
        self._processes[node].send_signal(signal.SIGSTOP)

    def thaw(self, node):
        self._processes[node].send_signal(signal.SIGCONT)

    def elect_preferred_leaders(self):
        tool = "org.apache.kafka.tools.LeaderElectionCommand", "--bootstrap-server", self.address()
        options = "--election-type", "preferred", "--all-topic-partitions"
        subprocess.run([*self._java, *tool, *options], check=True, capture_output=True)

    def restore(self):
        for node in self._processes:
            self.thaw(node)
        if stopped := [node for node in self.brokers if node not in self._processes]:
            self.start(*stopped)
            self.wait_until_whole()

    def wait_until_whole(self):
        """Every broker serves, and every partition has all its replicas in step."""

        def is_whole(node):
            for number, process in self._processes.items():
                assert process.poll() is None, (self.folder / f"{number}.log").read_text()[-5000:]
            with suppress(KafkaException):
                found = admins[node].list_topics(timeout=2)
                partitions = [p for t in found.topics.values() for p in t.partitions.values()]
                return sorted(found.brokers) == self.brokers and all(
                    len(p.isrs) == len(p.replicas) and p.leader > 0 for p in partitions
                )
            return False

        admins = {
            node: AdminClient(quiet(f"127.0.0.1:{self._ports[node]['OPEN']}"))
            for node in self.brokers
        }
        wait_for(lambda: all(map(is_whole, self.brokers)), 300, "Kafka")

    def _end(self, node, how):
        process = self._processes.pop(node)
        process.send_signal(how)
        process.wait(300)

    def _format_and_start(self):
        cluster_id = base64.urlsafe_b64encode(b"\0" + uuid.uuid4().bytes[1:]).decode()[:22]
        nodes = sorted({self._controller, *self.brokers}, reverse=True)
        for node in nodes:
            lines = (f"{name}={value}\n" for name, value in self._properties(node).items())
            (self.folder / f"{node}.properties").write_text("".join(lines))
        formatting = ["kafka.tools.StorageTool", "format", "--cluster-id", cluster_id, "--config"]
        properties = self.folder / f"{self._controller}.properties"
        subprocess.run([*self._java, *formatting, properties], check=True, capture_output=True)
        for node in nodes[1:]:  # All that the tool would write, without starting Java again.
            self.data_of(node).mkdir()
            meta = f"version=1\ncluster.id={cluster_id}\nnode.id={node}\n"
            (self.data_of(node) / "meta.properties").write_text(meta)
        self.start(*nodes)
        self.wait_until_whole()

    def _advertised(self, node, listener):
        return self._relays[node].port if listener == "RELAYED" else self._ports[node][listener]

    def _properties(self, node):
        roles = {"broker": node in self.brokers, "controller": node == self._controller}
        ports = self._ports.get(node, {})
        bound = ports | ({"CONTROLLER": self._controller_port} if roles["controller"] else {})
        protocols = _LISTENERS | {"CONTROLLER": "PLAINTEXT"}
        copies = len(self.brokers)
        common = {
            "node.id": node,
            "process.roles": ",".join(role for role, has in roles.items() if has),
            "log.dirs": self.data_of(node),
            "controller.quorum.voters": f"{self._controller}@127.0.0.1:{self._controller_port}",
            "controller.listener.names": "CONTROLLER",
            "listeners": ",".join(f"{name}://127.0.0.1:{port}" for name, port in bound.items()),
            "listener.security.protocol.map": ",".join(map(":".join, protocols.items())),
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
            "default.replication.factor": copies,
            "offsets.topic.replication.factor": copies,
            "transaction.state.log.replication.factor": copies,
            "transaction.state.log.min.isr": min(2, copies),
            **_BRISK,
        }
        if not ports:
            return common
        advertised = (f"{name}://127.0.0.1:{self._advertised(node, name)}" for name in ports)
        logins = {
            f"listener.name.{listener}.{mechanism.lower()}.sasl.jaas.config": (
                f"org.apache.kafka.common.security.{module};"
            )
            for listener in ("sasl_ssl", "sasl_plaintext")
            for mechanism, module in _LOGINS.items()
        }
        return common | {
            "advertised.listeners": ",".join(advertised),
            "inter.broker.listener.name": "OPEN",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self.folder / "both.pem",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.certificate,
            "listener.name.ssl.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": ",".join(_LOGINS),
            **logins,
            **self._settings,
        }


def quiet(address):
    """Settings of a test's own client, which should find a restarted broker soon."""
    return {"bootstrap.servers": address, "log_level": 0, "reconnect.backoff.max.ms": 500}


@contextmanager
def running_kafka(nodes=3, classpath=None, settings=None):
    classpath = classpath or kafka_jars() / "*"
    with tempfile.TemporaryDirectory(prefix="roadlake-kafka-") as folder, ExitStack() as stack:
        yield Cluster(Path(folder), nodes, stack, classpath, settings or {})
