"""Disks that are really full or read-only, even for root. Only one process sees each mount."""

import subprocess
import sys

from tests.support import needs


def mounting(mount, folder, *command, cwd=None):
    """A command that sees `folder` mounted with these arguments of `mount`."""
    alone = [needs.program("unshare"), "--map-root-user", "--mount"]
    if subprocess.run([*alone, "true"], capture_output=True).returncode:
        needs.missing("the right to make a mount namespace")
    script = f'mount {mount} "$0" && cd "$1" && shift && exec "$@"'
    arguments = map(str, [folder, cwd or folder, *command])
    return [*alone, "sh", "-c", script, *arguments]


def with_mount(*arguments, cwd=None):
    return subprocess.run(mounting(*arguments, cwd=cwd), capture_output=True, text=True)


def read_only(folder, *command, cwd=None):
    return with_mount('--bind -o ro "$0"', folder, *command, cwd=cwd)


def on_small_disk(folder, function, *arguments):
    """Call a test module's function with an empty folder on a disk of 32 MB."""
    folder.mkdir()
    call = f"{function.__name__}(Path({str(folder)!r}), *{arguments!r})"
    code = f"from pathlib import Path; from {function.__module__} import *; {call}"
    done = with_mount(
        "-t tmpfs -o size=32m none", folder, sys.executable, "-c", code, cwd=needs.REPOSITORY
    )
    assert done.returncode == 0, done.stderr


def fill(folder):
    """To the last byte."""
    with (folder / "filler").open("ab", buffering=0) as file:
        try:
            while True:
                file.write(bytes(4096))
        except OSError:
            return
