"""Send the runs that are meant for workers to Celery, and start all others on this machine."""

from functools import cached_property

from dagster._core.launcher import LaunchRunContext
from dagster_celery.launcher import CeleryRunLauncher

from platform_defs.forking import ForkingLauncher
from platform_defs.sensors.dead_runs import TASK_TAG
from platform_defs.sensors.watch import WORKER_TAG


class WorkerLauncher(CeleryRunLauncher):
    def launch_run(self, context: LaunchRunContext) -> None:
        if WORKER_TAG in context.dagster_run.tags:
            super().launch_run(context)
        else:
            self._local.launch_run(context)

    def terminate(self, run_id: str) -> bool:
        run = self._instance.get_run_by_id(run_id)
        if run is None or run.is_finished or TASK_TAG not in run.tags:
            return bool(self._local.terminate(run_id))
        self._instance.report_run_canceled(run)
        return super().terminate(run_id)

    @cached_property
    def _local(self) -> ForkingLauncher:
        launcher = ForkingLauncher()
        launcher.register_instance(self._instance)
        return launcher
