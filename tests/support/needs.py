"""Skip a test that lacks a program or data set, and name what is missing."""

import os
import shutil
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
#: The public data sets, laid out as in docs/testing.md.
SHARED = Path(os.environ.get("ROADLAKE_DATA") or REPOSITORY.parent / "shared").resolve()
#: Set by `--quick`.
is_quick = False


def missing(what):
    if os.environ.get("ROADLAKE_TESTS_MUST_RUN"):
        pytest.fail(f"needs {what}")
    pytest.skip(f"needs {what}")


def full_run(what):
    """Each helper that starts a server or another program says so here, so no test needs a mark."""
    if is_quick:
        pytest.skip(f"needs {what}")


def shared(relative):
    full_run("a data set")
    if not (path := SHARED / relative).exists():
        missing(f"{relative} in the folder that ROADLAKE_DATA names; see docs/testing.md")
    return path


def program(name, *folders):
    full_run(f"the program {name}")
    path = os.pathsep.join([os.environ["PATH"], *map(str, folders)])
    return shutil.which(name, path=path) or missing(f"the program {name}")
