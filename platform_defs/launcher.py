"""Send the runs that are meant for workers to Celery, and start all others on this machine."""

from functools import cached_property

import dagster as dg
import redis
from dagster._core.launcher import LaunchRunContext
from dagster_celery.launcher import CeleryRunLauncher
from kombu.exceptions import KombuError

from platform_defs.sensors.watch import TASK_TAG, WORKER_TAG
from roadlake.errors import ServiceError

_REPLY_S = 2


class WorkerLauncher(CeleryRunLauncher):
    # Dagster's check trusts a task's stored state, which says "started" for ever after a kill.
    # `roadlake up` asks the workers themselves.
    supports_check_run_worker_health = False
    supports_resume_run = False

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

    def held(self, task_ids: set[str]) -> set[str]:
        """Those of these tasks that wait in the queue, or that a live worker has."""
        try:
            with redis.Redis.from_url(str(self.broker), socket_timeout=_REPLY_S) as broker:
                # Celery keeps a list for each priority.
                lists = broker.scan_iter(f"{self.default_queue}*", count=1000, _type="list")
                waiting = str([broker.lrange(name, 0, -1) for name in lists])
            replies = self.celery.control.inspect(timeout=_REPLY_S).query_task(*task_ids) or {}
        except (redis.RedisError, KombuError, OSError):
            raise ServiceError(
                "The Redis server of `dagster.workers` cannot be used. Nothing is lost: the work "
                "waits for it."
            ) from None
        return {id for id in task_ids if id in waiting}.union(*replies.values())

    @cached_property
    def _local(self) -> dg.DefaultRunLauncher:
        launcher = dg.DefaultRunLauncher()
        launcher.register_instance(self._instance)
        return launcher
