"""The processes of `roadlake up`."""

from contextlib import ExitStack, suppress
from pathlib import Path

import dagster as dg
import psutil

from platform_defs.instance import dagster_home, open_instance
from platform_defs.sensors.failures import recent_failures
from tests.support.disks import fill, mounting
from tests.support.processes import free_port
from tests.support.programs import graphql, started
from tests.support.projects import ROADLAKE, drive, gps_message, import_fixes, write_settings

OWN_ASSETS = """
import os, pathlib, time
import dagster as dg

def mine(days):
    policy = dg.BackfillPolicy.single_run()

    @dg.asset(partitions_def=days, deps=["road_speeds"], backfill_policy=policy)
    def own():
        print("Hello from", os.getpid(), flush=True)
        pathlib.Path(__file__).with_name("pid").write_text(str(os.getpid()))
        pathlib.Path(__file__).with_name("pid").rename(pathlib.Path(__file__).with_name("begun"))
        time.sleep(10**6)

    return [own]
"""
TERMINATE = "mutation($run: String!) { terminateRun(runId: $run) { __typename } }"


def running(program, word):
    found = []
    for process in program.family():
        with suppress(psutil.NoSuchProcess):
            found += [process] if word in process.cmdline() else []
    return found


def test_up_keeps_a_webserver_and_a_daemon_on_one_code_server_and_ends_cleanly(
    new_project, town, town_graph, tmp_path
):
    project, port = new_project(http=(http := {"port": free_port()})), free_port()
    project.maps.add(town)
    command = [ROADLAKE, "up", "--port", port]

    with ExitStack() as stack:
        killed = stack.enter_context(started(command, project.folder, tmp_path / "first"))
        killed.wait_for(lambda: running(killed, "grpc"), "the code server")
        killed.process.kill()
        killed.process.wait()
        up = stack.enter_context(started(command, project.folder, tmp_path / "log"))
        up.wait_for_text("Dagster UI")
        assert killed.family() == []
        parts = "dev", "code-server", "grpc", "dagster_webserver", "dagster._daemon"
        assert [len(running(up, part)) for part in parts] == [0, 1, 1, 1, 1]
        (webserver,), (daemon,) = running(up, parts[3]), running(up, parts[4])
        listening = [each for each in webserver.net_connections() if each.status == "LISTEN"]
        assert [each.laddr for each in listening] == [("127.0.0.1", port)]

        daemon.kill()
        up.wait_for_text("daemon stopped, and is started again")

        # The daemon runs the new asset, for the older day, only if the reload has reached it.
        (project.folder / "assets.py").write_text(OWN_ASSETS)
        write_settings(project.folder, http=http, dagster={"assets": "assets:mine"})
        import_fixes(project, drive(town_graph, minutes=5).fixes)
        with open_instance(project) as instance:

            def next_run():
                up.wait_for((begun := project.folder / "begun").exists, "the new asset")
                process = psutil.Process(int(begun.read_text()))
                begun.unlink()
                (run,) = instance.get_runs(dg.RunsFilter(job_name="own_assets"), limit=1)
                return run.run_id, process

            def ends(run, status):
                up.wait_for(lambda: instance.get_run_by_id(run).is_finished, "the run's end")
                assert instance.get_run_by_id(run).status == status

            crashed, process = next_run()
            assert "multiprocessing.forkserver" in " ".join(process.cmdline())
            process.kill()
            ends(crashed, dg.DagsterRunStatus.FAILURE)
            assert "SIGKILL" in instance.all_logs(crashed)[-1].message
            (printed,) = dagster_home(project).glob(f"storage/{crashed}/*/*.out")
            assert printed.read_text() == f"Hello from {process.pid}\n"
            instance.delete_run(crashed)

            canceled, process = next_run()
            graphql(port, TERMINATE, run=canceled)
            ends(canceled, dg.DagsterRunStatus.CANCELED)
            up.wait_for(lambda: not process.is_running(), "the end of its process")
            next_run()

        assert up.press_ctrl_c() == 0
        assert up.family() == []

    with open_instance(project) as instance:
        assert recent_failures(instance) == {}
        outcomes = {run.status for run in instance.get_runs()}
    assert outcomes == {dg.DagsterRunStatus.SUCCESS, dg.DagsterRunStatus.CANCELED}


def test_up_pauses_on_a_full_disk_says_so_and_goes_on_when_there_is_room(
    new_project, broker, tmp_path
):
    layers = {"gps": {"topic": broker.new_topic("gps"), "flush": "1 s"}}
    project = new_project(kafka=broker.settings, layers=layers, http={"port": free_port()})
    (disk := project.state_folder).mkdir()
    small = "-t tmpfs -o size=80m none"
    command = mounting(small, disk, ROADLAKE, "up", "--port", free_port(), cwd=project.folder)
    broker.produce("gps", [gps_message("first")])

    with started(command, project.folder, tmp_path / "log") as up:
        up.wait_for_text("gps: 1 archived")
        fill(as_up_sees_it := Path(f"/proc/{up.process.pid}/root{disk}"))
        broker.produce("gps", [gps_message("second")])
        up.wait_for_text("is full, so Dagster is paused")
        assert [process.pid for process in up.family()] == [up.process.pid]

        (as_up_sees_it / "filler").unlink()

        up.wait_for_text("gps: 2 archived")
        assert up.press_ctrl_c() == 0
        assert up.family() == []
    assert "Traceback" not in up.output
