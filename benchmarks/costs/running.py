"""What `roadlake up` costs with a quiet topic, a small fleet, and a fleet on many tiles.

The figures are of `up` and all that it starts, and not of Kafka, PostGIS or the S3 server.
"""

import re
import sqlite3
import time
from collections import Counter
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import partial

import httpx
import numpy as np
import osmium
import psutil
import psycopg
import pyarrow as pa
import pytest

from roadlake.codecs.gps_messages import to_records
from roadlake.project import Project
from roadlake.simulation.fleet import Fleet
from roadlake.streams.kafka import Kafka
from roadlake.streams.writer import Writer
from tests.support.kafka import running_apache
from tests.support.postgres import running_postgres
from tests.support.processes import free_port
from tests.support.programs import started
from tests.support.projects import write_settings
from tests.support.s3 import new_bucket, running_s3, seaweedfs_command

_TILE_DEGREES = 360 / 2**8
_TILES_IN_A_ROW = 15
_STREETS, _BLOCK_DEGREES = 12, 0.002
# Enough for a window to be due at once, so that all first work is over before the clock starts.
_HISTORY = timedelta(minutes=14)
_SETTLING_S = 45


def quiet(release, folder, options):
    with running(release, folder, vehicles=50) as (up, _):
        yield from _costs(up, folder, options.minutes)


def vehicles(release, folder, options):
    with running(release, folder, vehicles=50, keeps_driving=True) as (up, drive):
        yield from _costs(up, folder, options.minutes, drive)


def tiles(release, folder, options):
    metrics = free_port()

    def command(*place):
        return [*seaweedfs_command(*place), f"-metricsPort={metrics}"]

    with running_s3(folder / "s3", command) as endpoint, pytest.MonkeyPatch.context() as patch:
        bucket = new_bucket(endpoint, patch)
        storage = {"storage": f"{bucket.url}/lake", "s3": {"endpoint_url": endpoint}}
        with running(release, folder, 1500, 150, keeps_driving=True, **storage) as (up, drive):
            files, before = _files(bucket), _requests(metrics)
            yield from _costs(up, folder, options.minutes, drive)
            made = _requests(metrics) - before
        hours = options.minutes / 60
        yield "S3 requests an hour", made.total() / hours
        for kind in ("GET", "PUT", "LIST", "DELETE"):
            yield f"S3 {kind}s an hour", made.pop(kind, 0) / hours
        yield "other S3 requests an hour", made.total() / hours
        yield "files made an hour", len(_files(bucket) - files) / hours


@contextmanager
def running(release, folder, vehicles, tiles=1, keeps_driving=False, **settings):
    """Yields `up` once it has caught up, and a function that sends the fleet's newest fixes."""
    with ExitStack() as stack:
        broker = stack.enter_context(running_apache(nodes=1))
        url = stack.enter_context(running_postgres()).new_database(postgis=True)
        database = stack.enter_context(psycopg.connect(url, autocommit=True))
        settings |= {"layers": {"gps": {"topic": broker.new_topic("gps")}}}
        settings |= {"kafka": broker.settings, "postgis": url, "http": {"port": free_port()}}
        project = write_settings(folder / "project", **settings)
        _write_grids(folder / "map.osm.pbf", tiles)
        release.roadlake(project, "map", "add", folder / "map.osm.pbf")
        # A fleet that has stopped did so long enough ago for its last window to be due.
        now = datetime.now(UTC) - (timedelta() if keeps_driving else _HISTORY)
        fleet = Fleet(_one_grid(folder), now - _HISTORY, vehicles)
        writer = Writer(Kafka(broker.settings), "gps")

        def drive():
            fixes = fleet.advance(datetime.now(UTC) if keeps_driving else now).fixes
            writer.send(to_records(_spread(fixes, tiles)))

        def has_speeds():
            drive()
            time.sleep(1)
            with suppress(psycopg.errors.UndefinedTable):
                return database.execute("SELECT 1 FROM roadlake.road_speeds LIMIT 1").fetchone()

        drive()
        command = release.command("up", "--port", free_port())
        up = stack.enter_context(started(command, project, folder / "up.log", release.env))
        up.wait_for(has_speeds, "the first speeds", 900)
        for _ in _seconds(_SETTLING_S):
            drive()
        yield up, drive


