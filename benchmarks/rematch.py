"""A re-match that carries over, beside a full one: `python -m benchmarks.rematch`.

A simulated fleet drives on Porto. In the new map every id is new, and 1% of the roads, all in
one district, have moved by a few metres.
"""

import argparse
import shutil
import tempfile
import time
from datetime import timedelta
from pathlib import Path

import numpy as np

from roadlake.maps.graph import RoadGraph
from roadlake.maps.osm import read_osm
from roadlake.project import Project
from roadlake.simulation.fleet import Fleet
from tests.support.map_edits import copy_of, share_alike, shifting
from tests.support.needs import SHARED
from tests.support.projects import LAST_WEEK, import_fixes, write_settings

_VEHICLES, _INTERVAL_S = 2000, 5


def district(graph: RoadGraph, share: float) -> tuple[float, float, float, float]:
    """A square that touches this share of the roads, around a junction picked by a fixed seed."""
    lon, lat = graph.point_lon_e7 / 1e7, graph.point_lat_e7 / 1e7
    centre = np.random.default_rng(0).choice(graph.road_first_point[:-1])
    away = np.maximum(abs(lon - lon[centre]), abs(lat - lat[centre]))
    half = np.quantile(np.minimum.reduceat(away, graph.road_first_point[:-1]), share)
    return lon[centre] - half, lat[centre] - half, lon[centre] + half, lat[centre] + half


def cpu_seconds(project: Project) -> tuple[float, float]:
    times = [time.process_time()]
    for stage in ("matched", "measured"):
        project.pipeline.run(stage)
        times.append(time.process_time())
    return times[1] - times[0], times[2] - times[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fixes", type=int, default=5_000_000)
    fixes = parser.parse_args().fixes
    old = SHARED / "data/osm/porto-2022.osm.pbf"
    graph = read_osm(old)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        new = copy_of(old, folder / "new.osm.pbf", True, shifting(*district(graph, 0.01)))
        with Project(write_settings(folder / "base")) as project:
            project.maps.add(old)
            end = LAST_WEEK + timedelta(seconds=fixes // _VEHICLES * _INTERVAL_S)
            import_fixes(project, Fleet(graph, LAST_WEEK, _VEHICLES, _INTERVAL_S).finish(end).fixes)
            cpu_seconds(project)

        seconds, pieces = {}, {}
        for way in ("full", "carrying over"):
            with Project(shutil.copytree(folder / "base", folder / way)) as project:
                result_set = project.result_sets.of_map(project.maps.add(new).id)
                if way == "full":
                    project.result_sets.redo(result_set)
                seconds[way] = cpu_seconds(project)
                project.result_sets.activate(result_set)
                pieces[way] = project.matches.read().to_arrow()

    print(f"{fixes:,} fixes; CPU seconds for stored matches, and with speeds")
    for way, (matches, both) in seconds.items():
        print(f"{way:14} {matches:6.2f} {both:6.2f}")
    ratios = np.divide(seconds["carrying over"], seconds["full"])
    print(f"{'ratio':14} {ratios[0]:6.2f} {ratios[1]:6.2f}")
    print(f"Matched distance alike: {share_alike(*pieces.values()):.4%}")


if __name__ == "__main__":
    main()
