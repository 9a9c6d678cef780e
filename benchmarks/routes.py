"""Route between the ends of held-out trips, beside OSRM's own estimate, and time a route.

python -m benchmarks.routes
"""

import argparse
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from roadlake.maps.osm import read_osm
from roadlake.project import Project
from roadlake.simulation.town import write_town
from tests.support import held_out_routes as held_out
from tests.support.needs import SHARED
from tests.support.osrm import running_osrm
from tests.support.projects import drive, write_settings
from tests.support.trips import read_fixes

MONDAY = datetime(2025, 6, 2, tzinfo=UTC)
PARTS = "simulator", "taxis", "speed"
FOLDS = 4
#: From the mouth of the river to the eastern edge, and from the north-west to the centre.
ACROSS_PORTO = [((-8.675, 41.150), (-8.565, 41.165)), ((-8.690, 41.180), (-8.585, 41.148))]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=SHARED / "data")
    parser.add_argument("--only", choices=PARTS)
    parser.add_argument("--vehicles", type=int, default=50, help="that drive in Porto for `speed`")
    options = parser.parse_args()
    porto = options.data / "osm/porto-2022.osm.pbf"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if options.only in (None, "simulator"):
            write_town(town := folder / "town.osm.pbf")
            for map_file, rough in [(town, False), (town, True), (porto, False)]:
                simulator(folder / f"{map_file.name}-{rough}", map_file, rough)
        if options.only in (None, "taxis"):
            taxis(folder, porto, read_fixes(options.data / "traces/porto-taxi.csv.xz").to_pandas())
        if options.only in (None, "speed"):
            speed(folder / "speed", porto, options.vehicles)


def learnt(folder, map_file, fixes):
    return held_out.learn(Project(write_settings(folder)), map_file, fixes)


def simulator(folder, map_file, rough):
    graph, cut = read_osm(map_file), MONDAY + timedelta(days=2)
    driven = drive(graph, 3 * 1440, 10, MONDAY, interval_s=10, rough=rough)
    trips = held_out.simulated_trips(graph, driven.truth).query("at >= @cut")
    fixes = driven.fixes.filter(pc.field("timestamp") < cut)
    with learnt(folder, map_file, fixes) as project, running_osrm(map_file) as osrm:
        found = held_out.estimates(project, osrm, trips)
    kind = "Rough simulator" if rough else "Simulator"
    report(f"{kind} on {map_file.name}, the day after two days of 10 vans", found, len(trips))


def taxis(folder, map_file, fixes):
    def learnt_from(name, is_known):
        known = fixes[is_known].drop(columns="trip_id")
        return learnt(folder / name, map_file, pa.Table.from_pandas(known))

    trips, fold = held_out.recorded_trips(fixes), fixes["vehicle_id"].factorize()[0] % FOLDS
    with running_osrm(map_file) as osrm:
        found = []
        for number in range(FOLDS):
            theirs = trips[trips.index.isin(fixes["trip_id"][fold == number])]
            with learnt_from(f"fold-{number}", fold != number) as project:
                found.append(held_out.estimates(project, osrm, theirs))
        report(
            f"Porto's taxis, each held out in one of {FOLDS} folds", pd.concat(found), len(trips)
        )
        cut = trips["at"].quantile(0.6)
        with learnt_from("earlier", fixes["timestamp"] < cut) as project:
            later = trips[trips["at"] >= cut]
            found = held_out.estimates(project, osrm, later)
        report(f"Porto's taxis after {cut:%H:%M}, from the fixes before then", found, len(later))


def report(title, found, trips):
    print(f"\n{title}: {len(found):,} of {trips:,} trips have a route", flush=True)
    ours_s, theirs_s = (held_out.mean_error_s(found, name) for name in ("roadlake_s", "osrm_s"))
    less = 1 - ours_s / theirs_s
    print(f"  mean error {ours_s:.0f} s, and OSRM's {theirs_s:.0f} s: {less:.0%} less")
    for basis, some in [("all", found), *found.groupby("basis")]:
        quicker = (some["true_s"] < some["low_s"]).mean()
        print(
            f"  {basis}: the range holds {held_out.share_in_range(some):.0%} of {len(some):,}, "
            f"and {quicker:.0%} are quicker"
        )


def speed(folder, map_file, vehicles):
    fixes = drive(read_osm(map_file), 1440, vehicles, MONDAY, interval_s=10).fixes
    at = MONDAY + timedelta(hours=8)
    day = [MONDAY + timedelta(minutes=minutes) for minutes in range(0, 1440, 15)]
    print(f"\nAcross Porto, among {len(fixes):,} fixes of one day")
    with learnt(folder, map_file, fixes) as project, running_osrm(map_file) as osrm:
        for start, end in ACROSS_PORTO:

            def ours(start=start, end=end):
                return project.routes.between(start, end, at)

            first_ms, route = cpu_ms(ours, 1), ours()
            print(
                f"  {route.distance_m / 1000:.1f} km: {first_ms:.0f} CPU-ms at first, then "
                f"{cpu_ms(ours):.1f}, or {cpu_ms(lambda: ours().to_json()):.1f} with its JSON; "
                f"{cpu_ms(lambda: route.durations(day), 3):.0f} for {len(day)} departures"  # noqa: B023
            )
            ends = ";".join(f"{lon},{lat}" for lon, lat in (start, end))
            with httpx.Client(trust_env=False) as client:
                address = f"{osrm}/route/v1/car/{ends}?overview=full&annotations=true"
                took = [client.get(address).elapsed.total_seconds() for _ in range(20)]
            print(f"    OSRM over HTTP, by the clock: {1000 * np.median(took):.1f} ms")


def cpu_ms(call, times=30):
    took = []
    for _ in range(times):
        began = time.process_time()
        call()
        took.append(1000 * (time.process_time() - began))
    return np.median(took)


if __name__ == "__main__":
    main()