def _costs(up, folder, minutes, drive=lambda: None):
    size = partial(_bytes_in, folder / "project/.roadlake/dagster")
    (cpu_s, written), grown, memory, ages = _used(up), size(), [], []
    for second in _seconds(60 * minutes):
        drive()
        if second % 3 == 0:
            memory.append(sum(_of_each(up, lambda process: process.memory_full_info().pss)))
            ages += _tables_age(folder / "project")
    assert up.process.poll() is None, up.output
    cpu_s, written = _used(up) - (cpu_s, written)
    yield "CPU-s a minute", cpu_s / minutes
    yield "MB of memory, median", np.median(memory) / 1e6
    yield "MB of memory, most", max(memory) / 1e6
    yield "MB written a minute", written / 1e6 / minutes
    yield "MB that Dagster's folder grows an hour", (size() - grown) / 1e6 * 60 / minutes
    if ages:
        yield "minutes since the tables were last published, most", max(ages)


def _tables_age(project):
    """From when publishing began, since what came later may be missing. Empty with no tables."""
    with closing(sqlite3.connect(project / ".roadlake/catalog.sqlite", timeout=60)) as catalog:
        began = catalog.execute(
            "SELECT value FROM roadlake_facts WHERE name = 'tables_published_at'"
        )
        return [(time.time() - int(ms) / 1000) / 60 for (ms,) in began]


def _seconds(count):
    start = time.monotonic()
    while (passed := time.monotonic() - start) < count:
        yield int(passed)
        time.sleep(1 - (time.monotonic() - start) % 1)


def _used(up):
    """CPU seconds and bytes written. Linux adds those of an ended process to its parent's."""
    both = _of_each(up, lambda each: (sum(each.cpu_times()[:4]), each.io_counters().write_bytes))
    return np.sum(both, axis=0)


def _of_each(up, read):
    found = []
    for process in up.family():
        with suppress(psutil.Error):
            found.append(read(process))
    return found


def _bytes_in(folder):
    """As `du` would count if SQLite had just emptied its logs, which it uses again and again."""
    total = 0
    for path in folder.rglob("*"):
        if path.with_name(f"{path.name}-wal").exists():
            with closing(sqlite3.connect(path, timeout=60)) as file:
                size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
                total += file.execute(size).fetchone()[0]
        elif not path.name.endswith(("-wal", "-shm")):
            with suppress(FileNotFoundError):
                total += path.stat().st_blocks * 512
    return total


def _requests(port):
    """By kind, as the server has counted them."""
    found = Counter()
    text = httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False).text
    for kind, count in re.findall(r'(?m)^SeaweedFS_s3_request_total\{.*type="(\w+)"\} (.+)', text):
        found[kind] += float(count)
    return found


def _files(bucket):
    pages = bucket.client.get_paginator("list_objects_v2").paginate(Bucket=bucket.name)
    return {file["Key"] for page in pages for file in page.get("Contents", [])}


def _shift(tile):
    """In degrees east and north. This near the equator, tiles and grids keep their shape."""
    row, column = np.divmod(tile, _TILES_IN_A_ROW)
    return column * _TILE_DEGREES, (row + 5) % 10 * _TILE_DEGREES - 5 * _TILE_DEGREES


def _write_grids(path, tiles):
    """The same small town in the middle of each tile."""
    nodes = np.arange(1, tiles * _STREETS**2 + 1).reshape(tiles, _STREETS, _STREETS)
    with osmium.SimpleWriter(path) as writer:
        for (tile, row, column), node in np.ndenumerate(nodes):
            # Streets bend a little, so that no two routes are equally long.
            blocks = column + np.sin(row + column / 2) / 8, row + np.sin(column + row / 3) / 8
            place = np.add(_shift(tile), _TILE_DEGREES / 2) + np.multiply(blocks, _BLOCK_DEGREES)
            writer.add_node(osmium.osm.mutable.Node(id=int(node), location=tuple(place.tolist())))
        streets = (street for grid in nodes for street in (*grid, *grid.T))
        for number, street in enumerate(streets, 1):
            tags = {"highway": "residential", "name": f"Street {number}"}
            writer.add_way(osmium.osm.mutable.Way(id=number, nodes=street.tolist(), tags=tags))


def _one_grid(folder):
    _write_grids(folder / "grid.osm.pbf", 1)
    with Project(write_settings(folder / "simulation")) as project:
        return project.maps.graph(project.maps.add(folder / "grid.osm.pbf").id)


def _spread(fixes, tiles):
    """The fleet drives on the first grid, and each vehicle is moved to that of its own tile."""
    numbers = [int(name.removeprefix("van-")) for name in fixes["vehicle_id"].to_pylist()]
    for name, shift in zip(("lon", "lat"), _shift(np.array(numbers, int) % tiles), strict=True):
        moved = pa.array((fixes[name].to_numpy() + shift).round(6))
        fixes = fixes.set_column(fixes.schema.get_field_index(name), fixes.field(name), moved)
    return fixes
