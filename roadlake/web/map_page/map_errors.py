"""The route behind the map page's view of where the base map is wrong."""

import shapely
from fastapi import APIRouter, Response

from roadlake.operations.map_errors import kept_map_errors
from roadlake.web.map_page.answers import as_json, feature, rows_of
from roadlake.web.map_page.inputs import OfProfile

router = APIRouter()


@router.get("/errors")
def errors(view: OfProfile) -> Response:
    """GeoJSON of what `roadlake map errors` lists. If `is_stale`, a later call will know more."""
    report, is_stale = kept_map_errors(view)
    features = [feature(shapely.from_wkb(row.pop("geometry")), row) for row in rows_of(report)]
    graph = view.maps.graph(view.result_sets.require_active().map_id)
    about = {"is_openstreetmap": graph.has_osm_ids, "is_stale": is_stale}
    return as_json({"type": "FeatureCollection", "features": features} | about)
