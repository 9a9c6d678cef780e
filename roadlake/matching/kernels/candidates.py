"""The places on nearby roads where an anchor may have been, each with its cost.

All costs in matching are negative log-likelihoods.
"""

import math

import numpy as np

from roadlake.maps.grid import CUBE_BITS, bucket_of
from roadlake.maps.rules import CLOSED, COPY, WRONG_WAY
from roadlake.maps.stopping import NO_STOPPING
from roadlake.matching.kernels.compiling import compiled, inlined, wide
from roadlake.matching.kernels.geometry import Xyz, dot, point_xyz_m, project, towards, unit, xyz_of
from roadlake.matching.kernels.records import Network, Record, record

MOST_COPIES = 12  # states of an anchor, besides the two directions of each road
SEARCH_RADIUS_M = 50.0
NEAR_DEVIATIONS, FAR_DEVIATIONS = 5.0, 6.0
WRONG_HEADING_COST = 3.0
FORBIDDEN_COST, GHOST_DRIVER_COST = 1.5, 4.0
OTHER_CARRIAGEWAY_M = 40.0
ALONG, AGAINST = 0.7, -0.3  # cosines

NEARBY = record(road="i8", point="i8", share="f8", squared_m2="f8")

# A candidate, and the best way found to reach it: from the state `previous` through the segments
# `paths[path_first:path_end]`, unless it `restarts` the route. The second best way costs `margin`
# more. It comes from the state `rival` through `paths[path_end:rival_end]`, and joins at `merge`.
STATE = record(
    segment="i4", offset_m="f4", distance_m="f4", own_cost="f4", cost="f8",
    anchor="i4", previous="i4", label="i4", path_first="i4", path_end="i4",
    margin="f4", rival="i4", rival_end="i4", merge="i4", restarts="?", turned_round="?",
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
def offset_of(network: Network, near: Record) -> float:
    """Metres from the start of its road."""
    from_m = network.point_offset_m[near.point]
    return float(from_m + near.share * (network.point_offset_m[near.point + 1] - from_m))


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
def find_candidates(
    network: Network, anchors: np.ndarray, number: int, found: np.ndarray, states: np.ndarray
) -> int:
    """Write a state for each direction of each road that is near enough, and count them."""
    anchor = anchors[number]
    position, noise_m = xyz_of(anchor), np.float64(anchor.noise_m)
    coming = unit(towards(xyz_of(anchors[max(number - 1, 0)]), position))
    going = unit(towards(position, xyz_of(anchors[min(number + 1, len(anchors) - 1)])))
    heading = anchor.heading_x * 1.0, anchor.heading_y * 1.0, anchor.heading_z * 1.0
    known = math.sqrt(dot(heading, heading))
    most_states = 2 * len(found) + MOST_COPIES
    # Most anchors are close to a road that they may take, and a small search is much the cheaper.
    for radius_m in (NEAR_DEVIATIONS * noise_m, max(SEARCH_RADIUS_M, FAR_DEVIATIONS * noise_m)):
        count, nearest_legal_m, with_traffic_cost = 0, math.inf, math.inf
        for near in found[: nearby_roads(network, position, radius_m, found)]:
            distance_m = math.sqrt(near.squared_m2)
            cost = distance_cost(distance_m, noise_m)
            forward = network.road_first_segment[near.road]
            end = network.road_first_segment[near.road + 1]
            is_one_way = end > forward + 1 and network.segment_rule[forward + 1] == WRONG_WAY
            along = least = most = 0.0
            if is_one_way or known:
                start = point_xyz_m(network, near.point)
                line = unit(towards(start, point_xyz_m(network, near.point + 1)))
                along, arriving, leaving = dot(line, heading), dot(line, coming), dot(line, going)
                least, most = min(arriving, leaving), max(arriving, leaving)
            if is_one_way and most > ALONG and least > 0 and distance_m < OTHER_CARRIAGEWAY_M:
                with_traffic_cost = min(with_traffic_cost, cost)
            is_against = is_one_way and least < AGAINST
            if network.segment_rule[forward] <= COPY and not (is_against and most <= 0):
                nearest_legal_m = min(nearest_legal_m, distance_m)
            offset_m = offset_of(network, near)
            for segment in range(forward, end):
                rule, state = network.segment_rule[segment], states[count]
                if (rule == WRONG_WAY and not is_against) or count == most_states:
                    continue
                state.segment, state.distance_m = segment, distance_m
                if network.segment_from_point[segment] < network.segment_to_point[segment]:
                    state.offset_m = offset_m
                    state.own_cost = cost + WRONG_HEADING_COST * min(known - along, 1.0)
                else:
                    state.offset_m = max(network.segment_length_m[segment] - offset_m, 0.0)
                    state.own_cost = cost + WRONG_HEADING_COST * min(known + along, 1.0)
                count += 1
        if nearest_legal_m <= 2.5 * noise_m:
            break
    for state in states[:count]:
        state.own_cost = _with_rule(network, state, with_traffic_cost)
    return count


@inlined
def _with_rule(network: Network, state: Record, with_traffic_cost: float) -> float:
    rule, cost = network.segment_rule[state.segment], state.own_cost * 1.0
    if rule != WRONG_WAY:
        return cost + (FORBIDDEN_COST if rule == CLOSED else 0.0)
    # Fixes that lie on the other half of a divided road are off, however many they are.
    if with_traffic_cost < math.inf:
        cost = max(cost, with_traffic_cost)
    is_fast = network.road_stopping[network.segment_road[state.segment]] >= NO_STOPPING
    return cost + (GHOST_DRIVER_COST if is_fast else FORBIDDEN_COST)
