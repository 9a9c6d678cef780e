"""Read the chosen states back as routes, and say how sure each leg is."""

import math
from typing import NamedTuple

import numpy as np

from roadlake.maps.rules import OPEN
from roadlake.matching.kernels.compiling import compiled, inlined, wide
from roadlake.matching.kernels.records import MATCHED, OFF_ROAD, OUTLIER, Network, Record

OUT_OF_ROOM = -1
RIVAL_MARGIN = 3.0  # a way that costs more than this is no rival
RIVAL_ANCHORS = 200  # how far back one is followed
DOUBTFUL_M = 40.0
OFF_ROAD_M = 30.0


class Lattice(NamedTuple):
    """The states of one stretch. Those of anchor `i` are `first_state[i]:first_state[i + 1]`."""

    states: np.ndarray
    first_state: np.ndarray
    chosen: np.ndarray  # for each anchor, a state or -1
    paths: np.ndarray
    found: np.ndarray


@compiled
def write_routes(
    network: Network, lattice: Lattice, stops: np.ndarray, legs: np.ndarray, count: int
) -> int:
    """Append the chosen states' paths to `legs[:count]`. A route is named by its first leg."""
    route = count
    for number in range(len(stops)):
        stop = stops[number]
        if lattice.chosen[number] < 0:
            stop.reason = OFF_ROAD
            for other in range(lattice.first_state[number], lattice.first_state[number + 1]):
                if lattice.states[other].distance_m < OFF_ROAD_M:
                    stop.reason = OUTLIER
            continue
        state = lattice.states[lattice.chosen[number]]
        if count + state.path_end - state.path_first + 2 > len(legs):
            return OUT_OF_ROOM
        if state.restarts:
            route = count
        elif state.turned_round:
            leg = legs[count - 1]
            leg.exit_m = max(lattice.states[state.previous].offset_m, leg.entry_m)
            _add_leg(network, legs, count, wide(network.segment_opposite[leg.segment]), False)
            legs[count].entry_m = max(legs[count].exit_m - leg.exit_m, 0.0)
            count += 1
        # A path begins with the segment that the route is already on.
        for i in range(state.path_end - 2, state.path_first - 1, -1):
            _add_leg(network, legs, count, wide(lattice.paths[i]), True)
            count += 1
        if state.restarts or state.path_end > state.path_first:
            _add_leg(network, legs, count, wide(state.segment), not state.restarts)
            count += 1
        stop.reason, stop.route, stop.leg, stop.offset_m = MATCHED, route, count - 1, state.offset_m
        stop.confidence = 1 / (1 + (state.distance_m / DOUBTFUL_M) ** 2) ** 2
    return count


@inlined
def _add_leg(network: Network, legs: np.ndarray, count: int, segment: int, turns: bool) -> None:
    leg = legs[count]
    leg.segment, leg.entry_m, leg.exit_m = segment, 0.0, network.segment_length_m[segment]
    leg.confidence, leg.turn_rule = 1.0, OPEN
    if turns:
        before = legs[count - 1].segment
        for turn in range(
            network.segment_first_turn[before], network.segment_first_turn[before + 1]
        ):
            if network.turn_segment[turn] == segment:
                leg.turn_rule = network.turn_rule[turn]


@inlined
def original(network: Network, segment: int) -> int:
    """As `RoadGraph.originals`."""
    is_against = network.segment_from_point[segment] > network.segment_to_point[segment]
    return wide(network.road_first_segment[network.segment_road[segment]] + is_against)


@compiled
def weigh_rivals(
    network: Network, lattice: Lattice, stops: np.ndarray, legs: np.ndarray, marks: np.ndarray
) -> None:
    """Lower the confidence of the legs that a way of nearly the same cost does without.

    `marks` is room for a number for each segment.
    """
    states, ends_route = lattice.states, True
    for number in range(len(stops) - 1, -1, -1):
        if lattice.chosen[number] < 0:
            continue
        state, stop = states[lattice.chosen[number]], stops[number]
        if ends_route:
            for other in range(lattice.first_state[number], lattice.first_state[number + 1]):
                margin = states[other].cost - state.cost
                if other != lattice.chosen[number] and margin < RIVAL_MARGIN:
                    none = lattice.paths[:0]
                    _weigh(
                        network,
                        lattice,
                        stops,
                        legs[: stop.leg + 1],
                        marks,
                        other,
                        none,
                        margin,
                        stop,
                    )
        if state.rival >= 0:
            merge = stop.leg
            while merge > stop.route and legs[merge].segment != state.merge:
                merge -= 1
            path, margin = lattice.paths[state.path_end : state.rival_end], state.margin * 1.0
            _weigh(
                network, lattice, stops, legs[:merge], marks, wide(state.rival), path, margin, stop
            )
        ends_route = state.restarts


@compiled
def _weigh(
    network: Network,
    lattice: Lattice,
    stops: np.ndarray,
    legs: np.ndarray,
    marks: np.ndarray,
    rival: int,
    path: np.ndarray,
    margin: float,
    stop: Record,
) -> None:
    """The rival leads through a state and then along `path`, to where `legs` end."""
    states, fork = lattice.states, rival
    while (
        lattice.chosen[states[fork].anchor] != fork
        and not states[fork].restarts
        and states[rival].anchor - states[fork].anchor < RIVAL_ANCHORS
    ):
        fork = wide(states[fork].previous)
    since = wide(states[fork].anchor)
    while since > 0 and lattice.chosen[since] < 0:
        since -= 1
    ours = legs[max(stops[since].leg if lattice.chosen[since] >= 0 else 0, stop.route) :]
    for leg in ours:
        marks[original(network, wide(leg.segment))] = 0
    for segment in path:
        marks[original(network, wide(segment))] = 1
    while True:
        state = states[rival]
        marks[original(network, wide(state.segment))] = 1
        if rival == fork:
            break
        for segment in lattice.paths[state.path_first : state.path_end]:
            marks[original(network, wide(segment))] = 1
        rival = wide(state.previous)
    confidence = 1 / (1 + math.exp(-margin))
    for leg in ours:
        if not marks[original(network, wide(leg.segment))]:
            leg.confidence = min(leg.confidence, confidence)
