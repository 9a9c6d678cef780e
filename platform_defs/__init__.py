"""Dagster definitions, jobs and schedules. `defs` holds those of the current project."""

from typing import Any


def __getattr__(name: str) -> Any:
    """`defs` is built on first use, so that importing this package needs no project."""
    if name != "defs":
        raise AttributeError(name)
    from platform_defs.definitions import build_definitions
    from roadlake.settings.project import project_folder

    globals()[name] = build_definitions(project_folder())
    return globals()[name]
