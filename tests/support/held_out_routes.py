"""Trips that a project has not seen, beside what it and OSRM say of the way between their ends."""

import httpx
import numpy as np
import pandas as pd
import shapely

from roadlake.errors import InputError
from roadlake.maps.earth import to_xyz_m
from roadlake.maps.segments import describe_segments
from roadlake.operations import publishing
from roadlake.traffic.usual import UsualRange
from tests.support.projects import import_fixes

_SHORTEST_M = 1000
_NO_RANGE = UsualRange(np.nan, np.nan, 0, "none", 0)


def learn(project, map_file, fixes):
    project.maps.add(map_file)
    import_fixes(project, fixes)
    return catch_up(project)


def catch_up(project):
    """All that routes rest on."""
    project.pipeline.run("matched")
    project.pipeline.run("measured")
    project.pipeline.trips.run()
    publishing.train(project, project.result_sets.active())
    return project


def simulated_trips(graph, truth):
    """From each place where a vehicle parked to the next."""
    stops = truth.to_pandas().query("parked_s > 0").sort_values(["vehicle_id", "entered"])
    before, after = stops["stopped"] - stops["entered"], stops["left"] - stops["resumed"]
    lines = shapely.from_wkb(describe_segments(graph, stops["segment"].values)["geometry"])
    places = shapely.line_interpolate_point(lines, before / (before + after), normalized=True)
    stops["place"] = list(map(tuple, shapely.get_coordinates(places)))
    following = stops.groupby("vehicle_id").shift(-1)
    columns = stops["place"], following["place"], stops["resumed"], following["stopped"]
    return _trips(pd.concat(columns, axis=1, keys=["start", "end", "at", "arrival"]).dropna())


def recorded_trips(fixes):
    """From the first to the last fix of each `trip_id`."""
    fixes = fixes.assign(place=list(zip(fixes["lon"], fixes["lat"], strict=True)))
    ends = {"start": ("place", "first"), "end": ("place", "last")}
    times = {"at": ("timestamp", "first"), "arrival": ("timestamp", "last")}
    return _trips(fixes.sort_values("timestamp").groupby("trip_id").agg(**ends, **times))


def found_trips(trips):
    """Of rows as `project.trips` gives them."""
    ends = {
        end: list(zip(trips[f"{end}_lon"], trips[f"{end}_lat"], strict=True))
        for end in ("start", "end")
    }
    return _trips(trips.assign(at=trips["start"], arrival=trips["end"], **ends))


def _trips(trips):
    """Without round trips, whose ends say nothing of their length."""
    start_m, end_m = (to_xyz_m(*np.array(trips[end].tolist()).T) for end in ("start", "end"))
    trips["true_s"] = (trips["arrival"] - trips["at"]).dt.total_seconds()
    return trips[np.linalg.norm(end_m - start_m, axis=1) >= _SHORTEST_M].sort_values("at")


def estimates(project, osrm, trips):
    """A row for each trip that has a route."""
    rows = []
    # OSRM drops a connection after some hundred requests.
    with httpx.Client(trust_env=False, headers={"Connection": "close"}) as client:
        for trip in trips.itertuples():
            try:
                route = project.routes.between(trip.start, trip.end, trip.at.to_pydatetime())
            except InputError:
                continue
            ends = ";".join(f"{lon},{lat}" for lon, lat in (trip.start, trip.end))
            if theirs := client.get(f"{osrm}/route/v1/car/{ends}").json().get("routes"):
                seconds = {"roadlake_s": route.duration_s, "osrm_s": theirs[0]["duration"]}
                rows.append({"true_s": trip.true_s} | seconds | vars(route.usual or _NO_RANGE))
    return pd.DataFrame(rows)


def mean_error_s(found, column):
    return (found[column] - found["true_s"]).abs().mean()


def share_in_range(found):
    return found["true_s"].between(found["low_s"], found["high_s"]).mean()
