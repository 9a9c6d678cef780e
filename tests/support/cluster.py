"""A project on PostgreSQL, S3 and Redis, with `roadlake up` and workers in folders of their own."""

import secrets
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import dagster as dg

from platform_defs.sensors.dead_runs import TASK_TAG
from tests.support import needs
from tests.support.processes import free_port, is_listening
from tests.support.programs import Program, started
from tests.support.projects import ROADLAKE, write_settings


@dataclass
class Cluster:
    """Named programs, each of which can be killed and started again."""

    root: Path
    stack: ExitStack
    programs: dict[str, Program] = field(default_factory=dict)
    _commands: dict = field(default_factory=dict)
    _starts: int = 0

    def start(self, name, *command):
        """Without a command, as it was started before."""
        command = self._commands.setdefault(name, command)
        (folder := self.root / name).mkdir(exist_ok=True)
        self._starts += 1
        log = self.root / f"{name}-{self._starts}.log"
        self.programs[name] = self.stack.enter_context(started(command, folder, log))
        return self.programs[name]

    def kill(self, name):
        self.programs[name].cut_power()

    def start_server(self, name, port, *command):
        self.start(name, *command).wait_for(lambda: is_listening(port), name)

    def start_redis(self):
        """Returns its URL. It keeps nothing, so a restart loses the queue."""
        port, password = free_port(), secrets.token_hex(8)
        options = "--bind", "127.0.0.1", "--port", port, "--save", "", "--requirepass", password
        self.start_server("redis", port, needs.program("redis-server"), *options)
        return f"redis://:{password}@127.0.0.1:{port}/0"

    def start_worker(self, name, settings, slots):
        write_settings(self.root / name, **settings)
        return self.start(name, ROADLAKE, "worker", "--slots", slots)

    def start_daemon(self):
        return self.start("daemon", ROADLAKE, "up", "--port", free_port())


@contextmanager
def running_cluster(root):
    with ExitStack() as stack:
        yield Cluster(root, stack)


def runs_on(worker, instance):
    """The runs that have started in a live process of this worker."""
    pids = {str(process.pid) for process in worker.family()}
    return [
        run
        for run in instance.get_runs(dg.RunsFilter(statuses=[dg.DagsterRunStatus.STARTED]))
        if TASK_TAG in run.tags
        for entry in instance.all_logs(run.run_id, dg.DagsterEventType.ENGINE_EVENT)
        if entry.message.removeprefix("Started process for run (pid: ").rstrip(").") in pids
    ]
