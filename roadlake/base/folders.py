"""Folders that cannot be written to, and what stands in for them."""

import os
import shutil
import tempfile
import weakref
from pathlib import Path


def is_read_only(path: Path) -> bool:
    """Of a path that does not exist: whether it could not be made."""
    nearest = next(each for each in (path, *path.absolute().parents) if each.exists())
    return not os.access(nearest, os.W_OK)


def scratch_folder(user: object) -> Path:
    """A temporary folder that lasts as long as its user does."""
    folder = Path(tempfile.mkdtemp(prefix="roadlake-"))
    weakref.finalize(user, shutil.rmtree, folder, ignore_errors=True)
    return folder
