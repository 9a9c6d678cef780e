"""How soon the map page's look-ups answer among 20 million fixes: `python -m benchmarks.lookups`.

The project has a year on Porto's roads. Five vehicles drive for two hours on most days, and 500
all through the last two, one of them with a fix every second.
"""

import argparse
import statistics
import subprocess
import tempfile
import time
from datetime import timedelta
from pathlib import Path
from urllib.parse import quote

import httpx
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.costs.fleet import driven, moved, porto
from roadlake.base.clock import DAY_MS, HOUR_MS, to_ms
from roadlake.maps.osm import read_osm
from roadlake.project import Project
from roadlake.simulation.fleet import Fleet
from tests.support.processes import free_port
from tests.support.programs import started
from tests.support.projects import LAST_WEEK, ROADLAKE, import_file, write_settings

_DAYS, _BUSY_DAYS, _REPEATS = 365, 2, 9
_START = LAST_WEEK - timedelta(days=1)  # That of `driven`, at 10:00.
_DONE = "built"


def renamed(fixes, prefix):
    return fixes.set_column(0, "vehicle_id", pc.binary_join_element_wise(prefix, fixes[0], "-"))


def fleet():
    """In portions."""
    few = driven(50, 120).select(range(4))
    early = few.filter(pc.is_in(few[0], pc.unique(few[0])[:5]))
    yield pa.concat_tables(moved(early, -days) for days in range(_BUSY_DAYS, _DAYS - 1))
    yield renamed(moved(early, 1 - _DAYS), "sold")
    fast = Fleet(read_osm(porto()), _START, 1, interval_s=1, seed=1)
    fast = fast.advance(_START + timedelta(hours=2)).fixes.select(range(4))
    fast = fast.set_column(0, "vehicle_id", pa.repeat("every second", len(fast)))
    many = pa.concat_tables([few, fast, *(renamed(few, f"depot {n}") for n in range(9))])
    for hours in range(14 - 24 * _BUSY_DAYS, 14, 2):
        yield moved(many, hours / 24)


def build(folder):
    with Project(write_settings(folder)) as project:
        project.maps.add(porto())
        for number, fixes in enumerate(fleet()):
            pq.write_table(fixes.sort_by("timestamp"), path := folder / f"{number}.parquet")
            import_file(project, path)
            path.unlink()
    print("Imported. Matching takes a few minutes.", flush=True)
    subprocess.run([ROADLAKE, "run"], cwd=folder, check=True)
    (folder / _DONE).write_text(str(to_ms(_START) // DAY_MS * DAY_MS))


def questions(last_day):
    """Each has its name, route, text and parameters, and a test that its answer is not empty."""
    vehicle = driven(50, 5)["vehicle_id"][0].as_py()

    def day(start):
        return {"since": start, "until": start + DAY_MS}

    def has_fixes(least):
        return lambda found: len(found["fixes"]["time"]) >= least and found["paths"]

    route = {"start": "-8.6291,41.1579", "end": "-8.5855,41.1496"}
    route |= day(last_day) | {"time": last_day + 11 * HOUR_MS}
    return [
        ("health", "/health", "", {}, bool),
        ("a street", "/map/search", "boavista avenida", {}, lambda found: found["streets"]),
        ("streets by one letter", "/map/search", "a", {}, lambda found: found["streets"]),
        ("vehicles", "/map/vehicles", "depot 3", {}, bool),
        ("the newest vehicles", "/map/vehicles", "", {}, bool),
        ("a vehicle of a year ago", "/map/vehicles", "sold", {}, bool),
        ("a day, every 5 s", "/map/vehicles/day", vehicle, day(last_day), has_fixes(10_000)),
        (
            "a day, every second",
            "/map/vehicles/day",
            "every second",
            day(last_day),
            has_fixes(80_000),
        ),
        (
            "a day long ago",
            "/map/vehicles/day",
            vehicle,
            day(last_day - 300 * DAY_MS),
            has_fixes(1),
        ),
        ("a route, with its day", "/map/route", "", route, lambda found: found["over_day"]),
        ("map errors", "/map/errors", "", {}, bool),
        ("coverage", "/map/coverage", "", {"layer": "gps"}, lambda found: found["features"]),
    ]


def measure(folder):
    port, asked = free_port(), questions(int((folder / _DONE).read_text()))
    with (
        started([ROADLAKE, "serve", "--port", port], folder, folder / "serve.log") as serve,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=600, trust_env=False) as client,
    ):
        serve.wait_for_text(f"http://127.0.0.1:{port}")
        server = serve.family()[0]

        def timed(path, text, parameters, is_right):
            cpu_s, began = sum(server.cpu_times()[:2]), time.perf_counter()
            reply = client.get(path, params=parameters, headers={"Roadlake-Text": quote(text)})
            spent = time.perf_counter() - began, sum(server.cpu_times()[:2]) - cpu_s
            assert reply.is_success and is_right(reply.json()), reply.text[:500]
            return 1000 * np.array(spent)

        print("| Look-up | First, ms | First, CPU-ms | Then, ms | Then, CPU-ms | Times `/health` |")
        health_ms = None
        for name, *question in asked:
            first, *later = (timed(*question) for _ in range(1 + _REPEATS))
            warm_ms = statistics.median(ms for ms, _ in later)
            health_ms = health_ms or warm_ms
            figures = *first, warm_ms, np.mean(later, axis=0)[1], warm_ms / health_ms
            print(f"| {name} |", *(f"{each:,.0f} |" for each in figures), flush=True)
        total = client.get("/map/coverage", params={"layer": "gps"}).json()["total"]
        print(f"{total['records']:,} fixes in {total['files']:,} files")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, help="Keep the project there, and use it again.")
    given = parser.parse_args().folder
    with tempfile.TemporaryDirectory(prefix="roadlake-lookups-") as scratch:
        folder = (given or Path(scratch)).absolute()
        if not (folder / _DONE).exists():
            build(folder)
        measure(folder)


if __name__ == "__main__":
    main()
