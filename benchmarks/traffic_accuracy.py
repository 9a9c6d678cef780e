"""Predict the trips of days that the profile has not seen, beside two simple rules.

python -m benchmarks.traffic_accuracy
"""

import argparse
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pyarrow as pa

from roadlake.maps.osm import read_osm
from roadlake.simulation.town import write_town
from tests.support.needs import SHARED
from tests.support.projects import drive
from tests.support.trips import held_out_errors, read_fixes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=SHARED / "data")
    parser.add_argument("--days", type=int, default=10, help="simulated, from a Monday")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shuttles = read_fixes(options.data / "traces/chicago-shuttles.csv.xz")
        chicago = options.data / "osm/chicago-derived.osm.pbf"
        for share in (0.5, 0.7):
            errors = held_out_errors(folder / str(share), chicago, shuttles, share)
            report(f"Chicago shuttles, trained on the first {share:.0%} of days", errors)
        write_town(town := folder / "town.osm.pbf")
        monday, graph = datetime(2025, 6, 2, tzinfo=UTC), read_osm(town)
        fixes = drive(graph, options.days * 1440, 10, monday, interval_s=10).fixes
        fixes = fixes.filter(pa.compute.field("timestamp") < monday + timedelta(options.days))
        errors = held_out_errors(folder / "simulated", town, fixes, 0.7)
        report("Simulator, trained on the first 70% of days", errors)


def report(title, errors):
    print(f"\n{title}: {len(errors):,} trips")
    for method in errors.columns.drop("true_s"):
        off_s = errors[method].abs()
        print(f"  {method:22} {off_s.mean():6.1f} s  {(off_s / errors['true_s']).mean():6.1%}")


if __name__ == "__main__":
    main()
