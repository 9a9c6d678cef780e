"""The rule for dead runs, on an instance of a team's own, with no `roadlake up`."""

import os
import signal
import sqlite3
import sys
import threading
import time
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import dagster as dg
import pytest

from platform_defs.instance import open_instance
from platform_defs.sensors.dead_runs import unfinished_runs
from platform_defs.sensors.watch import LANE_TAG
from roadlake.base import locks
from tests.support.dagster import Daemon
from tests.support.processes import wait_for
from tests.support.programs import started
from tests.support.projects import LAST_WEEK, drive, import_fixes

Status = dg.DagsterRunStatus
ON_WORKER = {"dagster-celery/task_id": "task"}
OWN_ASSETS = """
import pathlib, time
import dagster as dg
from roadlake.base import locks

if pathlib.Path("assets.py").exists():  # In the process of the run.
    locks.SILENCE_S = 3

def mine(days):
    @dg.asset(partitions_def=days, backfill_policy=dg.BackfillPolicy.single_run())
    def own(context):
        pathlib.Path("begun").touch()
        while not pathlib.Path("wait").exists():
            pass
        time.sleep(10**6)

    return [own]
"""
FROZEN_WRITER = """
import os, signal, sys
import dagster as dg
from platform_defs.resources.sign_of_life import name_process

instance = dg.DagsterInstance.from_config(sys.argv[1])
name_process(instance, sys.argv[2])
with instance.event_log_storage.index_connection() as events:
    events.exec_driver_sql("BEGIN IMMEDIATE")
    os.kill(os.getpid(), signal.SIGSTOP)
"""


@pytest.fixture
def instance(tmp_path):
    (home := tmp_path / "home").mkdir()
    (home / "dagster.yaml").write_text("telemetry: {enabled: false}")
    with dg.DagsterInstance.from_config(str(home)) as instance:
        yield instance


@pytest.fixture
def daemon(new_project, town, instance):
    """Its sensor `new_maps` has work for the lane `map`."""
    project = new_project()
    project.maps.add(town)
    return Daemon(project, instance)


def silent_run(instance, status, silent_s, tags):
    run = instance.add_run(dg.DagsterRun("job", status=status, tags=tags))
    since = datetime.now(UTC).replace(tzinfo=None) - timedelta(seconds=silent_s)
    with instance.run_storage.connect() as connection:
        change = "UPDATE runs SET update_timestamp = ? WHERE run_id = ?"
        connection.exec_driver_sql(change, (f"{since:%F %T}", run.run_id))
    return run.run_id


@contextmanager
def no_other_writer(instance):
    with ExitStack() as stack:
        for path in Path(instance.root_directory, "history").rglob("*.db"):
            stack.enter_context(closing(sqlite3.connect(path, 300))).execute("BEGIN IMMEDIATE")
        yield


def test_a_run_that_froze_while_it_held_the_event_log_is_killed(new_project, tmp_path, monkeypatch):
    with open_instance(project := new_project()) as instance:
        run = silent_run(instance, Status.STARTED, 0, {LANE_TAG: "map"})
        command = [sys.executable, "-c", FROZEN_WRITER, instance.root_directory, run]
        with started(command, project.folder, tmp_path / "log") as frozen:
            os.waitpid(frozen.process.pid, os.WUNTRACED)
            monkeypatch.setattr("platform_defs.sensors.dead_runs.SILENCE_S", -1)

            assert unfinished_runs(instance) == []

            assert frozen.process.wait(60) == -signal.SIGKILL
        assert instance.get_run_by_id(run).is_failure


def test_a_run_that_a_power_cut_left_is_ended_and_its_lane_opens(daemon, instance):
    run = silent_run(instance, Status.STARTED, 3600, {LANE_TAG: "map"})

    assert daemon.tick("new_maps").run_requests
    assert instance.get_run_by_id(run).is_failure


