"""Choose places on a map that lie apart, and draw zones around those where vehicles park."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import shapely

from roadlake.maps.earth import EQUATOR_RADIUS_M, to_lon_lat
from roadlake.maps.graph import RoadGraph

_ZONE_KINDS = "depot", "market", "warehouse", "hospital", "works"
_ZONE_REACH_M, _ZONE_MARGIN_M = 250, 100


def places_of(graph: RoadGraph, segments: np.ndarray) -> np.ndarray:
    """Halfway between the ends of each, as rows of `earth.to_xyz_m`."""
    ends = graph.segment_from_point[segments], graph.segment_to_point[segments]
    return np.mean([graph.point_xyz_cm[points] for points in ends], axis=0) / 100


def spread_out(places: np.ndarray, count: int, apart_m: float) -> np.ndarray:
    """The numbers of the first `count` places that are not near one that was chosen before."""
    chosen, is_free = list[int](), np.ones(len(places), bool)
    while len(chosen) < count and is_free.any():
        chosen.append(int(is_free.argmax()))
        is_free &= np.linalg.norm(places - places[chosen[-1]], axis=1) > apart_m
    return np.array(chosen, int)


def write_zones(graph: RoadGraph, truth: pa.Table, path: Path) -> None:
    """GeoJSON of the places where most vehicles parked, each named after its street."""
    parked = truth["segment"].to_numpy()[truth["parked_s"].to_numpy() > 0]
    # On a very large map, no trip may have ended yet.
    segments = parked if len(parked) else truth["segment"].to_numpy()[:1]
    places = places_of(graph, segments)
    is_near = np.linalg.norm(places[:, None] - places, axis=2) < _ZONE_REACH_M
    order = np.argsort(-is_near.sum(axis=1), kind="stable")
    apart_m = 3 * (_ZONE_REACH_M + _ZONE_MARGIN_M)
    centres = order[spread_out(places[order], len(_ZONE_KINDS), apart_m)]
    features = []
    for kind, centre in zip(_ZONE_KINDS, centres, strict=False):
        street = graph.names[graph.road_name[graph.segment_road[segments[centre]]]].as_py()
        name = f"{street or 'The'} {kind}"
        outline = _around(places[is_near[centre]]).__geo_interface__
        features.append({"type": "Feature", "properties": {"name": name}, "geometry": outline})
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))


def _around(places: np.ndarray) -> shapely.Geometry:
    lon, lat = to_lon_lat(places)
    degree_m = np.radians(EQUATOR_RADIUS_M) * np.array([np.cos(np.radians(lat[0])), 1])
    hull = shapely.multipoints(np.column_stack([lon, lat]) * degree_m).convex_hull
    outline = hull.buffer(_ZONE_MARGIN_M, quad_segs=3)
    return shapely.transform(outline, lambda corners: (corners / degree_m).round(6))
