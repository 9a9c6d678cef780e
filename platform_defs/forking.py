"""Start each run as a fork of a process that has done the importing, which takes seconds.

That process opens no project, database or connection. A run loads the definitions, the settings
and the user's code by itself, and what it leaks or breaks ends with it.
"""

import multiprocessing
import threading
from contextlib import suppress
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

import dagster as dg
import psutil
from dagster._core.instance.ref import InstanceRef
from dagster._core.launcher import LaunchRunContext
from dagster._grpc.impl import core_execute_run
from dagster._utils import get_run_crash_explanation
from dagster._utils.hosted_user_process import recon_job_from_origin
from dagster._utils.interrupts import capture_interrupts

from platform_defs.resources.sign_of_life import name_process, process_of

_processes = multiprocessing.get_context("forkserver")
# Starting a process also collects the exit codes of the others, each of which is sent only once.
_collecting = threading.Lock()


class ForkingLauncher(dg.DefaultRunLauncher):
    def launch_run(self, context: LaunchRunContext) -> None:
        run_id = context.dagster_run.run_id
        _processes.set_forkserver_preload(["platform_defs.preloaded"])
        process = _processes.Process(target=_execute, args=[self._instance.get_ref(), run_id])
        with _collecting:
            process.start()
        threading.Thread(target=self._see_to_its_end, args=[process, run_id], daemon=True).start()

    def terminate(self, run_id: str) -> bool:
        """The UI calls this, in another process than the one that launched."""
        if (run := self._instance.get_run_by_id(run_id)) is None or run.is_finished:
            return False
        if run.job_code_origin is None:  # It is part of a `roadlake run`.
            return bool(super().terminate(run_id))
        self._instance.report_run_canceling(run)
        # A run that has not named its process yet will see its status.
        if process := process_of(self._instance.get_run_by_id(run_id) or run):
            with suppress(psutil.NoSuchProcess):
                process.terminate()
        return True

    def _see_to_its_end(self, process: BaseProcess, run_id: str) -> None:
        """Only to be quick: the sensors end a run that is silent."""
        wait([process.sentinel])
        with _collecting:
            process.join()
        if (run := self._instance.get_run_by_id(run_id)) is None or run.is_finished:
            return
        if run.status == dg.DagsterRunStatus.CANCELING:
            self._instance.report_run_canceled(run)
        elif not process_of(run):  # Otherwise the process that it was forked from has ended.
            cause = get_run_crash_explanation("The run's process", process.exitcode or 0)
            self._instance.report_run_failed(run, cause)


def _execute(instance_ref: InstanceRef, run_id: str) -> None:
    with capture_interrupts(), dg.DagsterInstance.from_ref(instance_ref) as instance:
        name_process(instance, run_id)
        run = instance.get_run_by_id(run_id)
        if run and run.job_code_origin and run.status == dg.DagsterRunStatus.STARTING:
            job = recon_job_from_origin(run.job_code_origin)
            # Dagster has put the error into the run's log.
            with suppress(Exception, KeyboardInterrupt, dg.DagsterExecutionInterruptedError):
                for _ in core_execute_run(job, run, instance, inject_env_vars=False):
                    pass
