"""What a fleet's everyday events cost, on the first release and now.

python -m benchmarks.costs [WORKLOAD ...]
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from benchmarks.costs import fleet, running
from benchmarks.costs.releases import FIRST, releases
from benchmarks.costs.snapshots import snapshots

#: Each takes a release, an empty folder and the options, and yields names with their figures.
WORKLOADS = {
    "week": fleet.week,
    "trickle": fleet.trickle,
    "tiles": running.tiles,
    "snapshots": snapshots,
    "quiet": running.quiet,
    "vehicles": running.vehicles,
    "large_window": fleet.large_window,
    "large_map": fleet.large_map,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"left out: all of {', '.join(WORKLOADS)}")
    parser.add_argument("--against", default=FIRST, help="a commit; left out: the first release")
    parser.add_argument("--only", help="that commit, or `now`; left out: both")
    parser.add_argument("--minutes", type=float, default=60, help="of a workload under `up`")
    parser.add_argument("--days", type=int, default=365, help="of history, for the snapshots")
    parser.add_argument("--vehicles", type=int, default=2000, help="in `week` and `trickle`")
    options = parser.parse_args()
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    chosen = [
        each for name, each in releases(options.against).items() if options.only in (None, name)
    ]
    print("| Figure |", " | ".join(each.name for each in chosen), "| Ratio |", flush=True)
    for workload in options.workloads or WORKLOADS:
        figures = {}
        for release in chosen:
            with tempfile.TemporaryDirectory(prefix="roadlake-costs-") as folder:
                for name, figure in WORKLOADS[workload](release, Path(folder), options):
                    figures.setdefault(name, []).append(figure)
                    print(f"{release.name}, {workload}: {name}: {figure:,.4g}", file=sys.stderr)
        for name, found in figures.items():
            cells = [f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}" for figure in found]
            ratio = f"{found[1] / found[0]:.3g}" if len(found) == 2 and found[0] else ""
            print(f"| {workload}: {name} |", " | ".join(cells), f"| {ratio} |", flush=True)


if __name__ == "__main__":
    main()
