"""Landing beside Kafka Connect's Iceberg sink and a plain archiver; planning in a large index.

Usage: python -m benchmarks.archive [MESSAGES]

All read the same topic of Apache Kafka, each in one process that has first archived a topic of a
quarter of its size. Only the second topic is timed, from connecting to the last commit, and the
broker's time is not counted. They do not store the same:

- plain: four fields and the message, as Avro, by hour and tile. It has no catalog.
- sink: the four fields alone, as Parquet, by hour, with a commit every 10 s. It runs as Kafka
  starts it, and tuned for little CPU and memory.
- roadlake: the fix, the message, its key, headers, offset and time of receipt, by hour and tile,
  with a commit for each batch.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks import archive_connect
from benchmarks.archive_workers import Measured
from roadlake.archive.reading import list_entries
from roadlake.archive.schema import index_entries
from roadlake.base.clock import HOUR_MS, to_ms
from roadlake.base.fixes import FIXES
from roadlake.base.tiles import Tiling
from roadlake.codecs.gps_messages import to_records
from roadlake.lake.catalog.database import insert_rows
from roadlake.lake.catalog.schema import files
from roadlake.project import Project
from roadlake.streams.kafka import Kafka
from roadlake.streams.writer import Writer
from tests.support.kafka import running_apache
from tests.support.projects import LAST_WEEK, write_settings

VEHICLES = 2000
STEPS_AT_ONCE = 100


def fixes(count):
    """Vehicles that wander over a dozen tiles, and report every 5 s with six decimals."""
    rng = np.random.default_rng(0)
    names = np.tile([f"vehicle-{number:04}" for number in range(VEHICLES)], STEPS_AT_ONCE)
    places = rng.uniform([8, 48], [12, 50], (1, VEHICLES, 2))
    phases = np.sort(rng.integers(5, size=VEHICLES))
    for first in range(0, count // VEHICLES, STEPS_AT_ONCE):
        places = places[-1] + rng.normal(0, 5e-4, (STEPS_AT_ONCE, VEHICLES, 2)).cumsum(axis=0)
        seconds = 5 * np.arange(first, first + STEPS_AT_ONCE)[:, None] + phases
        lon, lat = places.round(6).reshape(-1, 2).T
        columns = [names, lon, lat, to_ms(LAST_WEEK) + 1000 * seconds.ravel()]
        table = pa.table([*columns, *[pa.nulls(len(names))] * 3], FIXES.names).cast(FIXES)
        yield table[: count - first * VEHICLES]


def filled_topic(broker, count):
    writer = Writer(Kafka(broker.settings | {"linger.ms": 100}), topic := broker.new_topic())
    return topic, sum(writer.send(to_records(table)) for table in fixes(count))


def measure(kind, broker, warm_up, stream):
    print(f"Measuring {kind}", file=sys.stderr, flush=True)
    with tempfile.TemporaryDirectory() as folder:
        if kind in archive_connect.SETUPS:
            found = archive_connect.measure(kind, Path(folder), broker.address, warm_up, stream)
        else:
            worker = [sys.executable, "-m", "benchmarks.archive_workers", kind, folder]
            done = subprocess.check_output([*worker, broker.address, warm_up[0], stream[0]])
            found = Measured(*json.loads(done))
    assert found.rows == stream[1], f"{kind} stored {found.rows:,} of {stream[1]:,} messages"
    return found


def compare_archivers(count):
    with running_apache(nodes=1) as broker:
        topics = filled_topic(broker, count // 4), filled_topic(broker, count)
        kinds = "plain", *archive_connect.SETUPS, "parquet", "avro"
        found = {kind: measure(kind, broker, *topics) for kind in kinds}
    peers = [found[kind] for kind in kinds[:3]]
    print(f"{count:,} messages. Ratios are to: {', '.join(kinds[:3])}")
    print(f"{'':10} per CPU-s  {'ratios':16}  B/message  MB warm  MB peak  ratios")
    for kind, (rows, cpu_s, stored_bytes, early_mb, peak_mb) in found.items():
        speeds = " ".join(f"{peer.cpu_s / cpu_s:5.2f}" for peer in peers)
        sizes = " ".join(f"{peak_mb / peer.peak_mb:5.2f}" for peer in peers)
        print(
            f"{kind:10} {rows / cpu_s:9,.0f} {speeds} {stored_bytes / rows:10.1f} "
            f"{early_mb:8.0f} {peak_mb:8.0f} {sizes}",
            flush=True,
        )


def plan_queries(hours=5000, tiles=200):
    first = to_ms(LAST_WEEK) - hours * HOUR_MS
    with tempfile.TemporaryDirectory() as folder, Project(write_settings(Path(folder))) as project:
        layer = project.layer("gps")
        ids = Tiling("xyz", 8).ids(np.linspace(-170, 170, tiles), np.zeros(tiles))
        cells = [layer.index.entry((0, tile)) for tile in ids.tolist()]
        file = {"kind": "records", "owner": "gps", "state": "live", "state_since": 0}
        with project.lake.catalog.write() as tx:
            layer.store_definition(tx)
            for hour in range(hours):
                ours = {"layer": "gps", "number": 0, "window_start": first + hour * HOUR_MS}
                entries = [c | ours | {"file_id": f"{hour:04}-{c['tile']}"} for c in cells]
                insert_rows(tx, index_entries, entries)
                names = [entry["file_id"] for entry in entries]
                insert_rows(tx, files, [file | {"id": name, "path": name} for name in names])
        times_ms = []
        for number in range(0, tiles, 10):
            tile = layer.index.label(layer.index.tile, cells[number]["tile"])
            began = time.perf_counter()
            (_,) = list_entries(layer, f"tile=={tile};time=={first + number * HOUR_MS}")
            times_ms.append(1000 * (time.perf_counter() - began))
    print(
        f"One tile and hour among {hours * tiles:,} entries: {times_ms[0]:.1f} ms at first, "
        f"median {statistics.median(times_ms):.1f} ms"
    )


if __name__ == "__main__":
    compare_archivers(int(sys.argv[1]) if sys.argv[1:] else 2_000_000)
    plan_queries()
