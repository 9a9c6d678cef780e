"""Put the start and the end of a route on the roads."""

from collections.abc import Sequence

import numpy as np

from roadlake.errors import InputError
from roadlake.maps.earth import to_xyz_m
from roadlake.maps.extent import is_outside
from roadlake.maps.graph import RoadGraph
from roadlake.maps.rules import COPY, OPEN
from roadlake.maps.runs import expand_runs
from roadlake.maps.vehicles import VEHICLES
from roadlake.matching.kernels.candidates import NEARBY, nearby_roads
from roadlake.matching.kernels.compiling import kernel
from roadlake.matching.kernels.geometry import Xyz
from roadlake.matching.kernels.records import Network
from roadlake.matching.network import network_of
from roadlake.traffic.router import Spots

#: Longitude and latitude.
Place = Sequence[float]

_FURTHEST_M = 500.0
# A place beside the roads, as GPS gives it, may mean any that is up to twice as far as the nearest.
_LEAST_DOUBT_M, _MOST_DOUBT_M = 0.5, 10.0
# The nearest road may be a cut-off scrap. One that is a little further then takes its place.
_FURTHER_M, _COST_S_PER_M = 100.0, 100_000.0
_MOST_ROADS = 256
_EXAMPLE = "Write longitude and latitude in degrees, like -8.61,41.15."


def parse_place(name: str, text: str) -> Place:
    try:
        lon, lat = map(float, text.strip("[]() ").replace(",", " ").split())
    except ValueError:
        raise InputError(f"{name} {text!r} is not two numbers. {_EXAMPLE}") from None
    return lon, lat


def spots_near(graph: RoadGraph, place: Place, is_end: bool) -> tuple[Spots, np.ndarray]:
    """On the open roads nearest to a place, in each legal direction, and how far each is."""
    name = "end" if is_end else "start"
    lon, lat = place
    (centre_m,) = to_xyz_m(np.array([lon]), np.array([lat]))
    near = _open_roads(graph, centre_m)
    if not len(near):
        raise InputError(_why_no_road(graph, name, lon, lat))
    gap_m = np.sqrt(near["squared_m2"])
    least_m = float(gap_m.min())
    near, gap_m = near[gap_m <= least_m + _FURTHER_M], gap_m[gap_m <= least_m + _FURTHER_M]
    before_m, after_m = (graph.point_offset_m[near["point"] + n].astype(float) for n in (0, 1))
    on_road_m = before_m + near["share"] * (after_m - before_m)
    which, segment, share = _directions(graph, near["road"], on_road_m, is_end)
    radius_m = least_m + min(max(least_m, _LEAST_DOUBT_M), _MOST_DOUBT_M)
    cost_s = np.maximum(gap_m[which] - radius_m, 0) * _COST_S_PER_M
    return Spots(segment, share, cost_s, centre_m, radius_m), gap_m[which]


def _directions(
    graph: RoadGraph, roads: np.ndarray, on_road_m: np.ndarray, is_end: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each legal segment of these roads: which road, the segment, and the place's share."""
    first = graph.road_first_segment[roads]
    which, number = expand_runs(graph.road_first_segment[roads + 1] - first)
    segment = first[which] + number
    # A vehicle may arrive on a copy, but sets out free of any restriction.
    is_legal = graph.segment_rule[segment] <= (COPY if is_end else OPEN)
    which, segment = which[is_legal], segment[is_legal].astype(np.int64)
    along_m = np.abs(on_road_m[which] - graph.point_offset_m[graph.segment_from_point[segment]])
    # An end lies a hair further on, so that a way to where it starts is not a round trip.
    return which, segment, np.minimum(along_m / graph.segment_length_m[segment], 1) + 1e-9 * is_end


def degrees_of(name: str, place: Place) -> tuple[float, float]:
    """Of a place that a user gave."""
    try:
        lon, lat = map(float, () if isinstance(place, str) else place)
    except (TypeError, ValueError):
        raise InputError(f"The {name} is not a pair of numbers. {_EXAMPLE}") from None
    if not (abs(lon) <= 180 and abs(lat) <= 90):
        raise InputError(f"The {name} {lon},{lat} is not a place on Earth. {_EXAMPLE}")
    return lon, lat


def _open_roads(graph: RoadGraph, centre_m: np.ndarray) -> np.ndarray:
    """A narrow look is quicker, and mostly enough."""
    found = np.empty(_MOST_ROADS, NEARBY)
    for radius_m in (_FURTHER_M / 2, _FURTHEST_M):
        count = _nearby(network_of(graph), tuple(centre_m), radius_m + _FURTHER_M, found)
        near = found[:count]
        near = near[graph.segment_rule[graph.road_first_segment[near["road"]]] == OPEN]
        if (near["squared_m2"] <= radius_m**2).any():
            return near
    return found[:0]


@kernel
def _nearby(network: Network, position: Xyz, radius_m: float, found: np.ndarray) -> int:
    return nearby_roads(network, position, radius_m, found)


def _why_no_road(graph: RoadGraph, name: str, lon: float, lat: float) -> str:
    if is_outside(graph, np.array([lon]), np.array([lat]))[0]:
        return f"The {name} {lon},{lat} lies outside the map. Longitude comes before latitude."
    return (
        f"No road for {VEHICLES[graph.profile].plural} lies within {_FURTHEST_M:.0f} m of the "
        f"{name} {lon},{lat}. Choose a place nearer to one."
    )
