"""The most likely sequence of states for each stretch, read back as routes.

Besides following roads, a sequence may skip an anchor as an outlier, or break and restart. Without
breaks, a road that the map lacks would become kilometres of detour.
"""

import math
from typing import NamedTuple

import numpy as np

from roadlake.matching.kernels.candidates import find_candidates
from roadlake.matching.kernels.compiling import compiled, inlined, kernel, wide
from roadlake.matching.kernels.records import MATCHED, OFF_ROAD, OUTLIER, Network, Record
from roadlake.matching.kernels.transitions import Search, add_source, begin_step, reach_targets

BREAK_COST = 18.0
RESTART_BEAM = 6.0  # what costs this much more than the best restart is dropped
OUTLIER_COST, OUTLIER_COST_PER_S, MOST_OUTLIER_COST = 7.0, 0.2, 12.0  # sparse fixes are precious
MOST_SKIPPED = 2  # anchors in a row
DOUBTFUL_M = 40.0
OUT_OF_ROOM = -1


class Lattice(NamedTuple):
    """The states of one stretch. Those of anchor `i` are `first_state[i]:first_state[i + 1]`."""

    states: np.ndarray
    first_state: np.ndarray
    paths: np.ndarray
    found: np.ndarray


@kernel
def find_routes(
    network: Network,
    anchors: np.ndarray,
    lattice: Lattice,
    search: Search,
    stops: np.ndarray,
    legs: np.ndarray,
) -> int:
    """Fill `stops` and `legs`. Return the number of legs, or `OUT_OF_ROOM`."""
    first = leg_count = wide(0)
    while first < len(anchors):
        end = first + 1
        while end < len(anchors) and anchors[end].stretch == anchors[first].stretch:
            end += 1
        if not _forward(network, anchors[first:end], lattice, search):
            return OUT_OF_ROOM
        _choose_states(lattice, stops[first:end])
        leg_count = _write_routes(network, lattice, stops[first:end], legs, leg_count)
        if leg_count == OUT_OF_ROOM:
            break
        first = end
    return leg_count


@compiled
def _forward(network: Network, anchors: np.ndarray, lattice: Lattice, search: Search) -> bool:
    """Find the cost of every state worth keeping. False if `lattice.paths` is too small."""
    states, first_state, step = lattice.states, lattice.first_state, search.step[0]
    interval_s = (
        (anchors[-1].leave_ms - anchors[0].arrive_ms) / 1000 / (anchors[-1].end - anchors[0].first)
    )
    outlier_cost = min(OUTLIER_COST + OUTLIER_COST_PER_S * interval_s, MOST_OUTLIER_COST)
    first_state[0] = path_end = layers = wide(0)
    best, best_cost = -1, 0.0  # of all ways to explain the anchors so far
    for number in range(len(anchors)):
        anchor, first = anchors[number], first_state[number]
        count = find_candidates(network, anchor, lattice.found, states[first:])
        first_state[number + 1] = first
        if count == 0:
            continue
        targets = states[first : first + count]
        before = anchors[states[first - 1].anchor] if first else anchor
        usual_cost = begin_step(step, before, anchor, interval_s, targets)
        restart_from, restart_cost = best, best_cost + BREAK_COST + usual_cost
        if layers <= MOST_SKIPPED and layers * (outlier_cost + usual_cost) < restart_cost:
            restart_from, restart_cost = -1, layers * (outlier_cost + usual_cost)
        step.bound = math.inf
        for target in targets:
            target.anchor, target.previous, target.restarts = number, restart_from, True
            target.cost = restart_cost + target.own_cost
            step.bound = min(step.bound, target.cost + RESTART_BEAM)

        skip_cost = 0.0
        for earlier in range(number - 1, max(number - 2 - MOST_SKIPPED, -1), -1):
            for source in range(first_state[earlier], first_state[earlier + 1]):
                cost = states[source].cost + skip_cost
                if skip_cost == 0 or cost < best_cost:
                    add_source(network, search, anchors, states, source, cost, targets)
            if first_state[earlier] < first_state[earlier + 1]:
                skip_cost += outlier_cost + usual_cost
        reach_targets(network, search, anchor, targets)

        end = first
        for target in targets:
            if target.cost < step.bound:
                target.path_first = path_end
                if not target.restarts:
                    path_end = _store_path(search.labels, target.label, lattice.paths, path_end)
                    if path_end == OUT_OF_ROOM:
                        return False
                target.path_end = path_end
                states[end] = target
                # The best state goes first: searching from it first prunes the most.
                if states[end].cost < states[first].cost:
                    _swap(states, first, end, spare=len(states) - 1)
                end += 1
        best, best_cost = first, states[first].cost
        first_state[number + 1] = end
        layers += 1
    return True


