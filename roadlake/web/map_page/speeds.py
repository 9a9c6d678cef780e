"""Routes behind the map page's view of speeds. Times are milliseconds since 1970."""

import threading
from functools import lru_cache, partial
from typing import Annotated, Any

import numpy as np
import shapely
from fastapi import APIRouter, Query, Response

from roadlake.base.clock import DAY_MS, Period
from roadlake.maps.graph import RoadGraph
from roadlake.project import Project
from roadlake.traffic.forecast import FORGOTTEN_MS, Forecast
from roadlake.traffic.model import TrafficModel
from roadlake.traffic.selection import in_use
from roadlake.traffic.stored import profile_id
from roadlake.traffic.timeline import segment_quarters
from roadlake.traffic.week import SLOT_MS, slots_of
from roadlake.web.map_page.drawing import bands_of, name_layer, speed_layer
from roadlake.web.map_page.inputs import (
    ClickZoom,
    Index,
    Lat,
    LocalDay,
    Lon,
    OfProfile,
    Time,
    Zoom,
)
from roadlake.web.map_page.picking import Spot, segment_at, spot_under
from roadlake.web.map_page.vector_tiles import RoadShapes

router = APIRouter()

# A page asks for many tiles at once, and they all need the same things worked out.
_working = threading.Lock()
_shapes = lru_cache(3)(RoadShapes)


@router.get("/speeds/{z}/{x}/{y}", response_class=Response)
def speed_tile(project: OfProfile, z: Zoom, x: Index, y: Index, time: Time) -> Response:
    """A vector tile of roads, grouped by their speed against free flow."""
    traffic = _forecast(project, time)
    graph = traffic.profile.graph
    lines = shapes_of(graph).in_tile(z, x, y).among(graph, partial(in_use, graph, traffic.vehicles))
    return as_tile(speed_layer(lines, traffic), name_layer(graph, lines, z))


@router.get("/nearest")
def nearest(
    project: OfProfile,
    lon: Lon,
    lat: Lat,
    zoom: ClickZoom,
    time: Time,
    band: Annotated[int | None, Query(description="That of the line under the pointer.")] = None,
) -> Spot | None:
    """The place and bearing on the road under a click, if there is one."""
    traffic = _forecast(project, time)
    graph = traffic.profile.graph

    def is_wanted(segments: np.ndarray) -> np.ndarray:
        is_shown = in_use(graph, traffic.vehicles, segments)
        return is_shown if band is None else is_shown & (bands_of(traffic, segments) == band)

    return spot_under(shapes_of(graph), lon, lat, zoom, is_wanted)


@router.get("/road")
def road(
    project: OfProfile,
    lon: Lon,
    lat: Lat,
    time: Time,
    day: LocalDay,
    bearing: Annotated[int | None, Query(ge=0, le=360)] = None,
) -> dict[str, Any] | None:
    """The segment at a spot, at a time, with its day beside its profile."""
    traffic = _forecast(project, time)
    graph = traffic.profile.graph
    is_shown = partial(in_use, graph, traffic.vehicles)
    if (found := segment_at(shapes_of(graph), lon, lat, bearing, is_shown)) is None:
        return None
    segment, spot = found
    (described,) = traffic.described(np.array([segment])).to_pylist()
    starts = np.arange(*day, SLOT_MS)
    (week_kmh,), _ = traffic.profile.weeks(np.array([segment]))
    typical_kmh = week_kmh[slots_of(starts, traffic.profile.zone)].round(1)
    opposite = graph.segment_opposite[segment]
    return described | {
        "time": time,
        "spot": spot,
        "geometry": shapely.from_wkb(described["geometry"]).__geo_interface__,
        "is_two_way": bool(opposite >= 0 and is_shown(opposite)),
        "typical": list(zip(starts.tolist(), typical_kmh.tolist(), strict=True)),
        "measured": segment_quarters(_model_at(project, time), segment, day),
    }


def shapes_of(graph: RoadGraph) -> RoadShapes:
    with _working:
        return _shapes(graph)


def as_tile(*layers: bytes) -> Response:
    return Response(b"".join(layers), media_type="application/vnd.mapbox-vector-tile")


def _model_at(project: Project, time: int) -> TrafficModel:
    return project.speeds.model(project.result_sets.serving_at(time))


def _forecast(project: Project, time: int) -> Forecast:
    sets, ours = project.result_sets, (model := _model_at(project, time)).result_set
    days = sets.days(ours, Period(time - FORGOTTEN_MS - ours.window_ms - DAY_MS + 1, time + 1))
    measured = sum(day.versions["measured"] for day in days)
    depends_on = measured, profile_id(sets, ours), time > project.lake.catalog.now_ms()
    with _working:
        return _cached_forecast(model, time, depends_on)


@lru_cache(4)
def _cached_forecast(model: TrafficModel, time: int, _depends_on: object) -> Forecast:
    return next(model.forecasts([time]))
