"""A full re-match on one worker and on two: `python -m benchmarks.workers`.

A simulated fleet drives on Porto, alike on each of 16 days. A worker's CPU time is that of all its
processes, from their start: matching, speeds, loading and Dagster's part in each run.
"""

import argparse
import hashlib
import tempfile
import time
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import dagster as dg
import psutil
import pyarrow.compute as pc
import pyarrow.parquet as pq

from platform_defs.instance import open_instance
from platform_defs.sensors.dead_runs import TASK_TAG
from roadlake.base.clock import DAY_MS
from roadlake.project import Project
from roadlake.roads.due import Due
from roadlake.roads.results import Results
from roadlake.roads.speeds import SPEEDS
from roadlake.simulation.fleet import Fleet
from tests.support.cluster import running_cluster
from tests.support.dagster import catch_up
from tests.support.needs import SHARED
from tests.support.postgres import running_postgres
from tests.support.projects import LAST_WEEK, import_file, write_settings
from tests.support.s3 import start_s3

_DAYS, _VEHICLES, _INTERVAL_S = 16, 1000, 5


def cpu_seconds(worker):
    """Runs that have ended are counted with their parent."""
    seconds = 0
    for process in worker.family():
        with suppress(psutil.NoSuchProcess):
            seconds += sum(process.cpu_times()[:4])
    return seconds


def runs_on_workers(instance, since):
    runs = instance.get_runs(dg.RunsFilter(created_after=since))
    return [run for run in runs if TASK_TAG in run.tags]


def digest(project, result_set):
    results, speeds = Results(project.lake, result_set), hashlib.sha256()
    starts = sorted(results.totals_by_window())
    for day in sorted({start // DAY_MS for start in starts}):
        table = results.read_windows("speeds", [s for s in starts if s // DAY_MS == day], SPEEDS)
        rows = table.sort_by([("window_start", "ascending"), ("segment", "ascending")])
        speeds.update(rows.combine_chunks().to_batches()[0].serialize())
    return speeds.hexdigest()


def fill(project, count):
    """Returns the number of fixes."""
    graph = project.maps.graph(project.maps.add(SHARED / "data/osm/porto-2022.osm.pbf").id)
    end = LAST_WEEK + timedelta(seconds=count // _DAYS // _VEHICLES * _INTERVAL_S)
    fixes = Fleet(graph, LAST_WEEK, _VEHICLES, _INTERVAL_S).finish(end).fixes
    fixes = fixes.select(["vehicle_id", "lon", "lat", "timestamp"])
    for day in range(_DAYS):
        times = pc.subtract(fixes["timestamp"], timedelta(days=day)).cast(fixes["timestamp"].type)
        pq.write_table(
            fixes.set_column(3, "timestamp", times), path := project.folder / "a.parquet"
        )
        import_file(project, path)
    return _DAYS * len(fixes)


def compare(root, count, stack):
    postgres = stack.enter_context(running_postgres())
    cluster = stack.enter_context(running_cluster(root))
    settings = {
        "storage": "s3://fleet/lake",
        "s3": {"endpoint_url": start_s3(cluster, "fleet")},
        "catalog": postgres.new_database(),
        "postgis": postgres.new_database(postgis=True),
        "postgis_keep": 1,
        "dagster": {"database": postgres.new_database(), "workers": cluster.start_redis()},
    }
    project = stack.enter_context(Project(write_settings(root / "daemon", **settings)))
    fixes, sets = fill(project, count), project.result_sets
    print(f"{fixes:,} fixes on {_DAYS} days\n", flush=True)
    print("| Done by | CPU s | Shares | Wall s | Same speeds |\n|---|---|---|---|---|")
    wall_s, cpu_s = time.monotonic(), time.process_time()
    project.pipeline.catch_up()
    wall_s, cpu_s = time.monotonic() - wall_s, time.process_time() - cpu_s
    print(f"| one process, no Dagster | {cpu_s:.0f} | | {wall_s:.0f} | |", flush=True)
    expected, totals = digest(project, sets.active()), []
    # The run that tells Dagster of these results would do the re-match too, beside `up`.
    catch_up(project)
    instance = stack.enter_context(open_instance(project))
    (daemon := cluster.start_daemon()).wait_for_text("Dagster UI")
    for names in (["alone"], ["first", "second"]):
        workers = [cluster.start_worker(name, settings, slots=1) for name in names]
        for worker in workers:
            worker.wait_for_text("takes up to")
        began = datetime.now(UTC)
        sets.redo(sets.active())
        daemon.wait_for(lambda: time.sleep(1) or not Due(sets).days(), "the re-match", 3600)
        wall_s = (datetime.now(UTC) - began).total_seconds()
        seconds, runs = list(map(cpu_seconds, workers)), runs_on_workers(instance, began)
        done = sum(run.is_success for run in runs)
        assert done >= 2 * _DAYS - len(workers), f"Workers did only {done} runs."
        totals.append(sum(seconds))
        shares = ", ".join(f"{each / sum(seconds):.0%}" for each in seconds)
        is_same = digest(project, sets.active()) == expected
        row = f"{len(names)} worker(s)", f"{sum(seconds):.0f}", shares, f"{wall_s:.0f}", is_same
        print("|", " | ".join(map(str, row)), "|", flush=True)
        for name in names:
            cluster.programs[name].press_ctrl_c()
    print(f"\nTwo workers use {totals[1] / totals[0]:.2f} times the CPU time of one.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fixes", type=int, default=10_000_000)
    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="roadlake-workers-")))
        compare(root, parser.parse_args().fixes, stack)


if __name__ == "__main__":
    main()
