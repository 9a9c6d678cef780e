"""The resource through which assets, jobs and sensors reach a project."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any, Self

import dagster as dg

from platform_defs.resources.sign_of_life import is_ours, showing_life
from roadlake.project import Keeper, Project
from roadlake.settings.storage import S3Access, S3Settings

# Dagster makes the resource anew for each tick.
_keeper = Keeper()


class ProjectResource(dg.ConfigurableResource):
    """Names the project's folder, so that no secret from `roadlake.yaml` shows in the UI."""

    folder: str
    #: An `S3Resource` of dagster-aws, which is too slow to import for projects that have none.
    s3: dg.ResourceDependency[Any] = None  # type: ignore[assignment]

    def open(self) -> Project:
        project = Project(self.folder)
        if self.s3 is not None:
            access = _access(project.settings.s3, self.s3)
            project.settings = project.settings.model_copy(update={"s3": access})
        return project

    def kept_open(self) -> AbstractContextManager[Project]:
        """For sensors, which only ask."""
        return _keeper.open(Path(self.folder), self.open, self.s3 and self.s3.model_dump())

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[Self]:
        instance, run = context.instance, context.run
        with ExitStack() as stack:
            if instance and run and is_ours(run):
                stack.enter_context(showing_life(instance, run, self._idle_limit))
            yield self

    def _idle_limit(self) -> timedelta:
        return Project(self.folder).settings.dagster.idle_limit


def _access(settings: S3Settings, resource: Any) -> S3Access:
    """What the resource sets goes before `s3:`. Its own client has too few connections."""
    given = resource.model_dump(exclude_none=True)
    renamed = {"region_name": "region", "profile_name": "profile"}
    return S3Access(**settings.model_dump() | {renamed.get(k, k): v for k, v in given.items()})
