"""Write the small projects that hold later releases to what this one stores.

    python -m tests.releases.pin

Run it in a checkout of the release, and commit the folder that it names. There is one archive for
each kind of catalog:

    project/                 the project's folder, without Dagster's instance
    catalog.sql              a dump of its catalog, if that is in PostgreSQL
    postgis.sql              a dump of its PostGIS schema
    topics.json              what its Kafka topics held
    more.csv                 fixes that the project has not seen yet
    expected/pinned/         what the release read from the project
    expected/more/           ... after importing more.csv
    expected/rolled-back/    ... and after a rollback
"""

import base64
import json
import os
import shutil
import socket
import subprocess
import sys
import tarfile
import time
from contextlib import chdir
from datetime import UTC, datetime, timedelta
from importlib.metadata import version
from pathlib import Path
from unittest.mock import patch

import pyarrow as pa
import yaml
from confluent_kafka import Producer

import roadlake
from roadlake.codecs.gps_messages import to_records
from roadlake.streams.embedded import embedded_broker
from roadlake_cli.main import app
from tests.releases import readings
from tests.releases.readings import ERASED
from tests.support import needs
from tests.support.map_edits import copy_of
from tests.support.postgres import PROGRAM_FOLDERS, running_postgres
from tests.support.projects import write_csv
from tests.support.roads import START_S, drive, street_grid

#: The catalog stores the address of its storage, so that must say nothing about this machine.
PLACE = Path("/tmp/fleet")
#: All happens long ago, so that no grace period ends while the pin is in use.
DAY = datetime.fromtimestamp(START_S, UTC)

_DAY_S = 86_400
_ROUTES = [
    [(0, 0), (600, 0), (600, 400), (200, 400)],
    [(0, 600), (0, 200), (400, 200), (400, 600)],
    [(600, 600), (200, 600), (200, 0), (0, 0)],
]
_LAYERS = {
    "gps": {"topic": "gps", "earliest": "2020-01-01"},
    "trailers": {
        "topic": "trailers",
        "format": "avro",
        "index": ["time:timewindow:1h", "tile:heretile:8", "depot:string"],
        "keys": {"depot": "fleet:depot_of"},
        "earliest": "2020-01-01",
    },
    "doors": {
        "topic": "doors",
        "codec": "json",
        "fields": {"vehicle_id": "van", "timestamp": "at"},
        "index": ["time:timewindow:1h", "state:string"],
        "earliest": "2020-01-01",
    },
}
_KEY_FUNCTION = 'def depot_of(record):\n    return "north" if record["lat"] > 48.103 else "south"\n'


