"""A project's Dagster instance, which `roadlake up` and `roadlake run` share."""

import os
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import dagster as dg
import psutil
from filelock import FileLock

from assets.layers import instance_id
from roadlake.project import Project
from roadlake.storage.local import LocalStorage
from sensors.watch import unfinished_runs

PROCESS_TAG = "roadlake/process"
#: The folder that holds our packages.
INSTALL_FOLDER = Path(__file__).parent.parent

_LATELY = timedelta(minutes=5)


def dagster_home(project: Project) -> Path:
    return project.state_folder / "dagster"


def open_instance(project: Project) -> dg.DagsterInstance:
    home = dagster_home(project)
    home.mkdir(parents=True, exist_ok=True)
    # A wheel carries the file inside this package; a checkout has it at the top.
    ours = next(
        path
        for folder in (Path(__file__).parent, INSTALL_FOLDER)
        if (path := folder / "dagster.yaml").exists()
    )
    # Two processes that create Dagster's tables at once would fail.
    with FileLock(home / "setup.lock"):
        LocalStorage(home).write("dagster.yaml", ours.read_bytes())
        instance = dg.DagsterInstance.from_config(str(home))
        instance_id(instance)
        instance.all_asset_keys()
        return instance


def process_mark(pid: int | None = None) -> str:
    """With its start time, an id cannot be mistaken for that of a later process."""
    process = psutil.Process(pid or os.getpid())
    return f"{process.pid} {process.create_time():.0f}"


def fail_abandoned_runs(instance: dg.DagsterInstance) -> None:
    """Call it while no daemon runs. What the runs left undone is still due in the catalog."""
    for run in unfinished_runs(instance):
        if not _is_alive(run.tags.get(PROCESS_TAG)):
            instance.report_run_failed(run, "Its process ended before the run did.")


def newest_failures(project: Project) -> list[str]:
    """For each job whose newest finished run failed lately, the cause."""
    ended = [dg.DagsterRunStatus.SUCCESS, dg.DagsterRunStatus.FAILURE]
    lately = dg.RunsFilter(statuses=ended, updated_after=datetime.now(UTC) - _LATELY)
    causes = []
    with dg.DagsterInstance.from_config(str(dagster_home(project))) as instance:
        newest = {run.job_name: run for run in instance.get_runs(lately, ascending=True)}
        for run in (run for run in newest.values() if run.is_failure):
            for entry in instance.all_logs(run.run_id, dg.DagsterEventType.STEP_FAILURE):
                error = entry.get_dagster_event().step_failure_data.error
                message = (error.cause or error).message if error else "see the UI"
                causes.append(re.sub(r"^roadlake\.\S+: ", "", message.strip()))
    return causes


def _is_alive(mark: str | None) -> bool:
    try:
        return mark is not None and process_mark(int(mark.split()[0])) == mark
    except psutil.NoSuchProcess:
        return False
