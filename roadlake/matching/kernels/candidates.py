"""The places on nearby roads where an anchor may have been, each with its cost.

All costs in matching are negative log-likelihoods.
"""

import math

import numpy as np

from roadlake.maps.grid import CUBE_BITS, bucket_of
from roadlake.matching.kernels.compiling import compiled, inlined, wide
from roadlake.matching.kernels.geometry import Xyz, point_xyz_m, project
from roadlake.matching.kernels.records import Network, Record, record

MOST_ROADS = 10
SEARCH_RADIUS_M = 50.0
NEAR_DEVIATIONS, FAR_DEVIATIONS = 5.0, 6.0
WRONG_HEADING_COST = 3.0

NEARBY = record(road="i8", point="i8", share="f8", squared_m2="f8")

# A candidate, and the best way found to reach it: from the state `previous` through the segments
# `paths[path_first:path_end]`, unless it `restarts` the route.
STATE = record(
    segment="i4", offset_m="f4", distance_m="f4", own_cost="f4", cost="f8",
    anchor="i4", previous="i4", label="i4", path_first="i4", path_end="i4",
    restarts="?", turned_round="?",
)  # fmt: skip


_bucket_of = inlined(bucket_of)


@compiled
def nearby_roads(network: Network, position: Xyz, radius_m: float, found: np.ndarray) -> int:
    """Fill `found` with the nearest line of each of the nearest roads, and count them."""
    buckets = len(network.bucket_first_line) - 1
    count = 0
    for x in range(_cube(position[0] - radius_m), _cube(position[0] + radius_m) + 1):
        for y in range(_cube(position[1] - radius_m), _cube(position[1] + radius_m) + 1):
            for z in range(_cube(position[2] - radius_m), _cube(position[2] + radius_m) + 1):
                bucket = _bucket_of(x, y, z, buckets)
                first = wide(network.bucket_first_line[bucket])
                for line in range(first, wide(network.bucket_first_line[bucket + 1])):
                    point = wide(network.line_start_point[line])
                    start, end = point_xyz_m(network, point), point_xyz_m(network, point + 1)
                    share, squared_m2 = project(position, start, end)
                    if squared_m2 > radius_m**2:
                        continue
                    road = network.point_road[point]
                    slot = 0
                    while slot < count and found[slot].road != road:
                        slot += 1
                    if slot == len(found):
                        slot = _furthest(found)
                    if slot == count or squared_m2 < found[slot].squared_m2:
                        near = found[slot]
                        near.road, near.point = road, point
                        near.share, near.squared_m2 = share, squared_m2
                        count = max(count, slot + 1)
    return count


@inlined
def _cube(coordinate_m: float) -> int:
    return int(coordinate_m * 100) >> CUBE_BITS


@inlined
def _furthest(found: np.ndarray) -> int:
    furthest = 0
    for slot in range(1, len(found)):
        if found[slot].squared_m2 > found[furthest].squared_m2:
            furthest = slot
    return furthest


@inlined
def nearest_m(found: np.ndarray, count: int) -> float:
    squared_m2 = math.inf
    for slot in range(count):
        squared_m2 = min(squared_m2, found[slot].squared_m2)
    return math.sqrt(squared_m2)


@inlined
def distance_cost(distance_m: float, noise_m: float) -> float:
    """Gaussian near the road, with the heavier tail that real receivers and maps have."""
    deviations = distance_m / noise_m
    return deviations**2 / 2 if deviations < 2 else 2 * deviations - 2


@compiled
def find_candidates(network: Network, anchor: Record, found: np.ndarray, states: np.ndarray) -> int:
    """Write a state for each direction of each road that is near enough, and count them."""
    position, noise_m = (anchor.x, anchor.y, anchor.z), np.float64(anchor.noise_m)
    # Most anchors are close to a road, and a small search is much the cheaper.
    roads = nearby_roads(network, position, NEAR_DEVIATIONS * noise_m, found)
    if nearest_m(found, roads) > 2.5 * noise_m:
        roads = nearby_roads(
            network, position, max(SEARCH_RADIUS_M, FAR_DEVIATIONS * noise_m), found
        )
    count = 0
    for near in found[:roads]:
        distance_m = math.sqrt(near.squared_m2)
        cost = distance_cost(distance_m, noise_m)
        from_m, to_m = network.point_offset_m[near.point], network.point_offset_m[near.point + 1]
        offset_m = from_m + near.share * (to_m - from_m)
        along, known = _heading_along(network, anchor, near.point)
        forward = network.road_first_segment[near.road]
        for segment in range(forward, network.road_first_segment[near.road + 1]):
            state = states[count]
            state.segment, state.distance_m = segment, distance_m
            if segment == forward:
                state.offset_m = offset_m
                state.own_cost = cost + WRONG_HEADING_COST * min(known - along, 1.0)
            else:
                state.offset_m = max(network.segment_length_m[segment] - offset_m, 0.0)
                state.own_cost = cost + WRONG_HEADING_COST * min(known + along, 1.0)
            count += 1
    return count


@inlined
def _heading_along(network: Network, anchor: Record, point: int) -> tuple[float, float]:
    """The part of the heading vector that runs along a line, and the vector's length."""
    known = math.sqrt(anchor.heading_x**2 + anchor.heading_y**2 + anchor.heading_z**2)
    if known == 0:
        return 0.0, 0.0
    start, end = point_xyz_m(network, point), point_xyz_m(network, point + 1)
    dx, dy, dz = end[0] - start[0], end[1] - start[1], end[2] - start[2]
    along = dx * anchor.heading_x + dy * anchor.heading_y + dz * anchor.heading_z
    return along / math.sqrt(dx * dx + dy * dy + dz * dz + 1e-12), np.float64(known)