class Story:
    """Five days in the life of a project, told through its commands."""

    def __init__(self, broker, databases):
        self.folder, self.roads = PLACE / "project", street_grid(blocks=3)
        self.services = {"kafka": {"bootstrap.servers": broker}, **databases}
        self.producer, self.sent = Producer(self.services["kafka"]), []
        self.skipped_ns = 0

    def now_ns(self, real=time.time_ns):
        return real() + self.skipped_ns

    def on_day(self, day, hour=12):
        moment = DAY + timedelta(days=day, hours=hour)
        self.skipped_ns += int(moment.timestamp()) * 10**9 - self.now_ns()

    def write_settings(self, services, **of_gps):
        layers = _LAYERS | {"gps": _LAYERS["gps"] | of_gps}
        (self.folder / "roadlake.yaml").write_text(yaml.safe_dump({"layers": layers} | services))

    def command(self, *arguments):
        with chdir(self.folder):
            assert not app(list(map(str, arguments)), standalone_mode=False)

    def trip(self, vehicle, route, day, minute):
        start_s = day * _DAY_S + 8 * 3600 + minute * 60
        waypoints = [(start_s + 70 * n, *place) for n, place in enumerate(_ROUTES[route])]
        return self.roads.fixes(drive(*waypoints, every_s=10, noise_m=3, seed=minute), vehicle)

    def send(self, topic, *trips, others=()):
        messages = [record for trip in trips for record in to_records(trip)]
        for number, (key, value) in enumerate([*messages, *((b"other", v) for v in others)]):
            message = {"partition": number % 2, "timestamp": self.now_ns() // 10**6}
            self.producer.produce(topic, value, key, **message)
            texts = {"key": key.decode(), "value": base64.b64encode(value).decode()}
            self.sent.append({"topic": topic, **texts, **message})
        assert self.producer.flush(60) == 0

    def import_trips(self, layer, name, *trips):
        self.command("import", layer, write_csv(PLACE / name, pa.concat_tables(trips)))
        (PLACE / name).unlink()

    def tell(self):
        self.folder.mkdir(parents=True)
        (self.folder / "fleet.py").write_text(_KEY_FUNCTION)
        old_map = self.roads.write(PLACE / "old.osm")
        new_map = copy_of(old_map, PLACE / "new.osm", renumber=True, keep=lambda way: way.id != 3)
        for topic in _LAYERS:
            self.producer.list_topics(topic, timeout=30)

        self.on_day(0)
        self.write_settings(self.services)
        self.command("map", "add", old_map)
        self.import_trips("gps", "expiring.csv", *(self.trip(f"van-{n}", n, 0, 3) for n in (0, 1)))
        self.command("run")

        self.on_day(3)
        self.send("gps", self.trip("van-0", 0, 3, 3), self.trip(ERASED, 2, 3, 4), others=[b"{"])
        self.send("trailers", self.trip("trailer-0", 2, 3, 3), others=[b'{"lon": 200}'])
        doors = [
            {"van": van, "at": START_S + 3 * _DAY_S + n, "state": state}
            for van in ("van-0", ERASED)
            for n, state in enumerate(["open", "shut"])
        ]
        self.send("doors", others=[json.dumps(door).encode() for door in doors])
        self.import_trips("gps", "vans.csv", self.trip("van-1", 1, 3, 8))
        self.import_trips("trailers", "trailers.csv", self.trip("trailer-1", 1, 3, 8))
        self.write_settings(self.services, ttl="2 days")
        self.command("run", "--upkeep")
        self.write_settings(self.services)

        self.send("gps", self.trip("van-late", 0, 3, 2))
        self.command("run")
        self.command("erase", "--vehicle", ERASED, "--yes")
        self.command("map", "add", new_map)
        self.command("rematch")
        self.command("map", "promote", "--force")

        # With nothing left to compact, later upkeep has no reason to change a herd version.
        self.on_day(4)
        self.command("run", "--upkeep")
        self.command("run", "--upkeep")
        self.send("gps", self.trip("van-2", 2, 4, 3))  # Newer than the snapshot.
        self.command("run")

        more = [self.trip("van-more", 2, 3, 6), self.trip(ERASED, 0, 3, 7)]
        write_csv(PLACE / "more.csv", pa.concat_tables(more))
        (PLACE / "topics.json").write_text(json.dumps(self.sent))
        for path in (old_map, new_map):
            path.unlink()


def dump(url, path, *options):
    program = needs.program("pg_dump", *PROGRAM_FOLDERS)
    subprocess.run([program, "--no-owner", "--no-acl", *options, "-f", path, url], check=True)


def pin(target, databases):
    PLACE.mkdir()
    try:
        with embedded_broker() as broker:
            story = Story(broker, databases)
            with patch("time.time_ns", story.now_ns):
                story.tell()
            story.producer.close()
        story.write_settings(databases)
        _keep(story, databases)
        _pack(target)
    finally:
        shutil.rmtree(PLACE)


def _keep(story, databases):
    folder, expected, kept = story.folder, PLACE / "expected", PLACE / "kept"
    unwanted = shutil.ignore_patterns("dagster", "*.lock", "__pycache__")
    shutil.copytree(folder, kept, symlinks=True, ignore=unwanted)
    dump(databases["postgis"], PLACE / "postgis.sql", "--schema=roadlake")
    if "catalog" in databases:
        dump(databases["catalog"], PLACE / "catalog.sql")

    tables = readings.records(folder) | readings.results(folder) | readings.herd_versions(folder)
    readings.save(tables, expected / "pinned")
    story.command("import", "gps", PLACE / "more.csv")
    story.command("run")
    readings.save(readings.results(folder), expected / "more")
    story.command("map", "rollback")
    readings.save(readings.results(folder), expected / "rolled-back")

    shutil.rmtree(folder)
    kept.rename(folder)
    story.write_settings({})


def _pack(target):
    private = [str(Path(roadlake.__file__).parents[1]), sys.prefix, "127.0.0.1"]
    private += [name for name in [socket.gethostname()] if len(name) > 5]
    for path in filter(Path.is_file, PLACE.rglob("*")):
        content = pa.input_stream(path).read()  # It unpacks the snapshots.
        assert not [text for text in private if text.encode() in content], path

    def anonymous(member):
        return member.replace(uid=0, gid=0, uname="", gname="", mtime=START_S, deep=False)

    target.parent.mkdir(exist_ok=True)
    with tarfile.open(target, "w:xz") as archive:
        for path in sorted(PLACE.iterdir()):
            archive.add(path, path.name, filter=anonymous)


def main():
    os.environ["DAGSTER_DISABLE_TELEMETRY"] = "true"
    folder = Path(__file__).resolve().parent / version("roadlake")
    with running_postgres(durable=False) as server:
        pin(folder / "sqlite.tar.xz", {"postgis": server.new_database(postgis=True)})
        databases = {"postgis": server.new_database(postgis=True), "catalog": server.new_database()}
        pin(folder / "postgresql.tar.xz", databases)
    print(f"Wrote {folder}")


if __name__ == "__main__":
    main()
