"""Tell a vehicle that doubles back with its road from fixes that wander."""

import numpy as np

from roadlake.matching.kernels.candidates import nearby_roads, offset_of
from roadlake.matching.kernels.compiling import compiled, inlined, wide
from roadlake.matching.kernels.geometry import Xyz, between, dot, place_on, towards, xyz_of
from roadlake.matching.kernels.records import Network, Record

LEG_M = 50.0  # of road on either side of the bend
OPENING_M = 60.0  # at most, between the ends of the legs; a right angle has 71
MOST_SEGMENTS = 12  # of a leg


@compiled
def rounds_hairpin(
    network: Network, a: Record, b: Record, c: Record, radius_m: float, found: np.ndarray
) -> bool:
    """Whether a road doubles back near `b`, to the side where `a` and `c` are."""
    tip = xyz_of(b)
    inwards = towards(tip, between(xyz_of(a), xyz_of(c), 0.5))
    for near in found[: nearby_roads(network, tip, radius_m, found)]:
        forward = wide(network.road_first_segment[near.road])
        backward, offset_m = wide(network.segment_opposite[forward]), offset_of(network, near)
        if backward < 0:
            continue
        ahead = _leg_end(network, forward, offset_m, inwards)
        behind = _leg_end(network, backward, network.segment_length_m[forward] - offset_m, inwards)
        opening, side = towards(behind, ahead), towards(tip, between(behind, ahead, 0.5))
        if dot(opening, opening) < OPENING_M**2 and dot(side, inwards) > 0:
            return True
    return False


@compiled
def _leg_end(network: Network, segment: int, offset_m: float, inwards: Xyz) -> Xyz:
    """NaN at a dead end, which is no hairpin."""
    offset_m += LEG_M
    for _ in range(MOST_SEGMENTS):
        if offset_m <= network.segment_length_m[segment]:
            return place_on(network, segment, offset_m)
        offset_m -= network.segment_length_m[segment]
        segment = _turn_inwards(network, segment, inwards)
        if segment < 0:
            break
    return np.nan, np.nan, np.nan


@inlined
def _turn_inwards(network: Network, segment: int, inwards: Xyz) -> int:
    onto, furthest = wide(-1), -np.inf
    for turn in range(network.segment_first_turn[segment], network.segment_first_turn[segment + 1]):
        other = wide(network.turn_segment[turn])
        place = place_on(network, other, min(network.segment_length_m[other], LEG_M / 2))
        if network.turn_angle_deg[turn] < 180 and dot(place, inwards) > furthest:
            onto, furthest = other, dot(place, inwards)
    return onto
