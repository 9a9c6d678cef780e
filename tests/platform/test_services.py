"""The processes of `roadlake up`."""

from contextlib import ExitStack, suppress

import dagster as dg
import psutil

from platform_defs.instance import newest_failures, open_instance
from tests.support.processes import free_port
from tests.support.programs import started
from tests.support.projects import ROADLAKE, drive, import_fixes, write_settings

OWN_ASSETS = """
import pathlib, time
import dagster as dg

def mine(days):
    policy = dg.BackfillPolicy.single_run()

    @dg.asset(partitions_def=days, deps=["road_speeds"], backfill_policy=policy)
    def own():
        pathlib.Path(__file__).with_name("begun").touch()
        time.sleep(10**6)

    return [own]
"""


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
        up.wait_for((project.folder / "begun").exists, "the new asset")

        assert up.press_ctrl_c() == 0
        assert up.family() == []

    assert newest_failures(project) == []
    with open_instance(project) as instance:
        outcomes = {run.status for run in instance.get_runs()}
    assert outcomes == {dg.DagsterRunStatus.SUCCESS, dg.DagsterRunStatus.CANCELED}
