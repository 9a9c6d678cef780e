"""What `dagster.database` and `dagster.workers` change in Dagster's own settings.

Secrets reach Dagster's processes through the environment, so its files and UI only name them.
"""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from platform_defs.sensors.dead_runs import SILENCE_AT_START_S
from roadlake.errors import SettingsError
from roadlake.project import Project
from roadlake.settings.project import ProjectSettings

CELERY = {
    # A worker takes a run only when it has a free slot.
    "worker_disable_prefetch": True,
    # Redis would hand an unacknowledged run out again after an hour. `dead_runs` does that job.
    "task_acks_late": False,
    # By then its run is canceled, and another is asked for.
    "task_annotations": {"*": {"expires": SILENCE_AT_START_S}},
    # The outcome is in Dagster's database.
    "task_ignore_result": True,
    # As on one machine, each run has a new process, and so reads the settings anew.
    "worker_max_tasks_per_child": 1,
    "worker_redirect_stdouts": False,
    "broker_connection_max_retries": None,
}


def shared_settings(project: Project, home: Path) -> dict[str, Any]:
    """The sections to put over those of `dagster.yaml`."""
    ours, sections = project.settings.dagster, dict[str, Any]()
    if ours.workers:
        _check_sharing(project.settings)
        sections["run_launcher"] = {
            "module": "platform_defs.launcher",
            "class": "WorkerLauncher",
            "config": {
                "broker": _from_environment("ROADLAKE_BROKER", ours.workers.get_secret_value()),
                "backend": None,
                "default_queue": queue_of(project),
                "config_source": CELERY,
            },
        }
    if ours.database:
        url = ours.database.get_secret_value().replace("postgres://", "postgresql://", 1)
        named = _from_environment("ROADLAKE_INSTANCE_DATABASE", url)
        sections["storage"] = {"postgres": {"postgres_url": named}}
        if project.settings.storage.startswith("s3://"):
            sections["compute_logs"] = _logs_in_bucket(project.settings, home)
    return sections


def queue_of(project: Project) -> str:
    """Projects can share a Redis server, and no worker gets the runs of another catalog."""
    return f"roadlake-{project.id}"


def _check_sharing(settings: ProjectSettings) -> None:
    needs = {
        "`catalog` to a PostgreSQL URL": settings.catalog,
        "`dagster.database` to a PostgreSQL URL": settings.dagster.database,
        "`storage` to s3://bucket/prefix": settings.storage.startswith("s3://"),
    }
    if lacking := [need for need, is_met in needs.items() if not is_met]:
        raise SettingsError(
            "dagster.workers: workers cannot reach this machine's disk. Nothing was started.\n"
            f"Set {', and '.join(lacking)}."
        )
    if not (find_spec("dagster_celery") and find_spec("redis")):
        raise SettingsError("dagster.workers needs an extra: pip install 'roadlake[workers]'")


def _logs_in_bucket(settings: ProjectSettings, home: Path) -> dict[str, Any]:
    bucket, _, prefix = settings.storage.removeprefix("s3://").partition("/")
    config: dict[str, Any] = {"bucket": bucket, "prefix": f"{prefix}/dagster"}
    config |= {"local_dir": str(home / "storage"), "skip_empty_files": True}
    if settings.s3.endpoint_url:
        config["endpoint_url"] = _from_environment("ROADLAKE_LOGS_URL", settings.s3.endpoint_url)
    # Dagster's log manager takes these from the environment only.
    session = {"AWS_PROFILE": settings.s3.profile, "AWS_DEFAULT_REGION": settings.s3.region}
    os.environ.update({name: value for name, value in session.items() if value})
    module = "dagster_aws.s3.compute_log_manager"
    return {"module": module, "class": "S3ComputeLogManager", "config": config}


def _from_environment(name: str, value: str) -> dict[str, str]:
    os.environ[name] = value
    return {"env": name}
