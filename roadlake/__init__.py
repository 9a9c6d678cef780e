"""The engine and its public Python API."""

import os
from typing import TYPE_CHECKING

from roadlake.base.cores import limit_thread_pools

if TYPE_CHECKING:
    from roadlake.project import Project

limit_thread_pools()


def open(folder: str | os.PathLike[str] | None = None) -> "Project":
    """Open the project in `folder`, in `ROADLAKE_PROJECT`, or in the current folder."""
    from roadlake.project import Project  # Importing it here keeps `roadlake --help` quick.

    return Project(folder)
