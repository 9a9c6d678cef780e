"""Do in one process what the sensors and the schedule would, then stop: `roadlake run`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import dagster as dg

from assets.layers import waiting_cells
from assets.partitions import day_key, days_of, span_of
from platform_defs.definitions import DAY_JOB, MAP_JOB, build_definitions, landing_job_name
from platform_defs.instance import PROCESS_TAG, process_mark
from platform_defs.upkeep import upkeep
from roadlake.archive.progress import landing_is_due
from roadlake.errors import RoadlakeError
from roadlake.project import Project
from roadlake.upkeep import upkeep_is_due
from sensors.due_windows import map_is_unreported
from sensors.kafka import cell_keys

_SILENT_CONSOLE = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


@dataclass
class CatchUp:
    """One part that fails does not stop the others; `problems` holds each message once."""

    project: Project
    instance: dg.DagsterInstance
    runs: int = 0
    problems: list[str] = field(default_factory=list)
    failed_checks: dict[str, str] = field(default_factory=dict)

    def run(self, force_upkeep: bool = False) -> None:
        self._load_definitions()
        for layer in self.project.layers:
            with self._noting_problems():
                if (
                    landing_is_due(layer, self.project.kafka, wait_for_flush=False)
                    if self.project.is_streamed(layer.name)
                    else any(waiting_cells(layer, self._days, self.instance))
                ):
                    self._execute(landing_job_name(layer.name))
        if days_of(self.project) != self._days:
            self._load_definitions()
        if self.project.maps.active() and self.project.settings.matching.layer in self._layers:
            self._match_and_load()
        if force_upkeep or upkeep_is_due(self.project):
            with self._noting_problems():
                self._execute(upkeep.name)
        for layer in self.project.layers:
            with self._noting_problems():
                while any(waiting_cells(layer, self._days, self.instance)):
                    self._execute(
                        landing_job_name(layer.name), asset_selection=cell_keys(layer.name)
                    )

    def _load_definitions(self) -> None:
        self._days, self._layers = days_of(self.project), self.project.settings.layers
        self._definitions = build_definitions(self.project.folder).get_repository_def()

    def _match_and_load(self) -> None:
        if map_is_unreported(self.project, self.instance):
            self._execute(MAP_JOB)
        with self._noting_problems():
            self.project.loads.notice_losses()
        known = span_of(self._days)
        for day in self.project.result_sets.due_days():
            with self._noting_problems():
                if known.start <= day < known.end:
                    self._execute(DAY_JOB, partition_key=day_key(day))

    def _execute(self, job: str, **what: Any) -> None:
        self.runs += 1
        result = self._definitions.get_job(job).execute_in_process(
            _SILENT_CONSOLE, self.instance, tags={PROCESS_TAG: process_mark()}, **what
        )
        for check in result.get_asset_check_evaluations():
            if not check.passed:
                counts = ", ".join(f"{name} {n.value:,}" for name, n in check.metadata.items())
                name = f"{check.asset_key.to_user_string()} {what.get('partition_key', '')}".strip()
                self.failed_checks[f"{check.check_name} of {name}"] = counts

    @contextmanager
    def _noting_problems(self) -> Iterator[None]:
        try:
            yield
        except RoadlakeError as error:
            if str(error) not in self.problems:
                self.problems.append(str(error))
