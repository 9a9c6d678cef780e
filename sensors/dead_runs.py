"""The one rule for dead runs: a run of ours that has been silent too long is ended.

It needs no process of its own, as the sensors apply it when they look for busy lanes. A run that is
ended by mistake costs time, never data: the catalog says what is due until it is done.
"""

import time
from contextlib import suppress

import dagster as dg
import psutil

from platform_defs.resources.sign_of_life import is_ours, process_of

#: Celery's launcher adds it to the runs that it has sent.
TASK_TAG = "dagster-celery/task_id"
SILENCE_S, SILENCE_AT_START_S = 60, 180

_Status = dg.DagsterRunStatus
_STARTING = [_Status.NOT_STARTED, _Status.STARTING]
_UNFINISHED = [_Status.QUEUED, *_STARTING, _Status.STARTED, _Status.CANCELING]


def unfinished_runs(instance: dg.DagsterInstance) -> list[dg.DagsterRun]:
    """Ours that are alive, or wait in Dagster's queue. The dead ones are ended."""
    alive = []
    for record in instance.get_run_records(dg.RunsFilter(statuses=_UNFINISHED)):
        if not is_ours(run := record.dagster_run):
            continue
        # A sign of life updates the run, as a change of its status does.
        silent_s = time.time() - record.update_timestamp.timestamp()
        if run.status == _Status.QUEUED or silent_s < _limit_s(instance, run):
            alive.append(run)
        else:
            _end(instance, run, silent_s)
    return alive


def _limit_s(instance: dg.DagsterInstance, run: dg.DagsterRun) -> float:
    """A team's own launcher may take longer to start a run, and then its instance says so."""
    if run.status in _STARTING:
        return max(SILENCE_AT_START_S, instance.run_monitoring_start_timeout_seconds)
    return SILENCE_S


def _end(instance: dg.DagsterInstance, run: dg.DagsterRun, silent_s: float) -> None:
    state = "No data is lost, and work that is due is asked for again."
    if frozen := process_of(run):  # First, since it may hold the lock on Dagster's database.
        with suppress(psutil.Error):
            frozen.kill()
    if run.status == _Status.CANCELING:
        instance.report_run_canceled(run)
    elif run.status == _Status.STARTING and TASK_TAG in run.tags:  # Workers may just be busy.
        instance.report_run_canceled(run, f"No worker took the run in {silent_s:.0f} s. {state}")
    else:
        instance.report_run_failed(run, f"It gave no sign of life for {silent_s:.0f} s. {state}")
