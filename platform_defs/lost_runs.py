"""End the runs that nobody works on any more, so that their lanes open again.

A shared instance outlives its workers, and a run cannot report that the database is down.
"""

import time
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, cast

import dagster as dg

from platform_defs.instance import PROCESS_TAG
from platform_defs.sensors.watch import TASK_TAG, WORKER_TAG, unfinished_runs

if TYPE_CHECKING:
    from platform_defs.launcher import WorkerLauncher

# Long enough for a worker to connect again after Redis was down, and for a process to start.
_PATIENCE_S, _PATIENCE_AT_START_S = 30, 180


@dataclass
class LostRuns:
    _missed_since: dict[str, float] = field(default_factory=dict)

    def fail(self, instance: dg.DagsterInstance, local_pids: Collection[int]) -> None:
        """Call it regularly. A run that is ended by mistake costs time, never data."""
        # If this call fails, the outage is not counted against any run.
        before, self._missed_since, now = self._missed_since, {}, time.monotonic()
        runs = [
            run
            for run in unfinished_runs(instance)
            if run.status != dg.DagsterRunStatus.QUEUED and PROCESS_TAG not in run.tags
        ]
        held = _held_tasks(instance, {run.tags[TASK_TAG] for run in runs if TASK_TAG in run.tags})
        for run in runs:
            task = run.tags.get(TASK_TAG)
            pid = None if task else _pid_of(instance, run)
            if task in held or pid in local_pids:
                continue
            since = self._missed_since[run.run_id] = before.get(run.run_id, now)
            is_local = WORKER_TAG not in run.tags
            is_starting = is_local and not pid and run.status == dg.DagsterRunStatus.STARTING
            if now - since >= (_PATIENCE_AT_START_S if is_starting else _PATIENCE_S):
                instance.report_run_failed(run, "Its process or worker ended before the run did.")


def _held_tasks(instance: dg.DagsterInstance, task_ids: set[str]) -> set[str]:
    if not task_ids or isinstance(instance.run_launcher, dg.DefaultRunLauncher):
        return set()
    return cast("WorkerLauncher", instance.run_launcher).held(task_ids)


def _pid_of(instance: dg.DagsterInstance, run: dg.DagsterRun) -> int | None:
    for entry in instance.all_logs(run.run_id, dg.DagsterEventType.ENGINE_EVENT):
        if pid := entry.get_dagster_event().engine_event_data.metadata.get("pid"):
            return int(str(pid.value))
    return None
