"""A project's Dagster instance, which `roadlake up` and `roadlake run` share."""

import os
from pathlib import Path

import dagster as dg
import psutil
from filelock import FileLock

from assets.layers import instance_id
from roadlake.project import Project
from roadlake.storage.local import LocalStorage
from sensors.failures import cause_of, has_recovered, recent_failures
from sensors.watch import unfinished_runs

PROCESS_TAG = "roadlake/process"
#: The folder that holds our packages.
INSTALL_FOLDER = Path(__file__).parent.parent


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
        if not (copy := home / "dagster.yaml").exists() or copy.read_bytes() != ours.read_bytes():
            LocalStorage(home).write(copy.name, ours.read_bytes())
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
    """The cause for each job that failed lately and has not succeeded since."""
    with open_instance(project) as instance:
        failed = recent_failures(instance).values()
        return [cause_of(instance, run) for run in failed if not has_recovered(instance, run)]


def _is_alive(mark: str | None) -> bool:
    try:
        return mark is not None and process_mark(int(mark.split()[0])) == mark
    except psutil.NoSuchProcess:
        return False
