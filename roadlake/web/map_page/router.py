"""All routes of the map page."""

from fastapi import APIRouter

from roadlake.web.map_page import (
    changes,
    coverage,
    map_errors,
    route,
    search,
    speeds,
    state,
    vehicles,
)

router = APIRouter(prefix="/map", tags=["map page"])
for part in (state, speeds, route, search, vehicles, map_errors, changes, coverage):
    router.include_router(part.router)
