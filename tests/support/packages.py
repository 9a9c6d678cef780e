"""Packages that are too large, or pin too much, to be installed beside roadlake."""

import shutil
import subprocess
import sys

from filelock import FileLock

from tests.support import needs

_WORK = needs.REPOSITORY / "benchmarks" / ".work"


def installed_apart(requirement, *options):
    """The folder into which it was installed, now or by an earlier run."""
    folder = _WORK / requirement.replace("==", "-")
    draft = _WORK / f"{folder.name}.draft"
    _WORK.mkdir(exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            shutil.rmtree(draft, ignore_errors=True)
            pip = [sys.executable, "-m", "pip", "install", "--target", draft, *options, requirement]
            if subprocess.run(pip, capture_output=True).returncode:
                needs.missing(f"the package {requirement}")
            draft.rename(folder)
    return folder
