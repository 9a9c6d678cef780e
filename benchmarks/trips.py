"""Are trips and stops right, and what do they add to a run?

python -m benchmarks.trips [accuracy] [cost]
"""

import sys
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

from benchmarks.costs.releases import Release
from roadlake.maps.osm import read_osm
from roadlake.project import Project
from tests.support import stops, trips, truth
from tests.support.needs import REPOSITORY, SHARED
from tests.support.projects import import_fixes, write_settings

DATA = SHARED / "data"
START = datetime(2025, 9, 2, tzinfo=UTC)
PORTO, TAXIS = DATA / "osm/porto-2022.osm.pbf", DATA / "traces/porto-taxi.csv.xz"
# The limits were chosen on another map, with other seeds. Seconds between fixes, noise, vehicles.
SIMULATED = DATA / "osm/liechtenstein-2021.osm.pbf"
FLEETS = (1, 5, 8), (5, 5, 40), (15, 10, 40), (30, 5, 40), (60, 10, 40)

# The step is timed inside one run: two runs differ by more than it costs. It comes last in its
# job, so the time from its start to the job's end has Dagster's share too.
_TIMED_RUN = """
import time
import dagster as dg
from platform_defs.assets import trips
from roadlake_cli.main import main

began, period_of, execute = [], trips.period_of, dg.JobDefinition.execute_in_process
trips.period_of = lambda context: began.append(time.process_time()) or period_of(context)

def timed(*arguments, **options):
    result = execute(*arguments, **options)
    while began:
        with open("seconds", "a") as log:
            print(time.process_time() - began.pop(), file=log)
    return result

dg.JobDefinition.execute_in_process = timed
main()
"""


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def simulated(graph, interval_s, noise_m, vehicles, hours):
    fleet = stops.WholeTruth(graph, START, vehicles, interval_s, noise_m, seed=2025, rough=True)
    return fleet.finish(START + timedelta(hours=hours))


def accuracy():
    graph = read_osm(SIMULATED)
    header(
        "A day of the rough fleet",
        "Stops over 5 min",
        "Found",
        "False",
        "Distance: median error",
        "worst",
        "worst with a shared id",
    )
    for interval_s, noise_m, vehicles in FLEETS:
        fixes, true = vars(simulated(graph, interval_s, noise_m, vehicles, hours=24)).values()
        rows = stops.trips_and_stops(fixes, stops.pieces_of(graph, fixes))
        scores, counts = stops.against_simulator(*rows, true), fixes[0].to_pandas().value_counts()
        errors, is_shared = scores["distance_errors"], counts > 1.5 * counts.median()
        worst = (max(errors[which], key=abs, default=None) for which in (~is_shared, is_shared))
        row(
            f"{vehicles} vans, every {interval_s} s, {noise_m} m of noise",
            scores["long_stops"],
            f"{scores['found']:.1%}",
            f"{scores['false']:.1%}",
            *("" if error is None else f"{error:+.1%}" for error in (errors.median(), *worst)),
        )
    fixes = truth.read_fixes(TAXIS)
    found, _ = stops.trips_and_stops(fixes, stops.pieces_of(read_osm(PORTO), fixes))
    count, whole, alone = stops.shares_whole(found, trips.read_fixes(TAXIS).to_pandas())
    header("Porto's fares over 1 km", "Come back as one trip", "and that has no other fare")
    row(count, f"{whole:.1%}", f"{alone:.1%}")


def cpu_seconds(map_file, fixes):
    """Of the rest of `roadlake run`, and of its trips."""
    with tempfile.TemporaryDirectory() as scratch:
        with Project(write_settings(folder := Path(scratch))) as project:
            project.maps.add(map_file)
            import_fixes(project, fixes)
        command = [sys.executable, "-c", _TIMED_RUN, "run"]
        whole, _ = Release("now", REPOSITORY).measure(folder, command)
        of_trips = sum(map(float, (folder / "seconds").read_text().split()))
    return whole - of_trips, of_trips


def cost():
    graph = read_osm(SIMULATED)
    header("`roadlake run`", "Fixes", "CPU-s of the rest", "of trips", "Added")
    for name, map_file, fixes in (
        ("Porto's taxis", PORTO, truth.read_fixes(TAXIS)),
        ("200 vans, 8 h, every 5 s", SIMULATED, simulated(graph, 5, 5, 200, hours=8).fixes),
    ):
        rest, of_trips = cpu_seconds(map_file, fixes)
        added = f"{of_trips / rest:.0%}"
        row(name, f"{len(fixes):,}", f"{rest:.1f}", f"{of_trips:.2f}", added)


if __name__ == "__main__":
    for part in (accuracy, cost):
        if part.__name__ in sys.argv or not sys.argv[1:]:
            part()
