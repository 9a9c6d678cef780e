"""Time and memory of training a profile: on all days, and after one of them changed.

python -m benchmarks.traffic_training [--days 28]
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks.live import GRID_SIDE
from benchmarks.maps_generated import write_grid
from roadlake.base.clock import DAY_MS, HOUR_MS, to_ms
from roadlake.operations import publishing
from roadlake.project import Project
from roadlake.roads.products import products_of
from roadlake.roads.results import Results
from roadlake.roads.schema import windows
from roadlake.roads.speeds import SPEEDS
from tests.support.projects import write_settings
from tests.support.streets import MONDAY


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=28)
    parser.add_argument("--rows", type=int, default=1_000_000, help="of speeds, a day")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = write_settings(Path(name))
        write_grid(folder / "grid.osm.pbf", GRID_SIDE)
        apart(add_days, folder, range(options.days), options.rows)
        apart(timed, folder, f"train on {options.days} days", publishing.train)
        apart(add_days, folder, [options.days], options.rows)
        apart(timed, folder, "train after one more", publishing.train)
        apart(timed, folder, "export", publishing.export)


def apart(function, *arguments):
    """In a process of its own, so that the peak of memory is its own too."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.apply(function, arguments)


def timed(folder, what, work):
    with Project(folder) as project:
        before_s = time.process_time()
        work(project, project.result_sets.active())
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{what:22} {time.process_time() - before_s:6.1f} CPU s  {peak_mb:5.0f} MB", flush=True)


def add_days(folder, days, rows):
    """Random speeds, stored as if they had been measured."""
    with Project(folder) as project:
        segments = project.maps.add(folder / "grid.osm.pbf").segments
        active = project.result_sets.active()
        for hour in (day * DAY_MS + hour * HOUR_MS for day in days for hour in range(24)):
            rng, count = np.random.default_rng(hour), rows // 24
            starts = to_ms(MONDAY) + hour + np.arange(0, HOUR_MS, active.window_ms)
            due = {"changes": 1, "matched": 1, "measured": 0, "loaded": 0, "sealed": False}
            with project.lake.catalog.write() as tx:
                new = [due | {"result_set": active.id, "start": s} for s in starts.tolist()]
                tx.execute(windows.insert(), new)
            ones = np.ones(count, np.int32)
            columns = [
                np.sort(rng.choice(starts, count)),
                rng.integers(0, segments, count, np.int32),
            ]
            columns += [150.0 * ones, rng.lognormal(3, 0.4, count), ones, ones, ones == 0]
            products = products_of(speeds=pa.table(columns, schema=SPEEDS))
            counters = dict.fromkeys(starts.tolist(), 1)
            Results(project.lake, active).store("measured", counters, [products])


if __name__ == "__main__":
    main()
