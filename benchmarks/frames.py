"""`roadlake.match` beside the bare matcher, on a million rows and a loaded map, in CPU seconds."""

import argparse
import time
from statistics import median

import geopandas as gpd
import polars as pl

import roadlake
from benchmarks.pipeline import repeated
from roadlake.matching.matcher import match_traces
from roadlake.settings.matching import MatchingSettings
from tests.support import truth
from tests.support.needs import SHARED

_ROWS = 1_000_000
_TRACES = {
    "Baltimore, every second": ("baltimore-car", "baltimore-sim-1s"),
    "Porto taxis, every 15 s": ("porto-2022", "porto-taxi"),
}


def cpu_s(work):
    began = time.process_time()
    work()
    return time.process_time() - began


def compare(map_name, traces, repeats):
    city = roadlake.load_map(SHARED / f"data/osm/{map_name}.osm.pbf")
    fixes = repeated(truth.read_fixes(SHARED / f"data/traces/{traces}.csv.xz"), _ROWS)[:_ROWS]
    frame = fixes.select(["vehicle_id", "lon", "lat", "timestamp"]).to_pandas()
    points = gpd.points_from_xy(frame["lon"], frame["lat"], crs=4326)
    geo = gpd.GeoDataFrame(frame[["vehicle_id", "timestamp"]], geometry=points)
    polars = pl.from_pandas(frame)
    calls = {
        "bare": lambda: match_traces(city.graph("car"), fixes, MatchingSettings()),
        "pandas": lambda: roadlake.match(frame, city),
        "Polars": lambda: roadlake.match(polars, city),
        "GeoPandas": lambda: roadlake.match(geo, city),
        "pandas, with `.paths`": lambda: roadlake.match(frame, city).paths,
    }
    rounds = [{name: cpu_s(call) for name, call in calls.items()} for _ in range(repeats)]
    return {name: median(each[name] for each in rounds) for name in calls}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="of which the median counts")
    rounds = parser.parse_args().rounds
    for name, files in _TRACES.items():
        bare_s = (seconds := compare(*files, rounds)).pop("bare")
        ratios = "; ".join(f"{kind} {s / bare_s:.2f}×" for kind, s in seconds.items())
        print(f"{name}: the bare matcher takes {bare_s:.2f} s; {ratios}", flush=True)


if __name__ == "__main__":
    main()