def test_only_our_runs_are_ended_and_only_those_that_are_silent_too_long(daemon, instance):
    ours = {LANE_TAG: "lane"}
    cases = [
        (Status.STARTED, 0, ours, Status.STARTED),
        (Status.STARTED, 70, ours | ON_WORKER, Status.FAILURE),
        (Status.STARTING, 70, ours, Status.STARTING),
        (Status.STARTING, 200, ours, Status.FAILURE),
        (Status.NOT_STARTED, 200, ours, Status.FAILURE),
        (Status.STARTING, 200, ours | ON_WORKER, Status.CANCELED),
        (Status.CANCELING, 70, ours, Status.CANCELED),
        (Status.STARTED, 10**6, {}, Status.STARTED),
        (Status.STARTING, 10**6, ON_WORKER, Status.STARTING),
    ]
    runs = [silent_run(instance, *case[:3]) for case in cases]

    daemon.tick("new_maps")

    assert [instance.get_run_by_id(run).status for run in runs] == [case[3] for case in cases]


def test_a_teams_own_run_that_uses_our_resource_does_not_become_ours(daemon, instance):
    @dg.asset(required_resource_keys={"roadlake"})
    def theirs():
        pass

    result = dg.materialize([theirs], resources=daemon.definitions.resources, instance=instance)

    assert not [tag for tag in instance.get_run_by_id(result.run_id).tags if "roadlake" in tag]


def test_a_run_that_waits_but_logs_keeps_giving_signs(new_project, instance, monkeypatch):
    monkeypatch.setattr(locks, "SILENCE_S", 1)
    resources = Daemon(new_project(dagster={"idle_limit": "2 s"}), instance).definitions.resources

    @dg.asset(required_resource_keys={"roadlake"})
    def patient(context):
        start = instance.get_run_record_by_id(context.run.run_id).update_timestamp

        def outlasts_the_limit():
            context.log.info("Still waiting.")
            time.sleep(0.7)
            now = instance.get_run_record_by_id(context.run.run_id).update_timestamp
            return now - start > timedelta(seconds=4)

        wait_for(outlasts_the_limit, 120, "a later sign")

    tags = {LANE_TAG: "lane"}
    assert dg.materialize([patient], resources=resources, instance=instance, tags=tags).success
    wait_for(lambda: "heartbeat" not in [t.name for t in threading.enumerate()], 60, "silence")


def test_a_run_lives_while_it_computes_is_ended_when_frozen_and_exits_when_it_hangs(
    new_project, town, town_graph, instance, tmp_path, monkeypatch
):
    project = new_project(dagster={"assets": "assets:mine", "idle_limit": "2 s"})
    (project.folder / "assets.py").write_text(OWN_ASSETS)
    project.maps.add(town)
    import_fixes(project, drive(town_graph, minutes=1).fixes)
    daemon, day = Daemon(project, instance), f"{LAST_WEEK:%F}"
    command = [
        sys.executable,
        "-m",
        "dagster",
        "job",
        "execute",
        "-m",
        "platform_defs",
        "-a",
        "defs",
    ]
    command += ["-j", "own_assets"]
    command += ["--tags", f'{{"dagster/partition": "{day}"}}']
    env = {"DAGSTER_HOME": instance.root_directory}

    def record():
        (only,) = instance.get_run_records()
        return only

    with started(command, project.folder, tmp_path / "log", env) as run:
        run.wait_for((project.folder / "begun").exists, "the step")
        later = datetime.now(UTC) + timedelta(seconds=5)
        run.wait_for(lambda: record().update_timestamp > later, "signs of life")
        daemon.tick("new_maps")
        assert record().dagster_run.status == Status.STARTED

        with no_other_writer(instance):
            run.process.send_signal(signal.SIGSTOP)
            os.waitpid(run.process.pid, os.WUNTRACED)
        monkeypatch.setattr("platform_defs.sensors.dead_runs.SILENCE_S", 2)
        run.wait_for(lambda: daemon.tick("new_maps") and record().dagster_run.is_failure, "its end")

        (project.folder / "wait").touch()
        run.process.send_signal(signal.SIGCONT)
        assert run.process.wait(300) == 1

    assert "idle_limit" in instance.all_logs(record().dagster_run.run_id)[-1].message
