"""Run Dagster's UI and daemon for a project, and leave no process behind: `roadlake up`."""

import json
import logging
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

import dagster as dg
import httpx

from platform_defs.definitions import shape_of
from platform_defs.instance import dagster_home, explaining_outage, open_instance
from platform_defs.marked_processes import end_marked
from platform_defs.resources.sign_of_life import is_ours
from platform_defs.sensors.dead_runs import TASK_TAG, unfinished_runs
from platform_defs.sensors.failures import cause_of, has_recovered, recent_failures
from platform_defs.sensors.lookout import LOOKOUT
from platform_defs.ticks import forget_ticks_ahead, has_ticks_ahead
from roadlake.base.http_client import http_client
from roadlake.base.locks import sole_lock
from roadlake.errors import ServiceError
from roadlake.project import Project
from roadlake.web.address import LOOPBACK

log = logging.getLogger(__name__)

# All that we start inherits this variable, and so is found after its parent has ended.
_MARK = "ROADLAKE_SERVICE_OF"


class DagsterServices:
    """The webserver and the daemon share one code server, so a reload reaches both.

    The UI has no login, so it binds loopback only. The code server's socket is in a private folder.
    """

    def __init__(self, project: Project, port: int) -> None:
        self._project, self._port = project, port
        self._home = dagster_home(project)
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._has_answered = False
        self.url = f"http://{LOOPBACK}:{port}"
        self.log_path = self._home / "services.log"

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._instance = stack.enter_context(open_instance(self._project))
            twice = ServiceError("`roadlake up` is running for this project already.")
            stack.enter_context(sole_lock(self._home / "services.lock", twice))
            self._stop()  # What an `up` that was killed has left.
            if not is_free(self._port):
                raise ServiceError(f"Port {self._port} is in use. Choose another with --port.")
            self._http = stack.enter_context(http_client(base_url=self.url, timeout=120))
            self._socket = Path(stack.enter_context(tempfile.TemporaryDirectory()), "code")
            location = {"socket": str(self._socket), "location_name": "roadlake"}
            workspace = {"load_from": [{"grpc_server": location}]}
            (self._home / "workspace.yaml").write_text(json.dumps(workspace))
            self.log_path.write_bytes(b"")
            with Project(self._project.folder) as project:
                self._loaded, self._watched_at = shape_of(project), datetime.now(UTC)
            self._cancel_runs()  # After a power cut, so that their lanes open at once.
            stack.callback(self._cancel_runs)
            stack.callback(self._stop)
            self.watch()
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def is_ready(self) -> bool:
        self.watch()
        with suppress(httpx.TransportError):
            self._has_answered = self._http.get("/server_info").is_success
        return self._has_answered

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Nothing runs inside, and the next `watch` starts all anew."""
        self._stop()
        self._socket.unlink(missing_ok=True)
        yield
        self._cancel_runs()

    def follow_clock(self) -> bool:
        """Whether it was set back, so that the daemon would wait for its last tick's time."""
        with explaining_outage(self._project):
            if is_ahead := has_ticks_ahead(self._instance):
                with self.paused():
                    forget_ticks_ahead(self._instance)
        return is_ahead

    def newest_failures(self) -> list[str]:
        """The cause for each job that failed lately and has not succeeded since."""
        with explaining_outage(self._project):
            failed = recent_failures(instance := self._instance).values()
            return [cause_of(instance, run) for run in failed if not has_recovered(instance, run)]

    def reload_if_changed(self, project: Project) -> None:
        """Definitions are fixed when they load, but older days and new settings come later."""
        if (shape := shape_of(project)) != self._loaded:
            reload = {"query": "mutation { reloadWorkspace { __typename } }"}
            with suppress(httpx.TransportError):
                if self._http.post("/graphql", json=reload).is_success:
                    self._loaded = shape

    def watch(self) -> None:
        """Call it regularly. It starts whatever does not run."""
        self._watched_at = datetime.now(UTC)
        code = ["--module-name=platform_defs", "--attribute=defs", "--location-name=roadlake"]
        code += [f"--socket={self._socket}", "--use-python-environment-entry-point"]
        self._keep("code server", "dagster", "code-server", "start", *code, **{LOOKOUT: "1"})
        if self._socket.exists():  # The definitions have loaded, or have failed to.
            address = f"--host={LOOPBACK}", f"--port={self._port}"
            self._keep("webserver", "dagster_webserver", *address, "--dagster-log-level=warning")
            self._keep("daemon", "dagster._daemon", "run")

    def _keep(self, name: str, *command: str, **env: str) -> None:
        if process := self._processes.get(name):
            if process.poll() is None:
                return
            if not self._has_answered:
                raise ServiceError(f"Dagster's {name} stopped by itself. {self.log_path} says why.")
            log.warning("Dagster's %s stopped, and is started again. See %s.", name, self.log_path)
        ours = {"DAGSTER_HOME": str(self._home), "ROADLAKE_PROJECT": str(self._project.folder)}
        ours["TMPDIR"] = str(self._socket.parent)  # A process that is killed does not tidy up.
        with self.log_path.open("ab") as output:
            self._processes[name] = subprocess.Popen(
                [sys.executable, "-m", "platform_defs.pace", *command, "--log-level=warning"],
                cwd=self._home,
                env=os.environ | ours | env | {_MARK: str(self._home)},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

    def _stop(self) -> None:
        """Runs need no gentle end: the engine survives being killed at any point."""
        end_marked(_MARK, str(self._home))
        while self._processes:
            _, started = self._processes.popitem()
            started.kill()  # One that has only just begun does not show its environment yet.
            started.wait()

    def _cancel_runs(self) -> None:
        """Ctrl-C reaches the runs too, and some of them report it as a failure first."""
        instance = self._instance
        failed = dg.RunsFilter(
            statuses=[dg.DagsterRunStatus.FAILURE],
            updated_after=self._watched_at,
            updated_before=datetime.now(UTC),
        )
        for run in [*unfinished_runs(instance), *instance.get_runs(failed)]:
            # Those of workers and of `roadlake run` go on.
            if is_ours(run) and run.job_code_origin and TASK_TAG not in run.tags:
                instance.report_run_canceled(run, "`roadlake up` was stopped.")


def is_free(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) != 0
