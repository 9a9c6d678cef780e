"""The archivers that `benchmarks.archive` compares. Each runs in a process of its own."""

import json
import os
import sys
import time
from collections import defaultdict
from pathlib import Path

PLAIN_SCHEMA = {
    "type": "record",
    "name": "Fix",
    "fields": [
        {"name": "vehicle_id", "type": "string"},
        *({"name": name, "type": "double"} for name in ("lon", "lat", "timestamp")),
        {"name": "value", "type": "bytes"},
    ],
}


def plain(folder, address, topic):
    """Consume, parse, find the tile, group in a dict, write Avro. It has no catalog."""
    import fastavro
    import mercantile
    from confluent_kafka import Consumer, TopicPartition

    yield
    settings = {"bootstrap.servers": address, "group.id": "plain", "enable.partition.eof": True}
    consumer = Consumer(settings | {"fetch.queue.backoff.ms": 10})
    unfinished = set(consumer.list_topics(topic).topics[topic].partitions)
    consumer.assign([TopicPartition(topic, partition, 0) for partition in unfinished])
    schema, done = fastavro.parse_schema(PLAIN_SCHEMA), 0
    while unfinished:
        groups, limit = defaultdict(list), done + 200_000
        while unfinished and done < limit:
            for message in consumer.consume(10_000, 0.05):
                if message.error():
                    unfinished.discard(message.partition())
                    continue
                fix = json.loads(value := message.value())
                fix["value"] = value
                tile = mercantile.tile(fix["lon"], fix["lat"], 8)
                groups[fix["timestamp"] // 3600, tile].append(fix)
                done += 1
        for number, fixes in enumerate(groups.values()):
            with (folder / f"{done}-{number}.avro").open("wb") as out:
                fastavro.writer(out, schema, fixes, codec="deflate", codec_compression_level=1)
                out.flush()
                os.fsync(out.fileno())
    consumer.close()
    yield done


def roadlake(folder, address, topic, file_format):
    import pandas  # noqa: F401  Arrow loads it on first use; imports are counted apart.

    from roadlake.archive.landing import land
    from roadlake.project import Project

    layers = {"gps": {"topic": topic, "format": file_format}}
    settings = {"kafka": {"bootstrap.servers": address}, "layers": layers}
    (folder / "roadlake.yaml").write_text(json.dumps(settings))
    project = Project(folder)
    layer = project.layer("gps")
    yield
    yield land(layer, project.kafka).rows


if __name__ == "__main__":
    kind, folder, *stream = sys.argv[1:]
    run = plain(Path(folder), *stream) if kind == "plain" else roadlake(Path(folder), *stream, kind)
    next(run)
    start_s = time.process_time()
    messages = next(run)
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    peak_mb = int(status["VmHWM"].split()[0]) / 1024
    print(json.dumps([messages, start_s, time.process_time() - start_s, peak_mb]))
