"""Each of our runs shows that it is alive, for as long as it works. See `sensors/dead_runs.py`."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta

import dagster as dg
import psutil

from roadlake.base import locks

ALIVE_TAG = "roadlake/alive_at"
_PROCESS_TAG = "roadlake/process"
# Of one core. The threads of Dagster and of Kafka's client use less while they wait.
_BUSY_SHARE = 0.02


def is_ours(run: dg.DagsterRun) -> bool:
    """We asked for it, or its code location holds nothing but our definitions."""
    code = run.job_code_origin.repository_origin.code_pointer if run.job_code_origin else None
    is_tagged = any(tag.startswith("roadlake/") for tag in run.tags)
    return is_tagged or getattr(code, "module", None) == "platform_defs"


def name_process(instance: dg.DagsterInstance, run_id: str) -> None:
    """For a process that does nothing but this run, and so may be ended with it."""
    instance.add_run_tags(run_id, {_PROCESS_TAG: _name_of(psutil.Process())})


def process_of(run: dg.DagsterRun) -> psutil.Process | None:
    """If the run has named one, and it lives."""
    with suppress(KeyError, psutil.Error):
        process = psutil.Process(int((name := run.tags[_PROCESS_TAG]).split()[0]))
        if _name_of(process) == name and process.status() != psutil.STATUS_ZOMBIE:
            return process
    return None


def _name_of(process: psutil.Process) -> str:
    """Ids are used again, so with its start. That counts from the machine's, whatever the clock."""
    return f"{process.pid} {process.create_time() - psutil.boot_time():.2f}"


@contextmanager
def showing_life(
    instance: dg.DagsterInstance, run: dg.DagsterRun, idle_limit: Callable[[], timedelta]
) -> Iterator[None]:
    """A run that neither computes nor logs for `idle_limit` hangs, and falls silent."""
    used_s, worked_at = 0.0, time.time()

    def sign() -> None:
        with suppress(Exception):  # A database that is down may be back for the next one.
            instance.add_run_tags(run.run_id, {ALIVE_TAG: f"{datetime.now(UTC):%F %T} UTC"})

    def hangs() -> bool:
        nonlocal used_s, worked_at
        before_s, used_s = used_s, _cpu_s() - time.thread_time()
        if used_s - before_s > _BUSY_SHARE * locks.beat_s():
            worked_at = time.time()
            return False
        (newest,) = instance.get_records_for_run(run.run_id, limit=1, ascending=False).records
        return time.time() - max(worked_at, newest.timestamp) > idle_limit().total_seconds()

    def beat() -> None:
        with suppress(Exception):  # In doubt, it lives.
            if hangs():
                return _give_up(instance, run)
        return sign()

    sign()
    with locks.heartbeat(beat):
        yield


def _give_up(instance: dg.DagsterInstance, run: dg.DagsterRun) -> None:
    """Its locks and its worker's slot must come free. A process that a person started stays."""
    if run.job_code_origin:
        instance.report_run_failed(
            run,
            "The run hung: it neither computed nor logged for `dagster.idle_limit`. No data is "
            "lost, and its work is asked for again. If it was rightly waiting, raise that setting.",
        )
        os._exit(1)


def _cpu_s() -> float:
    """Of this process and the programs that it has started."""
    process = psutil.Process()
    return sum(sum(each.cpu_times()[:4]) for each in [process, *process.children(recursive=True)])
