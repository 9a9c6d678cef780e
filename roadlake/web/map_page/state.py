"""What all views of the map page need: the project's state, and which times have data.

Times are milliseconds since 1970.
"""

from functools import lru_cache
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Query

from roadlake.archive.totals import totals
from roadlake.base.clock import MINUTE_MS
from roadlake.errors import SettingsError
from roadlake.maps.graph import RoadGraph, per_graph
from roadlake.project import Project
from roadlake.roads.trips.days import total_version
from roadlake.roads.unmatched import unmatched_problem
from roadlake.settings.choices import VehicleProfile
from roadlake.traffic import timeline
from roadlake.traffic.stored import profile_id
from roadlake.web.access import OpenProject
from roadlake.web.map_page.inputs import LocalDay, OfProfile

router = APIRouter()


@router.get("/state")
def state(whole: OpenProject, profile: VehicleProfile | None = None) -> dict[str, Any]:
    """The page asks every few seconds. `version` and `archived` change when there is news."""
    project = whole.of_profile(profile or next(iter(whole.settings.matched_profiles), "car"))
    sets, settings, now = project.result_sets, project.settings, project.lake.catalog.now_ms()
    told = {
        "now": now,
        "profile": project.profile,
        "layers": list(settings.layers),
        "profiles": [view.profile for view in project.by_profile()],
        "background": settings.http.background,
        "archived": [totals(layer) for layer in project.layers],
    }
    try:
        active = sets.require_active()
    except SettingsError as error:
        return told | {"map": None, "problem": str(error)}
    newest, learnt = timeline.newest_speeds(sets), profile_id(sets, active)
    is_live = newest is not None and timeline.keeps_up(sets, active, newest)
    minute, maps = now - now % MINUTE_MS, [each.id for each in project.maps.all()]
    with project.lake.catalog.read() as tx:
        trips = total_version(tx)
    results = timeline.version(sets), learnt, trips
    return told | {
        "map": {"id": active.map_id},
        "extent": _extent(project.maps.graph(active.map_id)),
        "bounds": _bounds(project, active.id, learnt),
        "timezone": project.speeds.zone(active),
        "history_days": settings.traffic.history_days,
        "newest": newest and newest + active.window_ms,
        "is_live": is_live,
        # With no speeds at all, the day of the newest fixes says why.
        "latest": minute if is_live else newest or sets.newest_measured(active) or minute,
        "version": "-".join(map(str, [*results, *maps])),
    }


@router.get("/day")
def day(project: OfProfile, period: LocalDay) -> dict[str, Any]:
    """Distance driven and mean speed for each quarter-hour, and why fixes found no road."""
    sets = project.result_sets
    return {
        "quarters": [quarter._asdict() for quarter in timeline.quarters(sets, period)],
        "problem": unmatched_problem(timeline.fix_totals(sets, period)),
    }


@router.get("/calendar")
def calendar(
    project: OfProfile, month: Annotated[str, Query(pattern=r"^(19[7-9]|2\d\d)\d-(0[1-9]|1[0-2])$")]
) -> dict[str, Any]:
    """The local days of a month that have fixes or speeds, and the time of the first speeds."""
    sets, (year, number) = project.result_sets, map(int, month.split("-"))
    days = timeline.local_days(sets, year, number, project.speeds.zone())
    return {"days": days, "first": timeline.oldest_speeds(sets)}


@per_graph
def _extent(graph: RoadGraph) -> list[float]:
    return _around(graph, slice(None), 0)


@lru_cache(4)
def _bounds(project: Project, _set_id: str, _profile_id: str | None) -> list[float]:
    """Around most of what was driven, so that one long trip does not make the rest tiny."""
    profile = project.speeds.model(project.result_sets.require_active()).profile()
    graph, driven = profile.graph, profile.driven["segment"].to_numpy()
    points = graph.segment_from_point[driven] if len(driven) > 100 else slice(None)
    return _around(graph, points, 0.005)


def _around(graph: RoadGraph, points: np.ndarray | slice, left_out: float) -> list[float]:
    places = np.column_stack([graph.point_lon_e7[points], graph.point_lat_e7[points]]) / 1e7
    return np.quantile(places, [left_out, 1 - left_out], axis=0, method="nearest").ravel().tolist()
