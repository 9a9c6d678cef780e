"""Decide whether to ask for a run, from the runs that Dagster has.

No run key or cursor is used, since those would treat requested work as done. The catalog says
what is due until it is done; this module only keeps requests from piling up.
"""

import time

import dagster as dg

LANE_TAG = "roadlake/lane"
WORK_TAG = "roadlake/work"

_FIRST_RETRY_S = 5
_LONGEST_WAIT_S = 120
_FAILURES_COUNTED = 6
_UNFINISHED = [
    dg.DagsterRunStatus.QUEUED,
    dg.DagsterRunStatus.NOT_STARTED,
    dg.DagsterRunStatus.STARTING,
    dg.DagsterRunStatus.STARTED,
]


def unfinished_runs(instance: dg.DagsterInstance) -> list[dg.DagsterRun]:
    return list(instance.get_runs(dg.RunsFilter(statuses=_UNFINISHED)))


def busy_lanes(instance: dg.DagsterInstance) -> set[str]:
    """A lane has one run at a time."""
    return {run.tags.get(LANE_TAG, "") for run in unfinished_runs(instance)}


def is_backing_off(instance: dg.DagsterInstance, work: str) -> bool:
    """Each failure in a row doubles the wait before the same work is asked for again."""
    newest = instance.get_run_records(dg.RunsFilter(tags={WORK_TAG: work}), limit=_FAILURES_COUNTED)
    outcomes = [record.dagster_run.is_success for record in newest]
    failures = [*outcomes, True].index(True)
    if not failures:
        return False
    wait_s = min(_FIRST_RETRY_S * 2 ** (failures - 1), _LONGEST_WAIT_S)
    return time.time() < (newest[0].end_time or 0) + wait_s
