"""How time and memory grow with the data: `python -m benchmarks.growth`.

A simulated fleet's file goes through `roadlake import` and `roadlake run`, all assets included.
"""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path

from roadlake.simulation.town import write_town
from tests.support.projects import ROADLAKE, roadlake, write_settings

_VEHICLES, _INTERVAL_S = 2000, 5


def measured(folder: Path, *arguments: str) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds and peak megabytes."""
    began = time.perf_counter()
    process = subprocess.Popen([ROADLAKE, *arguments], cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, arguments
    return time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def pipeline(fixes: int) -> tuple[float, float, float]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = write_settings(Path(scratch))
        write_town(folder / "town.osm.pbf")
        roadlake(folder, "map", "add", "town.osm.pbf")
        fleet = ["--vehicles", _VEHICLES, "--duration", f"{fixes // _VEHICLES * _INTERVAL_S} s"]
        roadlake(folder, "simulate", *fleet, "--start", "2025-06-03T06:00Z", "-o", "fixes.csv")
        steps = measured(folder, "import", "gps", "fixes.csv"), measured(folder, "run")
    wall_s, cpu_s, megabytes = zip(*steps, strict=True)
    return sum(wall_s), sum(cpu_s), max(megabytes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fixes", type=int, default=2_000_000, help="and ten times as many")
    fixes = parser.parse_args().fixes
    pipeline(_VEHICLES * 10)  # Compiles the matcher, if that is still to do.
    small, large = pipeline(fixes), pipeline(10 * fixes)
    for count, (wall_s, cpu_s, megabytes) in ((fixes, small), (10 * fixes, large)):
        print(f"{count:>12,} fixes: {wall_s:6.1f} s, {cpu_s:6.1f} CPU-s, {megabytes:5.0f} MB")
    print(
        f"Time grew {large[0] / small[0]:.1f} times, and CPU time {large[1] / small[1]:.1f} times."
    )


if __name__ == "__main__":
    main()
