"""Live traffic while every server and process is killed in turn: `python -m benchmarks.soak`.

It passes if the project catches up by itself, `verify` is clean, and the speeds are those of an
undisturbed project that reads the same topic. It needs PostGIS and `redis-server`.
"""

import argparse
import itertools
import os
import subprocess
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psutil
import psycopg

from platform_defs.instance import open_instance
from platform_defs.sensors.dead_runs import TASK_TAG
from roadlake.archive.landing import land
from roadlake.archive.verify import verify
from roadlake.base.clock import to_datetime
from roadlake.codecs.gps_messages import to_records
from roadlake.operations.status import status
from roadlake.project import Project
from roadlake.roads.due import Due
from roadlake.simulation.fleet import Fleet
from roadlake.simulation.town import write_town
from roadlake.streams.embedded import embedded_broker
from roadlake.streams.writer import Writer
from tests.support import needs
from tests.support.cluster import running_cluster, runs_on
from tests.support.kafka import Broker
from tests.support.postgres import PROGRAM_FOLDERS, running_postgres
from tests.support.processes import wait_for
from tests.support.projects import refresh, write_settings
from tests.support.s3 import start_s3

_VEHICLES, _DOWN_S, _SECONDS_PER_FAULT = 20, 20, 80


@contextmanager
def traffic(project, graph):
    """Yields a list of the numbers of fixes sent."""
    fleet = Fleet(graph, datetime.now(UTC) - timedelta(minutes=10), _VEHICLES)
    writer, stop, sent = Writer(project.kafka, "gps"), threading.Event(), []

    def drive():
        while not stop.wait(2):
            writer.send(to_records(fixes := fleet.advance(datetime.now(UTC)).fixes))
            sent.append(len(fixes))

    (thread := threading.Thread(target=drive)).start()
    try:
        yield sent
    finally:
        stop.set()
        thread.join()


def kill_family(process):
    for member in [process, *process.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            member.kill()


def faults(cluster, postgres, project):
    """Names, each with a function that kills something and brings it back."""

    def restart(name):
        cluster.kill(name)
        time.sleep(_DOWN_S)
        cluster.start(name)

    def restart_in_a_run(name):
        with open_instance(project) as instance, suppress(AssertionError):
            wait_for(lambda: runs_on(cluster.programs[name], instance), seconds=40)
        restart(name)

    def restart_postgres():
        data = Path(postgres.as_admin("SHOW data_directory")[0][0])
        kill_family(psutil.Process(int((data / "postmaster.pid").read_text().split()[0])))
        time.sleep(_DOWN_S)
        (data / "postmaster.pid").unlink()
        command = [needs.program("pg_ctl", *PROGRAM_FOLDERS), "restart", "-D", "data", "-l", "log"]
        user = data.owner() if os.geteuid() == 0 else None
        subprocess.run(command, cwd=data.parent, user=user, check=True, capture_output=True)

    def kill_dagsters_daemon():
        family = cluster.programs["daemon"].family
        wait_for(lambda: [p for p in family() if "dagster._daemon" in p.cmdline()])[0].kill()

    return {
        "a worker": lambda: restart_in_a_run("worker-1"),
        "PostgreSQL": restart_postgres,
        "the S3 server": lambda: restart("s3"),
        "roadlake up": lambda: restart("daemon"),
        "Redis": lambda: restart("redis"),
        "the other worker": lambda: restart_in_a_run("worker-2"),
        "Dagster's daemon": kill_dagsters_daemon,
    }


def soak(root, minutes, stack):
    broker = Broker(stack.enter_context(embedded_broker()))
    postgres = stack.enter_context(running_postgres())
    cluster = stack.enter_context(running_cluster(root))
    plain = {
        "kafka": broker.settings,
        "layers": {"gps": {"topic": broker.new_topic("gps"), "flush": "30 s"}},
        "matching": {"window": "1 min", "lateness": "10 s"},
    }
    dagster = {"database": postgres.new_database(), "workers": cluster.start_redis(), "shards": 2}
    shared = plain | {
        "storage": "s3://fleet/lake",
        "s3": {"endpoint_url": start_s3(cluster, "fleet")},
    }
    shared |= {"catalog": postgres.new_database(), "postgis": postgres.new_database(postgis=True)}
    shared |= {"dagster": dagster}
    project = stack.enter_context(Project(write_settings(root / "daemon", **shared)))
    calm = stack.enter_context(Project(write_settings(root / "calm", **plain)))
    write_town(town := root / "town.osm.pbf")
    project.maps.add(town)
    graph = calm.maps.graph(calm.maps.add(town).id)
    for name in ("worker-1", "worker-2"):
        cluster.start_worker(name, shared, slots=2)
    cluster.start_daemon().wait_for_text("Dagster UI")

    def progress():
        report = status(project)
        return report["layers"]["gps"]["rows"], report["results"]["windows"]

    began, count = time.monotonic(), int(60 * minutes // _SECONDS_PER_FAULT)
    with traffic(calm, graph) as sent:
        in_turn = itertools.cycle(faults(cluster, postgres, project).items())
        for number, (name, fault) in enumerate(itertools.islice(in_turn, count)):
            time.sleep(max(0, began + (number + 0.4) * _SECONDS_PER_FAULT - time.monotonic()))
            rows, windows = progress()
            print(
                f"{time.monotonic() - began:5.0f} s  {rows:,} of {sum(sent):,} fixes archived, "
                f"{windows} windows; killing {name}",
                flush=True,
            )
            fault()
        time.sleep(max(0, began + 60 * minutes - time.monotonic()))
    ended = time.monotonic()

    land(calm.layer("gps"), calm.kafka)
    refresh(calm)
    until = to_datetime(calm.result_sets.newest_measured(calm.result_sets.active()) + 1)
    cluster.programs["daemon"].wait_for(
        lambda: (
            time.sleep(2) or (progress()[0] >= sum(sent) and not Due(project.result_sets).days())
        ),
        "the project to catch up",
    )
    print(f"Caught up {time.monotonic() - ended:.0f} s after the traffic ended.")
    with open_instance(project) as instance:
        runs = Counter((TASK_TAG in run.tags, run.status.value) for run in instance.get_runs())
    for (on_worker, outcome), count in sorted(runs.items()):
        print(f"Runs {'on workers' if on_worker else 'beside the daemon'}, {outcome}: {count}")
    speeds, expected = (each.speeds.read(end=until).to_arrow() for each in (project, calm))
    with psycopg.connect(shared["postgis"]) as postgis:
        query = "SELECT count(*) FROM roadlake.road_speeds WHERE window_start < %s"
        (loaded,) = postgis.execute(query, [until]).fetchone()
    checks = {
        f"each of {sum(sent):,} fixes is archived once": progress()[0] == sum(sent),
        "verify is clean": not verify(project.lake).problems,
        f"the same {len(expected):,} speeds": len(expected) > 0 and speeds.equals(expected),
        "PostGIS has as many": loaded == len(expected),
    }
    for name, holds in checks.items():
        print(f"{'ok' if holds else 'FAILED'}: {name}")
    return all(checks.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="roadlake-soak-")))
        if not soak(root, parser.parse_args().minutes, stack):
            raise SystemExit(1)


if __name__ == "__main__":
    main()
