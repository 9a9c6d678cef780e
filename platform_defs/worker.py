"""A Celery worker that executes a project's runs: `roadlake worker`."""

import logging
import os
import shutil
import socket
from importlib import import_module
from typing import Any

from dagster._grpc.types import ExecuteRunArgs
from dagster._serdes import unpack_value

from platform_defs.instance import prepare_home
from platform_defs.shared_instance import CELERY, queue_of
from roadlake.errors import SettingsError
from roadlake.project import Project

# Runs are forked from the worker, so what it imports once costs them nothing.
_PRELOADED = [
    "dagster_aws.s3",
    "dagster_postgres",
    "platform_defs.launcher",
    "platform_defs.preloaded",
]


def work(project: Project, slots: int) -> None:
    """Until it is stopped. Runs use this folder's settings and caches, not the daemon's."""
    if (broker := project.settings.dagster.workers) is None:
        raise SettingsError(
            "The project has no workers. Set `dagster.workers` to a Redis URL, here and where "
            "`roadlake up` runs."
        )
    home, queue = prepare_home(project), queue_of(project)
    project.lake.catalog.close()  # A connection must not be shared with forked runs.
    os.environ.update(DAGSTER_HOME=str(home), ROADLAKE_PROJECT=str(project.folder))
    logging.getLogger("roadlake").handlers.clear()  # Dagster shows each run's progress.
    for module in _PRELOADED:
        import_module(module)
    from celery.signals import task_postrun
    from dagster_celery.make_app import make_app
    from dagster_celery.tasks import create_execute_job_task

    @task_postrun.connect(weak=False)
    def delete_local_logs(kwargs: dict[str, Any], **_: object) -> None:
        """They are in the bucket now, and pruning does not come to this machine."""
        run_id = unpack_value(kwargs["execute_job_args_packed"], ExecuteRunArgs).run_id
        shutil.rmtree(home / "storage" / run_id, ignore_errors=True)

    app = make_app({"broker": broker.get_secret_value(), "config_source": CELERY})
    create_execute_job_task(app)
    name = f"{os.getpid()}@{socket.gethostname()}"
    print(f"Worker {name} takes up to {slots} runs at a time.  (Ctrl-C stops it)", flush=True)
    options = [f"--hostname={name}", f"--queues={queue}", f"--concurrency={slots}"]
    app.worker_main(["--quiet", "worker", *options, "--without-gossip", "--without-mingle"])
