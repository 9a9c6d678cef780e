"""Routes between two places, over HTTP."""

from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.responses import JSONResponse
from pydantic import AwareDatetime

from roadlake.settings.choices import VehicleProfile
from roadlake.web.access import OpenProject

router = APIRouter(tags=["traffic"])

Place = Annotated[str, Query(description="longitude,latitude")]


@router.get("/route")
def route(
    project: OpenProject,
    start: Place,
    end: Place,
    at: Annotated[AwareDatetime | None, Query(description="With a zone. Left out: now.")] = None,
    time: Annotated[AwareDatetime | None, Query(description="Another name for `at`.")] = None,
    min_vehicles: Annotated[int, Query(ge=0, le=10**6)] = 1,
    profile: VehicleProfile = "car",
) -> JSONResponse:
    """The fastest legal way, with its `duration_s`, `distance_m`, `usual` range and `geometry`."""
    from roadlake.traffic.route_ends import parse_place  # Numba is slow to import.

    places = parse_place("start", start), parse_place("end", end)
    found = project.of_profile(profile).routes.between(*places, at or time, min_vehicles)
    return JSONResponse(found.to_json())
