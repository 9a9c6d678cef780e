"""A project with a year of history beside a new one: `python -m benchmarks.history`.

The year has 200 tiles, of which a changing tenth have records on each day, and matches and speeds
in every window. All of it goes through the assets, so Dagster has its events too.
"""

import argparse
import statistics
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa

from platform_defs.assets.partitions import day_key
from platform_defs.catch_up import CatchUp
from platform_defs.instance import dagster_home, open_instance
from platform_defs.sensors.watch import Work
from roadlake.base.clock import DAY_MS, to_ms
from roadlake.base.fixes import FIXES
from roadlake.codecs.gps_messages import to_records
from roadlake.maps.graph import RoadGraph
from roadlake.project import Project
from roadlake.roads.due import Due
from roadlake.simulation.fleet import Fleet
from roadlake.simulation.town import write_town
from roadlake.streams.kafka import embedded_broker
from roadlake.streams.writer import Writer
from tests.support.browser import browser_page
from tests.support.dagster import Daemon
from tests.support.processes import free_port
from tests.support.programs import graphql, started
from tests.support.projects import TODAY, import_fixes, write_settings

_TILES, _LIVE_VEHICLES, _REPEATS = 200, 500, 5


def history(graph: RoadGraph, days: int, tiles_a_day: int) -> pa.Table:
    start = TODAY - timedelta(days=days + 1)
    one_day = Fleet(graph, start, 1, interval_s=60).finish(start + timedelta(days=1)).fixes
    times = one_day["timestamp"].cast(pa.int64()).to_numpy()
    tables = []
    for day in range(days):
        shifted = pa.array(times + day * DAY_MS, FIXES.field("timestamp").type)
        tables.append(one_day.set_column(3, "timestamp", shifted))
        tiles = (day * tiles_a_day + np.arange(tiles_a_day)) % (_TILES - 1)
        noon = to_ms(start) + day * DAY_MS + DAY_MS // 2
        far = [{"vehicle_id": f"far-{n}", "lon": -170 + 1.5 * n, "lat": 10.0} for n in tiles]
        tables.append(pa.Table.from_pylist([row | {"timestamp": noon} for row in far], FIXES))
    return pa.concat_tables(tables)


def fill(project: Project, fixes: pa.Table) -> None:
    import_fixes(project, fixes)
    due = list(Due(project.result_sets).days())
    with open_instance(project) as instance:
        work = CatchUp(project, instance)
        work.run(Work("match_and_load", "history", day_key(due[-1]), day_key(due[0])))
    assert not work.problems, work.problems


def live_run_s(project: Project, fixes: pa.Table) -> float:
    """CPU time of loading the definitions, landing a window's fixes, and taking them to speeds."""
    Writer(project.kafka, str(project.settings.layers["gps"].topic)).send(to_records(fixes))
    began = time.process_time()
    with open_instance(project) as instance:
        runs = Daemon(project, instance).settle("gps_kafka", "due_windows")
    assert {run.job_def.name for run in runs} == {"land_gps", "match_and_load"}
    return time.process_time() - began


def slowest_tick(project: Project) -> tuple[float, str]:
    seconds = []
    with open_instance(project) as instance:
        daemon = Daemon(project, instance)
        for sensor in daemon.repository.sensor_defs:
            began = time.perf_counter()
            daemon.tick(sensor.name)
            seconds.append((time.perf_counter() - began, sensor.name))
    return max(seconds)


def partitions_page_s(project: Project) -> list[float]:
    """From asking for the archive's page until it shows its counts, with the UI's code loaded."""
    port, seconds = free_port(), []
    command = [sys.executable, "-m", "dagster_webserver", "-w", "workspace.yaml", "-p", port]
    env = {"DAGSTER_HOME": str(dagster_home(project)), "ROADLAKE_PROJECT": str(project.folder)}
    with (
        started(command, Path(__file__).parent.parent, project.folder / "log", env) as server,
        browser_page() as page,
    ):
        server.wait_for(lambda: graphql(port, "{ version }"), "the web server")
        page.goto(f"http://127.0.0.1:{port}/runs")
        page.get_by_text("land_gps").first.wait_for()
        for _ in range(3):
            began = time.perf_counter()
            page.goto(f"http://127.0.0.1:{port}/assets/gps/archive?view=partitions")
            page.get_by_text("Materialized (").first.wait_for()
            page.get_by_text("Materialized (0)").wait_for(state="hidden")
            seconds.append(time.perf_counter() - began)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=365)
    parser.add_argument("--tiles-a-day", type=int, default=_TILES // 10)
    parser.add_argument("--keep", type=Path, help="a folder in which the year is built only once")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, embedded_broker() as address:
        write_town(town := Path(scratch, "town.osm.pbf"))
        projects = {}
        for name, folder in (("new", Path(scratch)), ("year", options.keep or Path(scratch))):
            layers = {"gps": {"topic": name, "flush": "0 s"}}
            settings = {"kafka": {"bootstrap.servers": address}, "layers": layers}
            projects[name] = project = Project(write_settings(folder / name, **settings))
            Writer(project.kafka, name)
            graph = project.maps.graph(project.maps.add(town).id)
        if not projects["year"].result_sets.newest_measured(projects["year"].result_sets.all()[0]):
            fill(projects["year"], history(graph, options.days, options.tiles_a_day))

        start = datetime.now(UTC) - timedelta(hours=1)
        fleet, seconds = Fleet(graph, start, _LIVE_VEHICLES), {name: [] for name in projects}
        for step in range(1, _REPEATS + 2):
            fixes = fleet.advance(start + timedelta(minutes=5 * step)).fixes
            for name, project in projects.items():
                seconds[name].append(live_run_s(project, fixes))
        new_s, year_s = (statistics.median(times[1:]) for times in seconds.values())
        print(
            f"Live run, CPU: {new_s:.2f} s new, {year_s:.2f} s after a year: {year_s / new_s:.2f}×"
        )
        print("Slowest sensor tick: {:.2f} s ({})".format(*slowest_tick(projects["year"])))
        opened = ", ".join(f"{s:.1f} s" for s in partitions_page_s(projects["year"]))
        print(f"Partitions page, three times: {opened}")


if __name__ == "__main__":
    main()
