"""Send the same numbers to a topic of fixes, one of features and one for the embedded engine."""

import json
import threading
from itertools import count, islice

from tests.support.archive import numbered
from tests.support.features import message
from tests.support.kafka import PARTITIONS, UNCLEAN

#: Lower numbers take turns over the first partitions, without a gap.
FIRST_SPECIAL = 10**7
ON = UNCLEAN["on"]
#: Nothing is compacted, and no election is unclean, until a mishap changes these.
CONFIG = {
    "cleanup.policy": "compact,delete",
    "segment.ms": str(10**9),
    "min.cleanable.dirty.ratio": "0",
    "unclean.leader.election.enable": "false",
}
_MESSAGES = {
    "fixes": lambda number: numbered([number])[0],
    "features": lambda number: message(id=number),
    "counts": lambda number: json.dumps({"id": number}).encode(),
}
# It must soon give up on a frozen broker. With several requests under way it may then send
# records twice, idempotent as it is, and readers would be blamed.
_BRISK = {"request.timeout.ms": 3000, "socket.timeout.ms": 3000, "max.in.flight": 1}


class Feed:
    def __init__(self, apache):
        self.apache, self.partitions = apache, PARTITIONS
        self.topics = {kind: apache.new_topic(on=ON, **CONFIG) for kind in _MESSAGES}
        #: Every reader must end up with each of these.
        self.owed = set()
        #: Kafka removes these, perhaps before a reader has them. By mishap, a set for each time.
        self.doomed = {"retention": [], "compaction": [], "unclean election": []}
        #: Held while the topics must stand still.
        self.paused = threading.RLock()
        self._steady, self._special, self._errors = count(), count(FIRST_SPECIAL), []
        self.connect()

    def connect(self):
        self._producer = self.apache.producer(**_BRISK)

    def trickle(self):
        if self.paused.acquire(blocking=False):
            for number in islice(self._steady, PARTITIONS):
                self.owed.add(number)
                self._send(self._producer, number, number % PARTITIONS)
            self.paused.release()

    def special(self, amount, partition, key=None, producer=None):
        """Sends new numbers, and returns them once Kafka has them."""
        numbers = set(islice(self._special, amount))
        for number in sorted(numbers):
            self._send(producer or self._producer, number, partition, key)
        self.flush(producer)
        return numbers

    def flush(self, producer=None):
        with self.paused:
            assert ((producer or self._producer).flush(300), self._errors) == (0, [])

    def _send(self, producer, number, partition, key=None):
        for kind, topic in self.topics.items():
            value = _MESSAGES[kind](number)
            producer.produce(topic, value, key or str(number), partition, self._note)

    def _note(self, error, _):
        self._errors.extend([error] if error else [])
