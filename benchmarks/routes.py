"""Route between the ends of held-out trips, beside OSRM's own estimate, and time a route.

python -m benchmarks.routes
"""

import argparse
import tempfile
import time
from datetime import UTC, datetime, timedelta
from functools import partial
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
from tests.support import stops, truth
from tests.support.needs import SHARED
from tests.support.osrm import running_osrm
from tests.support.projects import drive, import_fixes, write_settings
from tests.support.trips import read_fixes

MONDAY = datetime(2025, 6, 2, tzinfo=UTC)
PARTS = "simulator", "taxis", "shuttles", "speed"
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
            taxis(folder, porto, options.data / "traces/porto-taxi.csv.xz")
        if options.only in (None, "shuttles"):
            chicago = options.data / "osm/chicago-derived.osm.pbf"
            shuttles(folder, chicago, options.data / "traces/chicago-shuttles.csv.xz")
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


def taxis(folder, map_file, traces):
    def learnt_from(name, is_known):
        known = fixes[is_known].drop(columns="trip_id")
        return learnt(folder / name, map_file, pa.Table.from_pandas(known))

    fixes, whole = read_fixes(traces).to_pandas(), truth.read_fixes(traces)
    vehicles = fixes["vehicle_id"].unique()
    fares = held_out.recorded_trips(fixes)
    fares["vehicle_id"] = fixes.groupby("trip_id")["vehicle_id"].first()
    trips, _ = stops.trips_and_stops(whole, stops.pieces_of(read_osm(map_file), whole))
    kinds = {"fares": fares, "trips from stop to stop": held_out.found_trips(trips)}
    with running_osrm(map_file) as osrm:
        found = {kind: [] for kind in kinds}
        for fold in range(FOLDS):
            theirs = vehicles[fold::FOLDS]
            with learnt_from(f"fold-{fold}", ~fixes["vehicle_id"].isin(theirs)) as project:
                for kind, rows in kinds.items():
                    unseen = rows[rows["vehicle_id"].isin(theirs)]
                    found[kind].append(held_out.estimates(project, osrm, unseen))
        for kind, rows in kinds.items():
            title = f"Porto's {kind}, each taxi held out in one of {FOLDS} folds"
            report(title, pd.concat(found[kind]), len(rows))
        cut = fares["at"].quantile(0.6)
        with learnt_from("earlier", fixes["timestamp"] < cut) as project:
            later = fares[fares["at"] >= cut]
            found = held_out.estimates(project, osrm, later)
        report(f"Porto's fares after {cut:%H:%M}, from the fixes before then", found, len(later))


def shuttles(folder, map_file, traces):
    fixes = read_fixes(traces)
    trips = held_out.recorded_trips(fixes.to_pandas().assign(trip_id=fixes["vehicle_id"]))
    cut = trips["at"].median().floor("D")
    known, later = fixes.filter(pc.field("timestamp") < cut), trips[trips["at"] >= cut]
    with learnt(folder / "shuttles", map_file, known) as project, running_osrm(map_file) as osrm:
        found = held_out.estimates(project, osrm, later)
    report(f"Chicago's shuttles from {cut:%d %B}, from the days before", found, len(later))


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
    live = MONDAY + timedelta(hours=23, minutes=30)
    print(f"\nAcross Porto, among {len(fixes):,} fixes of one day, in CPU-ms")
    with learnt(folder, map_file, fixes.filter(pc.field("timestamp") < live)) as project:
        time_routes(project, MONDAY)
        with running_osrm(map_file) as osrm, httpx.Client(trust_env=False) as client:
            for places in ACROSS_PORTO:
                ends = ";".join(f"{lon},{lat}" for lon, lat in places)
                address = f"{osrm}/route/v1/car/{ends}?overview=full&annotations=true"
                took = [client.get(address).elapsed.total_seconds() for _ in range(20)]
                print(f"  OSRM over HTTP, by the clock: {1000 * np.median(took):.1f}")
        took = []
        for window in range(5):
            since, at = (live + timedelta(minutes=5 * n) for n in (window, window + 1))
            is_new = (since <= pc.field("timestamp")) & (pc.field("timestamp") < at)
            import_fixes(project, fixes.filter(is_new))
            project.pipeline.run("matched")
            project.pipeline.run("measured")
            project.pipeline.trips.run()
            took.append(cpu_ms(partial(project.routes.between, *ACROSS_PORTO[0], at), 1))
        print(f"  the first route after each new window: {np.median(took):.0f}")


def time_routes(project, day):
    departures = [day + timedelta(minutes=minutes) for minutes in range(0, 1440, 30)]
    for places in ACROSS_PORTO:

        def find(hour=8, places=places):
            return project.routes.between(*places, day + timedelta(hours=hour))

        first_ms, route = cpu_ms(find, 1), find()
        over_a_day = partial(route.durations, departures)
        hours = iter(range(1, 24, 3))
        print(
            f"  {route.distance_m / 1000:.1f} km: {first_ms:.0f} at first, then "
            f"{cpu_ms(find):.1f}, or {cpu_ms(lambda: find().to_json()):.1f} with its JSON\n"
            f"    {len(departures)} departures: {cpu_ms(over_a_day, 1):.0f} at first, then "
            f"{cpu_ms(over_a_day, 5):.0f}\n"
            f"    at another hour, with those departures: "
            f"{cpu_ms(lambda: find(next(hours)).durations(departures), 8):.0f}"  # noqa: B023
        )


def cpu_ms(call, times=30):
    took = []
    for _ in range(times):
        began = time.process_time()
        call()
        took.append(1000 * (time.process_time() - began))
    return np.median(took)


if __name__ == "__main__":
    main()
