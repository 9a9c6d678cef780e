"""Late data, erasure, reading and large inputs, for a fleet on Porto's roads."""

import json
import sqlite3
import sys
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cache
from pathlib import Path

import numpy as np
import psycopg
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.costs.releases import Release
from benchmarks.maps_generated import write_grid
from roadlake.base.clock import HOUR_MS, to_ms
from roadlake.codecs.gps_messages import to_messages, to_records
from roadlake.maps.osm import read_osm
from roadlake.simulation.fleet import Fleet
from roadlake.streams.kafka import Kafka
from roadlake.streams.writer import Writer
from tests.support import needs
from tests.support.kafka import running_apache
from tests.support.postgres import running_postgres
from tests.support.projects import LAST_WEEK, write_settings

_STEPS = Path(__file__).with_name("steps.py")
_START = LAST_WEEK - timedelta(days=1)
_LARGE_WINDOW = 10_000_000
_LARGE_GRID = 2500  # About 2.7 million segments.
_TRIPS = "spells", "trips", "stops"
_STORED = """
SELECT CASE WHEN state <> 'live' THEN 'replaced files'
    WHEN kind IN ('records', 'pieces', 'fixes', 'speeds') THEN kind
    ELSE 'other files' END, sum(size)
FROM roadlake_files GROUP BY 1
"""
_ROWS_WRITTEN = """
SELECT relname = 'traffic_rows', sum(n_tup_ins + n_tup_upd)::bigint FROM pg_stat_user_tables
WHERE schemaname = 'roadlake' GROUP BY 1
"""


@dataclass(frozen=True)
class Site:
    """A release's project, with Kafka and PostGIS."""

    release: Release
    folder: Path
    writer: Writer
    postgis: str
    _sizes: dict = field(default_factory=dict)

    def roadlake(self, *arguments):
        return self.release.roadlake(self.folder, *arguments)

    def step(self, *arguments):
        """Its figures, with `cpu_s`."""
        command = [sys.executable, "-P", _STEPS, *map(str, arguments)]
        cpu_s, _ = self.release.measure(self.folder, command)
        return json.loads((self.folder / "figures.json").read_text()) | {"cpu_s": cpu_s}

    def import_fixes(self, fixes):
        pq.write_table(fixes.select(range(4)), self.folder / "fixes.parquet")
        self.roadlake("import", "gps", "fixes.parquet")

    def ask(self, query):
        with psycopg.connect(self.postgis) as connection:
            return connection.execute(query).fetchall()

    def written(self):
        """Megabytes of files and of those for trips; rows of results and of the traffic graph."""
        time.sleep(1)  # The server counts a connection's rows as that ends.
        rows = dict(self.ask(_ROWS_WRITTEN))
        self._sizes.update({p: p.stat().st_size for p in (self.folder / "lake").rglob("*.*")})
        of_trips = (size for path, size in self._sizes.items() if path.parent.parent.name in _TRIPS)
        megabytes = sum(self._sizes.values()) / 1e6, sum(of_trips) / 1e6
        return np.array([*megabytes, rows.get(False, 0), rows.get(True, 0)])


@contextmanager
def opened(release, folder, base_map=None):
    with running_apache(nodes=1) as broker, running_postgres() as postgres:
        url, topic = postgres.new_database(postgis=True), broker.new_topic("gps")
        write_settings(folder, layers={"gps": {"topic": topic}}, kafka=broker.settings, postgis=url)
        site = Site(release, folder, Writer(Kafka(broker.settings), topic), url)
        site.roadlake("map", "add", base_map or porto())
        yield site


def porto():
    return needs.shared("data/osm/porto-2022.osm.pbf")


@cache
def driven(vehicles, minutes, base_map=None):
    fleet = Fleet(read_osm(base_map or porto()), _START, vehicles)
    steps = [fleet.advance(_START + timedelta(minutes=m)).fixes for m in range(5, minutes + 1, 5)]
    return pa.concat_tables(steps)


def moved(fixes, days):
    times = pc.add(fixes["timestamp"], timedelta(days=days)).cast(fixes["timestamp"].type)
    return fixes.set_column(3, "timestamp", times)


