"""A reply from Kafka is unpacked whole, so its size is chosen with care."""

import subprocess
import sys

from roadlake.streams import reader
from tests.support.archive import archive, assert_holds, numbered
from tests.support.projects import gps_message

LAND = """
import re, roadlake
from roadlake.archive.landing import land

with roadlake.open() as project:
    landed = land(project.layer("gps"), project.kafka)
print(landed.rows, re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def test_messages_that_unpack_to_gigabytes_are_landed_in_little_memory(streaming, apache):
    message, topic = gps_message(padding="x" * 900_000), apache.new_topic()
    for _ in range(15):
        apache.produce(topic, [message] * 100)
    folder = streaming(apache, topic).folder

    printed = subprocess.check_output([sys.executable, "-c", LAND], cwd=folder)

    rows, peak_kb = map(int, printed.split())
    assert rows == 1500
    assert peak_kb < 950_000  # One batch of any large messages takes over half of that.


def test_a_long_read_changes_the_size_of_its_fetches_and_misses_nothing(
    streaming, apache, monkeypatch
):
    monkeypatch.setattr(reader, "_LONG_READ_S", 0)
    topic = apache.new_topic()
    large = [gps_message(str(n), padding="x" * 200_000) for n in range(1000, 1100)]
    for messages in (numbered(range(1000)), large, numbered(range(1100, 2000))):
        apache.produce(topic, messages, partition=0)
    project, sizes = streaming(apache, topic), []
    client = project.kafka.client

    def noting(kind, defaults, fixed):
        sizes.append(defaults.get("fetch.max.bytes"))
        return client(kind, defaults, fixed)

    monkeypatch.setattr(project.kafka, "client", noting)
    archive(project, batch_rows=50)

    assert list(filter(None, sizes)) == [16 << 10, 1 << 20, 16 << 10]
    assert_holds(project, range(2000))
