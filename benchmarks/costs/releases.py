"""Run the same workload on the first release and on this checkout."""

import io
import os
import re
import subprocess
import sys
import tarfile
import time
from dataclasses import dataclass
from pathlib import Path

from tests.support.needs import REPOSITORY

FIRST = "c049379"
_COMMAND = "from roadlake_cli.main import main; main()"


@dataclass(frozen=True)
class Release:
    name: str
    source: Path

    @property
    def env(self):
        """Both use this environment's libraries."""
        return {"PYTHONPATH": str(self.source), "AWS_EC2_METADATA_DISABLED": "true"}

    def command(self, *arguments):
        return [sys.executable, "-c", _COMMAND, *map(str, arguments)]

    def roadlake(self, folder, *arguments):
        return self.measure(folder, self.command(*arguments))

    def measure(self, folder, command):
        """The command's CPU seconds and peak megabytes."""
        options = {"stdout": subprocess.DEVNULL, "env": os.environ | self.env}
        with (folder / "log").open("w+") as log:
            process = subprocess.Popen(command, cwd=folder, stderr=log, **options)
            peak_kb = 0  # The usage's own peak would include that of this process.
            while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
                state = Path(f"/proc/{process.pid}/status").read_text()
                peak_kb = max([peak_kb, *map(int, re.findall(r"VmHWM:\s*(\d+)", state))])
                time.sleep(0.1)
            _, status, usage = ended
            log.seek(0)
            assert status == 0, log.read()
        return usage.ru_utime + usage.ru_stime, peak_kb / 1024


def releases(earlier=FIRST):
    """The earlier one is unpacked from this repository's history."""
    if not (folder := REPOSITORY / "benchmarks/.work" / earlier).exists():
        packed = subprocess.check_output(["git", "archive", earlier], cwd=REPOSITORY)
        with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
            archive.extractall(folder, filter="data")
    return {earlier: Release(earlier, folder), "now": Release("now", REPOSITORY)}
