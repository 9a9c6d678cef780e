"""Are the speeds right when drivers, maps and trackers are not? And are a map's errors found?

python -m benchmarks.real_roads
"""

import os
import tempfile
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import shapely

import roadlake
from benchmarks.costs.releases import releases
from roadlake.maps.osm import read_osm
from roadlake.simulation.fleet import Drive, Fleet
from tests.support import truth
from tests.support.needs import SHARED
from tests.support.planted_errors import KINDS, Untouched

DATA = SHARED / "data"
START = datetime(2025, 9, 2, 12, tzinfo=UTC)
# The matcher's costs were chosen on other maps and seeds.
HELD_OUT, SEED, VEHICLES = ("baltimore-2015", "liechtenstein-2021"), 2024, 200
REAL = {
    "Porto": ("porto-2022", "porto-taxi", 5),
    "Chicago": ("chicago-derived", "chicago-shuttles", 20),
}


def run(release, folder, source, fixes):
    folder.mkdir()
    pq.write_table(
        fixes.select(["vehicle_id", "lon", "lat", "timestamp"]), folder / "fixes.parquet"
    )
    for command in (
        ["init", "."],
        ["map", "add", source],
        ["import", "gps", "fixes.parquet"],
        ["run"],
    ):
        release.roadlake(folder, *command)


def on_its_segments(graph, true, segments):
    """The first release cuts roads at fewer junctions, so one of its segments may be several."""
    places, row = shapely.get_coordinates(shapely.from_wkb(segments["geometry"]), return_index=True)
    places = list(map(tuple, np.rint(places * 1e7).astype(int).tolist()))
    ways, ends = (
        segments["way_id"].to_numpy(),
        segments.select(["from_node", "to_node"]).to_pylist(),
    )
    holder = {
        (ways[row[i]], places[i], places[i + 1]): ends[row[i]]
        for i in np.flatnonzero(row[1:] == row[:-1])
    }

    def renamed(traversal):
        first, last = (
            p[traversal["segment"]] for p in (graph.segment_from_point, graph.segment_to_point)
        )
        line = (
            (graph.point_lon_e7[p], graph.point_lat_e7[p])
            for p in (first, first + np.sign(last - first))
        )
        return traversal | holder.get((traversal["way_id"], *line), {})

    return pa.Table.from_pylist(list(map(renamed, true.to_pylist())), true.schema)


def rough(scratch):
    print("Published metres that nobody drove / speeds off by a quarter / true metres published\n")
    print("| Map | Interval |", " | ".join(releases()), "|")
    for name in HELD_OUT:
        graph = read_osm(source := DATA / f"osm/{name}.osm.pbf")
        for interval_s in (5, 15, 30):
            fleet = Fleet(graph, START, VEHICLES, interval_s, seed=SEED, rough=True)
            drive, cells = fleet.finish(START + timedelta(hours=1)), []
            for release in releases().values():
                run(
                    release,
                    folder := scratch / f"{name}-{interval_s}-{release.name}",
                    source,
                    drive.fixes,
                )
                release.roadlake(folder, "speeds", "-o", "speeds.parquet")
                release.roadlake(
                    folder, "speeds", "--at=now", "--min-vehicles=0", "-o", "all.parquet"
                )
                true = on_its_segments(graph, drive.truth, pq.read_table(folder / "all.parquet"))
                speeds = pq.read_table(folder / "speeds.parquet")
                found = truth.honesty(Drive(drive.fixes, true), speeds, interval_s)
                cells.append(f"{found.invented:.2%} / {found.far_off:.1%} / {found.counted:.1%}")
            print(f"| {name} | {interval_s} s |", " | ".join(cells), "|", flush=True)


def planted(scratch):
    print(
        "\n| 1% of the used roads spoilt |",
        " | ".join(KINDS),
        "| All | False reports added a map |",
    )
    for city, (name, traces, maps) in REAL.items():
        fixes = truth.read_fixes(DATA / f"traces/{traces}.csv.xz")
        untouched = Untouched(DATA / f"osm/{name}.osm.pbf", fixes)
        scores = [untouched.score(scratch / "spoilt.osm.pbf", SEED + seed) for seed in range(maps)]
        counts = Counter(each for score in scores for each in score.found)
        cells = [f"{counts[k, True]} of {counts[k, True] + counts[k, False]}" for k in KINDS]
        share = sum(counts[kind, True] for kind in KINDS) / counts.total()
        added = np.mean([score.added for score in scores])
        label = f"{city}, {maps} maps; {len(untouched.report)} reports untouched"
        print(f"| {label} |", " | ".join(cells), f"| {share:.0%} | {added:.1f} |", flush=True)


def porto(scratch):
    fixes = truth.read_fixes(DATA / "traces/porto-taxi.csv.xz")
    run(releases()["now"], folder := scratch / "porto", DATA / "osm/porto-2022.osm.pbf", fixes)
    with roadlake.open(folder) as project:
        for hour in (4, 9):
            time = datetime.fromisoformat(f"2013-07-01T{hour:02}:00+01:00")
            print(
                f"Porto at {time:%H:%M}: {truth.share_not_flowing(project, time):.0%} not flowing"
            )
        graph = project.maps.graph(project.maps.require_active().id)
        jumps_m = truth.seam_jumps_m(graph, project.matches.read().to_arrow())
    print(f"{(jumps_m > 20).sum()} of {len(jumps_m):,} seams between windows jump over 20 m")


if __name__ == "__main__":
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    with tempfile.TemporaryDirectory(prefix="roadlake-roads-") as folder:
        for part in (porto, planted, rough):
            part(Path(folder))
