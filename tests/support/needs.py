"""Skip a test that lacks a program or data set, and name what is missing."""

import os
import shutil
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
SHARED = REPOSITORY.parent / "shared"


def missing(what):
    if os.environ.get("ROADLAKE_TESTS_MUST_RUN"):
        pytest.fail(f"needs {what}")
    pytest.skip(f"needs {what}")


def shared(relative):
    if not (SHARED / relative).exists():
        missing(f"../shared/{relative}")
    return SHARED / relative


def program(name, *folders):
    path = os.pathsep.join([os.environ["PATH"], *map(str, folders)])
    return shutil.which(name, path=path) or missing(f"the program {name}")
