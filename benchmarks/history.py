"""A project with three years of history beside a new one: `python -m benchmarks.history`.

It has 200 tiles, of which a changing few have records on each day, and matches and speeds in every
window. Dagster has heard of all of it, and herd has its versions.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import dagster as dg
import numpy as np
import pyarrow as pa

from platform_defs.instance import dagster_home, open_instance
from roadlake.base.clock import DAY_MS, to_ms
from roadlake.base.fixes import FIXES
from roadlake.codecs.gps_messages import to_records
from roadlake.maps.graph import RoadGraph
from roadlake.operations.status import status
from roadlake.project import Project
from roadlake.simulation.fleet import Fleet
from roadlake.simulation.town import write_town
from roadlake.streams.embedded import embedded_broker
from roadlake.streams.writer import Writer
from tests.support.browser import browser_page
from tests.support.dagster import Daemon, catch_up
from tests.support.processes import free_port
from tests.support.programs import graphql, started
from tests.support.projects import TODAY, import_fixes, write_settings

_TILES, _LIVE_VEHICLES, _REPEATS, _TICKS = 200, 500, 5, 30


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
    project.pipeline.catch_up()
    catch_up(project)


def live_run_s(project: Project, fixes: pa.Table) -> float:
    """CPU time of loading the definitions, landing a window's fixes, and taking them to speeds."""
    Writer(project.kafka, str(project.settings.layers["gps"].topic)).send(to_records(fixes))
    began = time.process_time()
    with open_instance(project) as instance:
        runs = Daemon(project, instance).settle("gps_kafka", "due_windows")
    assert {run.job_def.name for run in runs} == {"land_gps", "match_and_load"}
    return time.process_time() - began


def status_anew(project: Project) -> None:
    with Project(project.folder) as opened:
        status(opened)


def questions(project: Project, instance: dg.DagsterInstance) -> dict[str, Callable[[], object]]:
    daemon = Daemon(project, instance)
    ticks = {s.name: partial(daemon.tick, s.name) for s in daemon.repository.sensor_defs}
    return {"status": partial(status_anew, project)} | {f"tick of {n}": t for n, t in ticks.items()}


def print_costs(name: str, seconds: Iterable[list[float]]) -> None:
    """The first of each warms up."""
    new_s, old_s = (statistics.median(times[1:]) for times in seconds)
    print(
        f"| {name} | {1000 * new_s:,.0f} | {1000 * old_s:,.0f} | {old_s / new_s:.2f}× |", flush=True
    )


def compare_questions(projects: Iterable[Project]) -> None:
    with ExitStack() as stack:
        asked = [questions(each, stack.enter_context(open_instance(each))) for each in projects]
        for name in asked[0]:
            seconds: list[list[float]] = [[] for _ in asked]
            for _ in range(_TICKS + 1):
                for times, of_project in zip(seconds, asked, strict=True):
                    began = time.process_time()
                    of_project[name]()
                    times.append(time.process_time() - began)
            print_costs(name, seconds)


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
    parser.add_argument("--days", type=int, default=3 * 365)
    parser.add_argument("--tiles-a-day", type=int, default=5)
    parser.add_argument(
        "--keep", type=Path, help="a folder in which the history is built only once"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, embedded_broker() as address:
        write_town(town := Path(scratch, "town.osm.pbf"))
        projects = {}
        for name, folder in (("new", Path(scratch)), ("old", options.keep or Path(scratch))):
            topic = f"{name}-{time.time_ns()}"  # A kept project has read others, on other brokers.
            layers = {"gps": {"topic": topic, "flush": "0 s"}}
            settings = {"kafka": {"bootstrap.servers": address}, "layers": layers}
            projects[name] = project = Project(write_settings(folder / name, **settings))
            Writer(project.kafka, topic)
            graph = project.maps.graph(project.maps.add(town).id)
        if not projects["old"].result_sets.newest_measured(projects["old"].result_sets.all()[0]):
            fill(projects["old"], history(graph, options.days, options.tiles_a_day))

        start = datetime.now(UTC) - timedelta(hours=1)
        fleet, seconds = Fleet(graph, start, _LIVE_VEHICLES), {name: [] for name in projects}
        for step in range(1, _REPEATS + 2):
            fixes = fleet.advance(start + timedelta(minutes=5 * step)).fixes
            for name, project in projects.items():
                seconds[name].append(live_run_s(project, fixes))
        print("| CPU-ms | New | With history | Ratio |\n|---|---|---|---|")
        print_costs("live run", seconds.values())
        for project in projects.values():
            catch_up(project)
        compare_questions(projects.values())
        opened = ", ".join(f"{s:.1f} s" for s in partitions_page_s(projects["old"]))
        print(f"Partitions page, three times: {opened}")


if __name__ == "__main__":
    main()
