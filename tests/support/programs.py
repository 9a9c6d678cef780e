"""Start a long-running program, and see that it leaves nothing behind."""

import os
import signal
import subprocess
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil

from tests.support import needs
from tests.support.processes import wait_for


@dataclass
class Program:
    process: subprocess.Popen
    log: Path

    @property
    def output(self):
        return self.log.read_text()

    def wait_for(self, condition, what, seconds=400):
        def holds():
            assert self.process.poll() is None, self.output
            return condition()

        return wait_for(holds, seconds, what)

    def wait_for_text(self, text):
        self.wait_for(lambda: text in self.output, repr(text))

    def family(self):
        """Every live process that the program started, orphans included."""
        members = []
        psutil.process_iter.cache_clear()  # Process ids come round again.
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if os.getsid(process.pid) == self.process.pid and process.status() != "zombie":
                    members.append(process)
        return members

    def press_ctrl_c(self):
        os.killpg(self.process.pid, signal.SIGINT)
        return self.process.wait(120)

    def cut_power(self):
        while members := self.family():
            for process in members:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        self.process.wait()


@contextmanager
def started(command, folder, log, env=None):
    needs.full_run("a server")
    with log.open("w") as out:
        process = subprocess.Popen(
            list(map(str, command)),
            cwd=folder,
            env=os.environ | (env or {}),
            stdout=out,
            stderr=out,
            start_new_session=True,
        )
    program = Program(process, log)
    try:
        yield program
    finally:
        program.cut_power()


def graphql(port, query, **variables):
    """None while the server is not up."""
    with suppress(httpx.TransportError):
        address = f"http://127.0.0.1:{port}/graphql"
        body = {"query": query, "variables": variables}
        reply = httpx.post(address, json=body, timeout=120, trust_env=False).json()
        assert "errors" not in reply, reply
        return reply["data"]
    return None
