"""Routes behind the speed map's views of archive coverage and of a map change."""

import threading
from functools import lru_cache
from typing import Any

import shapely
from fastapi import APIRouter, Response

from roadlake.archive.index import tiling_of
from roadlake.archive.reading import totals_by_tile
from roadlake.errors import InputError
from roadlake.maps.change.diff import UNCHANGED, MapDiff
from roadlake.operations.promotion import pair_to_compare
from roadlake.roads.base_maps import Maps
from roadlake.web.access import OpenProject
from roadlake.web.drawing import change_layer, name_layer
from roadlake.web.map_inputs import Index, Zoom
from roadlake.web.speed_map import as_tile, shapes_of

router = APIRouter(prefix="/map", tags=["speed map"])

_MOST_TILES = 5000
_comparing = threading.Lock()


@router.get("/coverage")
def coverage(project: OpenProject, layer: str) -> dict[str, Any]:
    """GeoJSON of the tiles that hold a layer's records; coarser ones if they are too many.

    A file whose records touch several tiles counts in each.
    """
    if (attribute := project.layer(layer).index.tile) is None:
        raise InputError(f"The layer {layer} has no tile in its index.")
    tiling = tiling_of(attribute)
    features = [
        {
            "type": "Feature",
            "geometry": shapely.box(*tiling.bounds(number)).__geo_interface__,
            "properties": {"tile": str(tiling.label(number))} | totals,
        }
        for number, totals in totals_by_tile(project.layer(layer), _MOST_TILES).items()
    ]
    return {"type": "FeatureCollection", "features": features}


@router.get("/changes")
def changes(project: OpenProject) -> dict[str, Any]:
    """The two maps that `roadlake map diff` would compare, and the kilometres that differ."""
    project.result_sets.require_active()
    old, new = pair_to_compare(project, [])
    return {"old": old, "new": new, "kilometres": _diff(project.maps, old.id, new.id).kilometres}


@router.get("/changes/{old}/{new}/{z}/{x}/{y}", response_class=Response)
def change_tile(project: OpenProject, old: str, new: str, z: Zoom, x: Index, y: Index) -> Response:
    """A vector tile of the new map's roads, and of the old map's where they differ."""
    diff = _diff(project.maps, project.maps.find(old).id, project.maps.find(new).id)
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


def _diff(maps: Maps, old_id: str, new_id: str) -> MapDiff:
    with _comparing:
        return _worked_out(maps, old_id, new_id)


@lru_cache(1)
def _worked_out(maps: Maps, old_id: str, new_id: str) -> MapDiff:
    diff = maps.diff(old_id, new_id)
    _ = diff.kilometres
    return diff
