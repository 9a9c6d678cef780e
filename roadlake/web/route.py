"""Routes between two places, over HTTP."""

from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.responses import JSONResponse
from pydantic import AwareDatetime

from roadlake.web.access import OpenProject
from roadlake.web.openapi import route_fields
from roadlake.web.speeds import Profile, Time

router = APIRouter(tags=["traffic"])

Place = Annotated[str, Query(description="`LON,LAT`, within 500 m of a road.")]
_ANSWER = {
    "description": "JSON, or 404 if no legal way leads from the start to the end.",
    "content": {"application/json": {"schema": route_fields()}},
}


@router.get("/route", responses={200: _ANSWER}, openapi_extra={"x-example-from": "route/example"})
def route(
    project: OpenProject,
    start: Place,
    end: Place,
    at: Time = None,
    time: Annotated[AwareDatetime | None, Query(description="Another name for `at`.")] = None,
    min_vehicles: Annotated[
        int, Query(ge=0, le=10**6, description="Speeds that rest on fewer are not used.")
    ] = 1,
    profile: Profile = "car",
) -> JSONResponse:
    """The fastest legal way between two places, and how long it takes."""
    from roadlake.traffic.route_ends import parse_place  # Numba is slow to import.

    places = parse_place("start", start), parse_place("end", end)
    found = project.of_profile(profile).routes.between(*places, at or time, min_vehicles)
    return JSONResponse(found.to_json())


@router.get("/route/example", include_in_schema=False)
def example(project: OpenProject) -> dict[str, str]:
    """For `/docs`: no fixed places would lie on every project's map."""
    from roadlake.simulation.destinations import usual_trip  # Numba is slow to import.

    places = usual_trip(project.maps.graph(project.maps.require_active().id))
    start, end = (f"{lon:.5f},{lat:.5f}" for lon, lat in places)
    return {"start": start, "end": end}
