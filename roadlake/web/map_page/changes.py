"""Routes behind the map page's view of how two base maps differ."""

import threading
from functools import lru_cache
from typing import Any

from fastapi import APIRouter, Response

from roadlake.maps.change.diff import UNCHANGED, MapDiff
from roadlake.maps.change.differences import nearest_change
from roadlake.operations.promotion import pair_to_compare
from roadlake.roads.base_maps import Maps
from roadlake.settings.choices import VehicleProfile
from roadlake.web.access import OpenProject
from roadlake.web.map_page.answers import as_json
from roadlake.web.map_page.drawing import change_layer, name_layer
from roadlake.web.map_page.inputs import ClickZoom, Index, Lat, Lon, OfProfile, Zoom
from roadlake.web.map_page.picking import roads_under
from roadlake.web.map_page.speeds import as_tile, shapes_of

router = APIRouter(prefix="/changes")

_comparing = threading.Lock()


@router.get("")
def changes(project: OpenProject, profile: VehicleProfile = "car") -> dict[str, Any]:
    """The two maps that `roadlake map diff` would compare, and the kilometres that differ.

    With one map only, `old` and `kilometres` are null.
    """
    if len(project.maps.all()) < 2:
        return {"old": None, "new": project.maps.require_active(), "kilometres": None}
    old, new = pair_to_compare(project, [])
    diff = _diff(project.of_profile(profile).maps, old.id, new.id)
    return {"old": old, "new": new, "kilometres": diff.kilometres}


@router.get("/{old}/{new}/at")
def change_at(
    project: OfProfile, old: str, new: str, lon: Lon, lat: Lat, zoom: ClickZoom
) -> Response:
    """How the road under a click differs, or null if there is none."""
    diff = _diff(project.maps, old, new)
    near = (roads_under(shapes_of(graph), lon, lat, zoom) for graph in (diff.old, diff.new))
    found = nearest_change(diff, *near)
    return as_json(found and found._asdict())


@router.get("/{old}/{new}/{z}/{x}/{y}", response_class=Response)
def change_tile(project: OfProfile, old: str, new: str, z: Zoom, x: Index, y: Index) -> Response:
    """A vector tile of the new map's roads, and of the old map's where they differ."""
    diff = _diff(project.maps, old, new)
    before, after = (
        shapes_of(graph).in_tile(z, x, y).among(graph, graph.segment_is_open.take)
        for graph in (diff.old, diff.new)
    )
    old_status = diff.old_status
    (differing,) = (old_status[diff.old.road_first_segment[before.road]] != UNCHANGED).nonzero()
    return as_tile(
        change_layer("old", diff.old, before.take(differing), old_status),
        change_layer("new", diff.new, after, diff.new_status),
        name_layer(diff.new, after, z),
    )


def _diff(maps: Maps, old: str, new: str) -> MapDiff:
    ids = maps.find(old).id, maps.find(new).id
    with _comparing:
        return _worked_out(maps, *ids)


@lru_cache(1)
def _worked_out(maps: Maps, old_id: str, new_id: str) -> MapDiff:
    diff = maps.diff(old_id, new_id)
    _ = diff.kilometres
    return diff