@inlined
def _swap(states: np.ndarray, a: int, b: int, spare: int) -> None:
    states[spare] = states[a]
    states[a] = states[b]
    states[b] = states[spare]


@inlined
def _store_path(labels: np.ndarray, label: int, paths: np.ndarray, end: int) -> int:
    """Append the segments that lead up to a label's end, the last first."""
    while label >= 0:
        if end == len(paths):
            return OUT_OF_ROOM
        paths[end] = labels[label].segment
        label = labels[label].parent
        end += 1
    return end


@compiled
def _choose_states(lattice: Lattice, stops: np.ndarray) -> None:
    """Give each stop a reason or, for now in `leg`, its state in the cheapest sequence."""
    states, first_state = lattice.states, lattice.first_state
    chosen, least_cost, skipped = -1, math.inf, 0
    for number in range(len(stops) - 1, -1, -1):
        has_states = first_state[number] < first_state[number + 1]
        stops[number].reason = OUTLIER if has_states else OFF_ROAD
        if has_states and skipped <= MOST_SKIPPED:
            for state in range(first_state[number], first_state[number + 1]):
                cost = states[state].cost + skipped * BREAK_COST
                if cost < least_cost:
                    chosen, least_cost = state, cost
            skipped += 1
    while chosen >= 0:
        stop = stops[states[chosen].anchor]
        stop.reason, stop.leg = MATCHED, chosen
        chosen = states[chosen].previous


@compiled
def _write_routes(
    network: Network, lattice: Lattice, stops: np.ndarray, legs: np.ndarray, count: int
) -> int:
    """Append the chosen states' paths to `legs[:count]`. A route is named by its first leg."""
    first_leg = route = count
    for stop in stops:
        if stop.reason != MATCHED:
            continue
        state = lattice.states[stop.leg]
        if count + state.path_end - state.path_first + 2 > len(legs):
            return OUT_OF_ROOM
        if state.restarts:
            route = count
        elif state.turned_round:
            leg = legs[count - 1]
            leg.exit_m = max(lattice.states[state.previous].offset_m, leg.entry_m)
            _whole_leg(network, legs[count], network.segment_opposite[leg.segment])
            legs[count].entry_m = max(legs[count].exit_m - leg.exit_m, 0.0)
            count += 1
        # A path begins with the segment that the route is already on.
        for i in range(state.path_end - 2, state.path_first - 1, -1):
            _whole_leg(network, legs[count], lattice.paths[i])
            count += 1
        if state.restarts or state.path_end > state.path_first:
            _whole_leg(network, legs[count], state.segment)
            count += 1
        stop.route, stop.leg, stop.offset_m = route, count - 1, state.offset_m
    for number in range(len(stops)):
        stop = stops[number]
        if stop.reason == MATCHED:
            rivals = lattice.states[lattice.first_state[number] : lattice.first_state[number + 1]]
            around = legs[max(stop.leg - 3, first_leg) : min(stop.leg + 4, count)]
            stop.confidence = _confidence(network, rivals, around, legs[stop.leg].segment)
    return count


@inlined
def _whole_leg(network: Network, leg: Record, segment: int) -> None:
    leg.segment, leg.entry_m, leg.exit_m = segment, 0.0, network.segment_length_m[segment]


@inlined
def _confidence(network: Network, rivals: np.ndarray, around: np.ndarray, segment: int) -> float:
    """The share of belief that lies on the route, lowered where the anchor is far from it."""
    on_route = total = fit = 0.0
    for rival in rivals:
        belief = math.exp(rivals[0].cost - rival.cost)
        total += belief
        if rival.segment == segment:
            fit = math.exp(-((rival.distance_m / DOUBTFUL_M) ** 2))
        for leg in around:
            if network.segment_road[leg.segment] == network.segment_road[rival.segment]:
                on_route += belief
                break
    return fit * on_route / total
