"""Routes behind the map page's view of one vehicle. The guard treats them as the archive."""

from functools import lru_cache

import shapely
from fastapi import APIRouter, Response

from roadlake.archive.layer import Layer
from roadlake.base.clock import Period
from roadlake.project import Project
from roadlake.roads.vehicle_day import REASONS, VehicleDays
from roadlake.roads.vehicle_search import VehicleSearch
from roadlake.settings.choices import VEHICLE_PROFILES
from roadlake.web.map_page.answers import MOST_FOUND, as_json, rows_of
from roadlake.web.map_page.inputs import OfProfile, Text, Time

router = APIRouter(prefix="/vehicles")


@router.get("")
def vehicles(view: OfProfile, text: Text) -> Response:
    """The vehicles whose id holds the text, best first, and when each was last seen."""
    found = _search_of(view).find(text, MOST_FOUND)
    return as_json(found, may_be_stored=False)


@router.get("/day")
def vehicle_day(view: OfProfile, text: Text, since: Time, until: Time) -> Response:
    """The trips, stops, fixes and matched paths of the vehicle whose id is the text."""
    days = VehicleDays(view.result_sets, view.maps, view.trip_days, _layers_of(view))
    day = days.read(text, Period(since, until))
    paths = rows_of(day.paths)
    for path in paths:
        path["coordinates"] = shapely.get_coordinates(shapely.from_wkb(path.pop("geometry")))
    content = {
        "trips": day.trips.drop_columns(["vehicle_id", "profile"]),
        "stops": day.stops.drop_columns(["vehicle_id", "profile"]),
        "fixes": dict(zip(day.fixes.column_names, day.fixes.columns, strict=True)),
        "reasons": REASONS,
        "paths": paths,
        "bounds": day.bounds,
    }
    return as_json(content, may_be_stored=False)


@lru_cache(len(VEHICLE_PROFILES))
def _search_of(view: Project) -> VehicleSearch:
    return VehicleSearch(view.trip_days, _layers_of(view))


def _layers_of(view: Project) -> list[Layer]:
    return list(map(view.layer, view.settings.matched_layers(view.profile)))
