"""The route behind the map page's view of where the archive has records."""

import shapely
from fastapi import APIRouter, Response

from roadlake.archive.whereabouts import kept_whereabouts
from roadlake.web.access import OpenProject
from roadlake.web.map_page.answers import as_json, feature

router = APIRouter()


@router.get("/coverage")
def coverage(project: OpenProject, layer: str) -> Response:
    """GeoJSON of the tiles that hold a layer's records, and its `total`.

    A record counts in each tile that it touches. If `is_estimate`, the tiles' counts come from a
    sample. If `is_stale`, a later call will know more.
    """
    found, is_stale = kept_whereabouts(project.layer(layer))
    features = [feature(shapely.box(*tile.pop("bounds")), tile) for tile in map(dict, found.tiles)]
    about = {"total": found.total, "bounds": found.bounds, "is_estimate": found.is_estimate}
    return as_json(
        {"type": "FeatureCollection", "features": features, "is_stale": is_stale} | about
    )
