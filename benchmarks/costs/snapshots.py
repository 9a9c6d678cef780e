"""A day of catalog snapshots, with a long history of 150 tiles behind it.

The first release makes the catalog, and gets the rows of one compacted file for each tile and
hour. The files themselves do not exist, since a snapshot reads none.
"""

import json
import sqlite3
import sys
import uuid
from contextlib import closing
from datetime import UTC, datetime
from random import Random

from benchmarks.costs.releases import FIRST, releases

TILES, PARTITIONS, FIXES_AN_HOUR = 150, 4, 7200
HOUR_MS, DAY_MS = 3_600_000, 86_400_000

_DAY = """
import json, pathlib, sys, time
from roadlake.project import Project

ahead_ms = 0
project = Project(".", lambda: time.time_ns() // 1_000_000 + ahead_ms)
if sys.argv[1] == "first":
    from roadlake.catalog.snapshots import take_snapshot

    hours, step = 1, lambda: take_snapshot(project.lake)  # Each hour costs the same.
else:
    from roadlake.lake.catalog.migrations import all_tables
    from roadlake.operations.upkeep import copy_catalog

    def step():
        all_tables.cache_clear()  # As in a process of its own.
        copy_catalog(project, paced=True)

    hours = 24
project.lake
began = time.process_time()
for hour in range(hours):
    ahead_ms = hour * 3_600_000
    step()
cpu_s = time.process_time() - began
size = sum(path.stat().st_size for path in pathlib.Path("lake/catalog/snapshots").rglob("*.zst"))
pathlib.Path("figures.json").write_text(json.dumps([size * 24 / hours, cpu_s * 24 / hours]))
"""


def snapshots(release, folder, options):
    (folder / "roadlake.yaml").write_text("layers: {gps: {}}\n")
    (folder / "fix.csv").write_text("vehicle_id,lon,lat,timestamp\nvan,2,50,1700000000\n")
    releases()[FIRST].roadlake(folder, "import", "gps", "fix.csv")
    add_history(folder / ".roadlake/catalog.sqlite", options.days)
    which = "first" if release.name == FIRST else "later"
    release.measure(folder, [sys.executable, "-c", _DAY, which])
    size, cpu_s = json.loads((folder / "figures.json").read_text())
    yield f"MB a day, after {options.days} days", size / 1e6
    yield f"CPU-s a day, after {options.days} days", cpu_s


def add_history(catalog, days, **of_files):
    random, today = Random(0), int(datetime.now(UTC).timestamp()) * 1000 // DAY_MS * DAY_MS
    with closing(sqlite3.connect(catalog)) as database, database:
        database.executescript("PRAGMA synchronous=OFF; PRAGMA cache_size=-500000")
        for age in range(days):
            by_table = {}
            for tile in range(TILES):
                for table, row in _cell(random, today - (days - age) * DAY_MS, age, tile):
                    by_table.setdefault(table, []).append(
                        row | of_files if table == "files" else row
                    )
            for table, rows in by_table.items():
                names = ", ".join(f'"{name}"' for name in rows[0])
                values = ", ".join(f":{name}" for name in rows[0])
                database.executemany(
                    f"REPLACE INTO roadlake_{table} ({names}) VALUES ({values})", rows
                )


def _cell(random, day, age, tile):
    """The rows of a day and tile, each with its table."""
    date, label = (
        f"{datetime.fromtimestamp(day / 1000, UTC):%F}",
        f"8-{120 + tile % 15}-{80 + tile // 15}",
    )
    counters = dict.fromkeys(["version", "changes", "reported", "described", "compacted"], 2880)
    yield "cells", {"layer": "gps", "day": day, "tile": label} | counters
    version = {"id": random.getrandbits(63), "dataset": "archive/gps", "value": date, "tile": label}
    version |= {"version": 144, "format_version": 0, "file_type": "PARQUET", "content": "2880"}
    yield "herd_versions", version | {"file_count": 24, "valid_from": day + DAY_MS}
    listed = {"partition": random.getrandbits(63), "replaced": False}
    for hour in range(24):
        id, start = str(uuid.UUID(int=random.getrandbits(128))), day + hour * HOUR_MS
        fixes, offset = FIXES_AN_HOUR + random.randrange(99), (age * 24 + hour) * 270_000
        firsts = (offset + random.randrange(2000) for _ in range(PARTITIONS))
        spans = [["kafka:gps", n, at, at + 268_000, fixes // 4] for n, at in enumerate(firsts)]
        file = {"id": id, "path": f"archive/gps/{date}/{label}/{id}.parquet", "kind": "records"}
        file |= {"owner": "gps", "state": "live", "state_since": start + HOUR_MS + tile * 200}
        file |= {"rows": fixes, "size": 26 * fixes, "memory_bytes": 250 * fixes}
        file |= {"checksum": random.randbytes(32).hex(), "crc": random.randbytes(4).hex()}
        file |= {"definition": "0" * 16, "schema_hash": "0" * 32, "spans": json.dumps(spans)}
        yield (
            "files",
            file | {"key_set": random.randbytes(16).hex(), "archived_at": start + HOUR_MS},
        )
        ours = {"file_id": id, "layer": "gps"}
        yield (
            "index_entries",
            ours | {"number": 0, "window_start": start, "tile": tile, "cell_tile": label},
        )
        yield "coverage", ours | {"hour": start, "minutes": 2**60 - 1, "fixes": fixes}
        yield "herd_files", listed | {"file_id": id, "first_version": 6 * hour}
