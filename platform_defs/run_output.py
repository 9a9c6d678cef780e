"""Keep what a run prints for the UI, and nothing for a run that prints nothing."""

import multiprocessing
import sys
from collections.abc import Generator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from dagster._core.execution.compute_logs import redirect_to_file
from dagster._core.storage.compute_log_manager import CapturedLogContext
from dagster._core.storage.local_compute_log_manager import LocalComputeLogManager
from dagster._serdes import ConfigurableClassData


class RunOutput(LocalComputeLogManager):
    @classmethod
    def from_config_value(cls, inst_data: ConfigurableClassData | None, config_value: Any) -> Self:
        return cls(inst_data=inst_data, **config_value)

    @contextmanager
    def capture_logs(self, log_key: Sequence[str]) -> Generator[CapturedLogContext, None, None]:
        out, err, complete = self._files(log_key)
        if multiprocessing.parent_process() is None:
            # Dagster's way starts four processes, to show the output in the terminal too.
            with super().capture_logs(log_key) as context:
                yield context
        else:
            out.parent.mkdir(parents=True, exist_ok=True)
            with redirect_to_file(sys.stdout, out), redirect_to_file(sys.stderr, err):
                yield CapturedLogContext(log_key)
            complete.touch()
        if not (out.stat().st_size or err.stat().st_size):
            for file in (out, err, complete):
                file.unlink()
            with suppress(OSError):  # They hold the output or the results of other steps.
                out.parent.rmdir()
                out.parent.parent.rmdir()

    def is_capture_complete(self, log_key: Sequence[str]) -> bool:
        out, _, complete = self._files(log_key)
        return complete.exists() or not out.exists()

    def _files(self, log_key: Sequence[str]) -> list[Path]:
        return [Path(self.get_captured_local_path(log_key, e)) for e in ("out", "err", "complete")]
