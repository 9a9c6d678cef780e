"""Landing beside a plain archiver, memory against backlog, and planning a query in a large index.

Usage: python -m benchmarks.archive [MESSAGES]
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

from roadlake.archive.reading import list_entries
from roadlake.catalog.database import insert_rows
from roadlake.catalog.schema import files, index_entries
from roadlake.clock import HOUR_MS, to_ms
from roadlake.codecs.gps_messages import to_records
from roadlake.fixes import FIXES
from roadlake.project import Project
from roadlake.streams.kafka import Kafka
from roadlake.streams.writer import Writer
from roadlake.tiles import Tiling
from tests.support.kafka import running_tansu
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


def measure(kind, broker, topic, sent):
    """Messages per CPU-second, CPU-seconds to start, bytes a message, and peak megabytes."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "benchmarks.archive_workers", kind, folder]
        done = subprocess.check_output([*command, broker.address, topic])
        messages, start_s, work_s, peak_mb = json.loads(done)
        assert messages == sent
        stored = Path(folder, "" if kind == "plain" else "lake").rglob("*.*")
        return sent / work_s, start_s, sum(path.stat().st_size for path in stored) / sent, peak_mb


def compare_archivers(count):
    with running_tansu() as broker:
        stream = filled_topic(broker, count)
        found = {kind: measure(kind, broker, *stream) for kind in ("plain", "parquet", "avro")}
        tenth = measure("parquet", broker, *filled_topic(broker, count // 10))
    print(f"{stream[1]:,} messages  per CPU-s  ratio  start CPU-s  B/message  peak MB")
    for kind, (rate, start_s, size, peak_mb) in found.items():
        ratio = rate / found["plain"][0]
        print(f"{kind:18} {rate:10,.0f} {ratio:6.2f} {start_s:12.1f} {size:10.1f} {peak_mb:8.0f}")
    print(f"A tenth of the backlog, to Parquet: peak {tenth[3]:.0f} MB", flush=True)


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
    compare_archivers(int(sys.argv[1]) if sys.argv[1:] else 4_000_000)
    plan_queries()
