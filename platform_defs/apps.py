"""The apps part of the definitions."""

import dagster as dg

from platform_defs.part import Part
from roadlake.project import Project


def add_apps(part: Part, project: Project, days: dg.DailyPartitionsDefinition) -> None:
    pass