def week(release, folder, options):
    """Two hours on each of seven days. One vehicle's come late, and another is then erased."""
    day = driven(options.vehicles, 120)
    late, erased, read = pc.unique(day["vehicle_id"]).to_pylist()[:3]
    is_late = pc.equal(day["vehicle_id"], late)
    with opened(release, folder) as site:
        for days in range(7):
            site.import_fixes(moved(day.filter(pc.invert(is_late)), days))
        site.roadlake("run", "--upkeep")
        site.roadlake("run", "--upkeep")  # The first came before the results.
        fixes = 7 * len(day)
        with closing(sqlite3.connect(folder / ".roadlake/catalog.sqlite")) as catalog:
            for kind, size in catalog.execute(_STORED):
                yield f"bytes a fix in {kind}", size / fixes
        [(size,)] = site.ask("SELECT pg_database_size(current_database())")
        yield "bytes a fix in PostGIS", size / fixes

        figures = site.step("read_vehicle", read, _START.date())
        for name in ("time", "timestamp"):
            yield f"one vehicle's day by `{name}`, CPU-s", figures[name][0]
            yield f"one vehicle's day by `{name}`, rows", figures[name][1]

        new = sum(site.writer.send(to_records(moved(day.filter(is_late), d))) for d in range(7))
        before, figures = site.written(), site.step("command", "run")
        yield "a late week, fixes matched for each of its own", figures["matched"] / new
        yield from _costs("a late week", figures, site.written() - before)

        before = site.written()
        figures = site.step("command", "erase", "--vehicle", erased, "--yes")
        yield "erasing, fixes matched", figures["matched"]
        yield from _costs("erasing", figures, site.written() - before)

        cpu_s, rows = site.step("read_road", 60)["road"]
        yield "one road's 60 days, CPU-s", cpu_s
        yield "one road's 60 days, rows", rows


def trickle(release, folder, options):
    """An hour in which one message in a hundred is one to three hours late, after three such."""
    fixes, rng = driven(options.vehicles, 240), np.random.default_rng(0)
    sent_ms = fixes["timestamp"].cast(pa.int64()).to_numpy()
    sent_ms = sent_ms + (rng.random(len(fixes)) < 0.01) * rng.integers(
        HOUR_MS, 3 * HOUR_MS, len(fixes)
    )
    start_ms = to_ms(_START) + 3 * HOUR_MS
    messages = pa.table(
        {"key": fixes[0].cast(pa.binary()), "value": to_messages(fixes), "sent_ms": sent_ms}
    )
    pq.write_table(messages.sort_by("sent_ms"), folder / "messages.parquet")
    with opened(release, folder) as site:
        figures = site.step("trickle", "messages.parquet", start_ms)
    new = np.count_nonzero((sent_ms >= start_ms) & (sent_ms < start_ms + HOUR_MS))
    yield "fixes matched for each new one", figures["matched"] / new
    yield "MB written", sum(figures["bytes"].values()) / 1e6
    yield "CPU-s, with the three hours before", figures["cpu_s"]
    yield from ((f"CPU-s in {part}", spent) for part, spent in _shares(figures))
    for kind in ("archive", "pieces", "fixes", "speeds", "tables"):
        yield f"MB of {kind}", figures["bytes"].get(kind, 0) / 1e6


def large_window(release, folder, _):
    """Ten million fixes in five minutes."""
    fixes = driven(2000, 5)
    copies = (
        fixes.set_column(0, "vehicle_id", pc.binary_join_element_wise(fixes[0], str(number), "-"))
        for number in range(-(-_LARGE_WINDOW // len(fixes)))
    )
    with opened(release, folder) as site:
        site.import_fixes(pa.concat_tables(copies).sort_by("timestamp"))
        cpu_s, megabytes = site.roadlake("run")
    yield "peak MB", megabytes
    yield "CPU-s", cpu_s


def large_map(release, folder, _):
    """A window of 50 vehicles on 2.7 million segments."""
    if not (grid := needs.REPOSITORY / f"benchmarks/.work/grid-{_LARGE_GRID}.osm.pbf").exists():
        write_grid(grid, _LARGE_GRID)
    with opened(release, folder, grid) as site:
        site.import_fixes(driven(50, 5, grid))
        cpu_s, megabytes = site.roadlake("run")
        [(segments,)] = site.ask("SELECT count(*) FROM roadlake.segments")
    yield "peak MB", megabytes
    yield "CPU-s", cpu_s
    yield "segments in PostGIS", segments


def _shares(figures):
    """Only the calls themselves: not their Dagster runs, nor the columns that tables need."""
    return ((part, figures.get(part, 0)) for part in ("trips", "publishing"))


def _costs(event, figures, written):
    yield f"{event}, CPU-s", figures["cpu_s"]
    yield from ((f"{event}, CPU-s in {part}", spent) for part, spent in _shares(figures))
    names = "MB written", "MB of trips", "PostGIS rows", "rows of the traffic graph"
    yield from ((f"{event}, {name}", n) for name, n in zip(names, written, strict=True))
