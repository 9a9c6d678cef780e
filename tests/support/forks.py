"""Run Python in a process of its own, forked from one that has imported the slow libraries.

Nothing of roadlake is imported before the fork, so a missing import of ours still shows.
"""

import atexit
import gc
import json
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from importlib import import_module
from pathlib import Path

_LIBRARIES = [
    *("alembic.command", "boto3", "confluent_kafka.admin", "dagster", "duckdb", "httpx"),
    *("dagster._core.storage.sqlite_storage", "dagster._core.execution.execute_in_process"),
    *("numba", "pandas", "psycopg", "pyarrow.compute", "pyarrow.csv", "pyarrow.dataset"),
    *("pyarrow.parquet", "pydantic", "pyogrio", "shapely", "sqlalchemy.dialects.postgresql"),
    *("fastavro", "fsspec", "lark", "msgspec", "psutil", "pyproj", "tenacity", "typer", "yaml"),
    "upath.core",
]
_idle = []


def forked_python(code, *arguments, cwd):
    """Like `subprocess.run` of `python -c`, with the output captured as text."""
    parent = _take_parent()
    with tempfile.TemporaryDirectory() as folder:
        argv, outputs = [*map(str, arguments)], [f"{folder}/out", f"{folder}/err"]
        try:
            print(json.dumps([code, argv, str(cwd), dict(os.environ), outputs]), file=parent.stdin)
            status = int(parent.stdout.readline())
        except BaseException:  # Such as a test's time limit.
            _end(parent)
            raise
        _idle.append(parent)
        return subprocess.CompletedProcess(argv, status, *(Path(o).read_text() for o in outputs))


def _take_parent():
    with suppress(IndexError):
        return _idle.pop()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    parent = subprocess.Popen([sys.executable, "-P", __file__], start_new_session=True, **pipes)
    atexit.register(_end, parent)
    return parent


def _end(parent):
    if parent.poll() is None:
        os.killpg(parent.pid, signal.SIGKILL)
        parent.communicate()


def _serve():
    for name in _LIBRARIES:
        import_module(name)
    import_module("numba.core.registry").cpu_target.target_context.refresh()
    gc.freeze()
    for request in sys.stdin:
        if not (child := os.fork()):
            return _become(*json.loads(request))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    return None


def _become(code, arguments, folder, environment, outputs):
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for descriptor, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), descriptor)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = ["roadlake", *arguments]
    exec(code, {"__name__": "__main__"})


if __name__ == "__main__":
    _serve()
