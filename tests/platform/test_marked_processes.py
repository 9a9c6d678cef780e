"""Process ids come round again, and psutil remembers who had them."""

import os
import signal
import subprocess

import psutil
import pytest

from platform_defs.marked_processes import end_marked
from tests.support.programs import Program


@pytest.fixture
def heir(tmp_path):
    """A process whose id was another's when psutil last looked."""
    env = os.environ | {"MARK": str(tmp_path)}
    with subprocess.Popen(["sleep", "20"], env=env, start_new_session=True) as process:
        (known,) = (each for each in psutil.process_iter() if each.pid == process.pid)
        pid, created = known._ident
        known._ident = pid, created - 100
        yield process
        process.kill()


def test_a_marked_process_is_ended_and_no_other(heir, tmp_path):
    end_marked("MARK", str(tmp_path / "other"))
    assert heir.poll() is None
    end_marked("MARK", str(tmp_path))
    assert heir.wait() == -signal.SIGKILL


def test_a_program_of_the_tests_is_ended(heir, tmp_path):
    Program(heir, tmp_path / "log").cut_power()
    assert heir.returncode == -signal.SIGKILL
