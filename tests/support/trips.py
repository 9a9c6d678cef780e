"""Errors of predicted trip times, on days that a profile has not seen."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from roadlake.base.clock import DAY_MS, Period
from roadlake.project import Project
from roadlake.roads.results import Results
from roadlake.traffic.forecast import FORGOTTEN_MS, forecasts
from roadlake.traffic.training import train_profile
from roadlake.traffic.week import slots_of
from roadlake.traffic.window_speeds import split_windows
from tests.support.projects import import_fixes, write_settings

_LONGEST_TRIP_MS = 15 * 60_000
_SHORTEST_TRIP_M = 1000
# With the default settings, a window's speeds are known this long after it starts.
_KNOWN_AFTER_MS = 8 * 60_000


def read_fixes(path):
    fixes = pd.read_csv(path, dtype={"vehicle_id": str})
    fixes["timestamp"] = pd.to_datetime(fixes["timestamp"], unit="s", utc=True)
    return pa.Table.from_pandas(fixes)


def held_out_errors(folder, map_file, fixes, trained_share):
    """A row per trip of the later days: `true_s`, and by how many seconds each method is off."""
    times = pd.to_datetime(fixes["timestamp"].to_pandas()).dt.as_unit("ms").astype("int64").values
    days = np.unique(times // DAY_MS)
    cut_ms = int(days[round(len(days) * trained_share)]) * DAY_MS
    with Project(write_settings(folder)) as project:
        project.maps.add(map_file)
        active = project.result_sets.require_active()
        model = project.speeds.model(active)
        _measure(project, fixes.filter(times < cut_ms))
        train_profile(project.result_sets, active, project.maps, project.settings.traffic)
        history = pa.concat_tables(model.measured(Period())).to_pandas()
        _measure(project, fixes.filter(times >= cut_ms))
        later = pa.concat_tables(model.measured(Period(cut_ms)))
        results = Results(project.lake, active)
        pieces = pa.concat_tables(map(results.read, results.parts("pieces", Period(cut_ms))))
        return _errors(model, history, later, _steps(pieces))


def _measure(project, fixes):
    import_fixes(project, fixes)
    project.pipeline.run("matched")
    project.pipeline.run("measured")


def _steps(pieces):
    """Each segment driven. A trip is what one vehicle drove in a quarter of an hour."""
    lists = ("segments", "measured_m", "measured_s", "entry_time")
    steps = pd.DataFrame({name: pc.list_flatten(pieces[name]).to_numpy() for name in lists})
    steps["vehicle"] = pieces["vehicle_id"].take(pc.list_parent_indices(pieces["segments"]))
    steps["ms"] = steps["entry_time"].dt.as_unit("ms").astype("int64")
    steps["quarter"] = steps["ms"] // _LONGEST_TRIP_MS * _LONGEST_TRIP_MS
    return steps


def _errors(model, history, later, steps):
    graph, profile, window_ms = model.graph, model.profile(), model.result_set.window_ms
    default_mps = graph.segment_speed_mps.astype(float)
    sums = history.groupby("segment")[["distance_m", "duration_s"]].sum().query("distance_m > 0")
    mean_mps = default_mps.copy()
    mean_mps[sums.index] = sums["distance_m"] / sums["duration_s"]
    starts = later["window_start"].cast(pa.int64()).to_numpy()
    rows = []
    for quarter, driven in steps.groupby("quarter"):
        (slot,) = slots_of([quarter], profile.zone)
        known = (starts <= quarter - _KNOWN_AFTER_MS) & (starts > quarter - 2 * FORGOTTEN_MS)
        middle = quarter + _LONGEST_TRIP_MS // 2
        windows = split_windows([later.filter(known)])
        (live,) = forecasts(profile, windows, window_ms, [middle], now_ms=quarter)
        methods = {
            "road-class default": default_mps,
            "segment mean": mean_mps,
            "profile": graph.segment_length_m / profile.typical_s(slot),
            "profile and live data": live.speed_kmh / 3.6,
        }
        for _, trip in driven.groupby("vehicle"):
            metres, true_s = trip["measured_m"].values, trip["measured_s"].sum()
            if metres.sum() >= _SHORTEST_TRIP_M:
                guesses = {n: (metres / mps[trip["segments"]]).sum() for n, mps in methods.items()}
                rows.append({"true_s": true_s} | {n: s - true_s for n, s in guesses.items()})
    return pd.DataFrame(rows)
