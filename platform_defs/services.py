"""Run Dagster's UI and daemon for a project, and leave no process behind: `roadlake up`."""

import logging
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from typing import Self

import httpx
import psutil
import yaml
from filelock import FileLock, Timeout

from platform_defs.definitions import shape_of
from platform_defs.instance import INSTALL_FOLDER, dagster_home, fail_abandoned_runs, open_instance
from platform_defs.lost_runs import LostRuns
from roadlake.errors import ServiceError
from roadlake.project import Project
from roadlake.web.address import LOOPBACK

log = logging.getLogger(__name__)


class DagsterServices:
    """The UI has no login, so it binds loopback only."""

    def __init__(self, project: Project, port: int) -> None:
        self._project, self._port = project, port
        self._home = dagster_home(project)
        self._descendants: set[psutil.Process] = set()
        self._is_shared = bool(project.settings.dagster.database)
        self._lost_runs = LostRuns()
        self._has_answered = False
        self.url = f"http://{LOOPBACK}:{port}"
        self.log_path = self._home / "services.log"

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            instance = stack.enter_context(open_instance(self._project))
            try:
                stack.enter_context(FileLock(self._home / "services.lock", timeout=0))
            except Timeout:
                raise ServiceError("`roadlake up` is running for this project already.") from None
            if not is_free(self._port):
                raise ServiceError(f"Port {self._port} is in use. Choose another with --port.")
            fail_abandoned_runs(instance)
            stack.callback(fail_abandoned_runs, instance)
            self._loaded = self._shape()
            self._process = self._start()
            stack.callback(self._stop)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def is_ready(self) -> bool:
        self.watch()
        try:
            self._has_answered = httpx.get(f"{self.url}/server_info", trust_env=False).is_success
        except httpx.TransportError:
            return False
        return self._has_answered

    def fail_lost_runs(self) -> None:
        """Call it regularly."""
        if self._is_shared:
            with open_instance(self._project) as instance:
                self._lost_runs.fail(instance, {process.pid for process in self._descendants})

    def reload_if_changed(self) -> None:
        """Definitions are fixed when they load, but older days and new settings come later."""
        if (shape := self._shape()) != self._loaded:
            reload = {"query": "mutation { reloadWorkspace { __typename } }"}
            with suppress(httpx.TransportError):
                if httpx.post(
                    f"{self.url}/graphql", json=reload, timeout=120, trust_env=False
                ).is_success:
                    self._loaded = shape

    def _shape(self) -> object:
        with Project(self._project.folder) as project:
            return shape_of(project)

    def _start(self) -> subprocess.Popen[bytes]:
        # From the install folder, so that a user's own `assets.py` cannot shadow our package.
        location = {
            "module_name": "platform_defs",
            "attribute": "defs",
            "location_name": "roadlake",
            "working_directory": str(INSTALL_FOLDER),
        }
        workspace = self._home / "workspace.yaml"
        workspace.write_text(yaml.safe_dump({"load_from": [{"python_module": location}]}))
        command = [sys.executable, "-m", "dagster", "dev", "--workspace", str(workspace)]
        command += ["--host", LOOPBACK, "--port", str(self._port), "--log-level", "warning"]
        ours = {"DAGSTER_HOME": str(self._home), "ROADLAKE_PROJECT": str(self._project.folder)}
        with self.log_path.open("ab" if self._has_answered else "wb") as output:
            return subprocess.Popen(
                command,
                cwd=self._home,
                env=os.environ | ours,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

    def watch(self) -> None:
        """Call it regularly."""
        self._remember_descendants()
        if self._process.poll() is None:
            return
        if not (self._is_shared and self._has_answered):
            raise ServiceError(f"Dagster stopped by itself. {self.log_path} says why.")
        # An outage of its database can stop it, and the workers depend on its return.
        log.warning("Dagster stopped, and is started again. %s says why.", self.log_path)
        self._stop()
        with suppress(ServiceError), open_instance(self._project) as instance:
            fail_abandoned_runs(instance)
        self._process = self._start()

    def _remember_descendants(self) -> None:
        """Once a parent has ended, its children can no longer be found through it."""
        self._descendants = set(filter(_is_running, self._descendants))
        with suppress(psutil.NoSuchProcess):
            if self._process.poll() is None:
                self._descendants.add(psutil.Process(self._process.pid))
        for process in list(self._descendants):
            with suppress(psutil.NoSuchProcess):
                self._descendants.update(process.children(recursive=True))

    def _stop(self) -> None:
        """Runs need no gentle end: the engine survives being killed at any point."""
        while self._descendants or self._process.poll() is None:
            self._remember_descendants()
            for process in self._descendants:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            time.sleep(0.05)


def _is_running(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def is_free(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) != 0
