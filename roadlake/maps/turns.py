"""Which segment may follow which."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from roadlake.maps.rules import CLOSED, FORBIDDEN_TURN, OPEN
from roadlake.maps.runs import expand_runs, run_bounds


class Restriction(NamedTuple):
    """It leads through a node, or through ways."""

    from_way: int
    via_node: int | None
    via_ways: frozenset[int]
    to_way: int
    rule: str  # `no_…` forbids this turn, `only_…` forbids all others


class Turns(NamedTuple):
    """The turns after segment `i` are `first[i]:first[i + 1]`."""

    first: np.ndarray
    segment: np.ndarray
    angle_deg: np.ndarray
    rule: np.ndarray


def all_turns(
    point_node: np.ndarray,
    xyz_cm: np.ndarray,
    from_point: np.ndarray,
    to_point: np.ndarray,
    way: np.ndarray,
    is_open: np.ndarray,
    restrictions: Sequence[Restriction],
    barriers: np.ndarray,
) -> Turns:
    """With the rules of barriers and of restrictions through a node."""
    from_node, to_node = point_node[from_point], point_node[to_point]
    by_start = np.argsort(from_node, kind="stable")
    first = np.searchsorted(from_node[by_start], to_node, "left")
    choices = np.searchsorted(from_node[by_start], to_node, "right") - first
    source, choice = expand_runs(choices)
    target = by_start[first[source] + choice].astype(np.int32)
    del choice
    is_u_turn = from_point[target] == to_point[source]

    step = np.sign(to_point - from_point)
    leaving = _directions(xyz_cm[from_point + step] - xyz_cm[from_point])
    arriving = _directions(xyz_cm[to_point] - xyz_cm[to_point - step])
    cosine = sum(arriving[source, axis] * leaving[target, axis] for axis in range(3))
    angle_deg = np.rint(np.degrees(np.arccos(np.clip(cosine, -1, 1)))).astype(np.uint8)
    # A line of no length has no direction.
    angle_deg[(_is_zero(arriving)[source]) | (_is_zero(leaving)[target])] = 0
    angle_deg[is_u_turn] = 180

    rule = np.full(len(target), OPEN, np.uint8)
    at_nodes = defaultdict(list)
    for restriction in restrictions:
        if restriction.via_node is not None:
            at_nodes[restriction.from_way, restriction.via_node].append(restriction)
    bounds = run_bounds(choices).astype(np.int32)
    for segment in np.flatnonzero(is_open & np.isin(to_node, [node for _, node in at_nodes])):
        if its_rules := at_nodes.get((way[segment], to_node[segment])):
            turns = np.arange(bounds[segment], bounds[segment + 1])
            turns = turns[is_open[target[turns]]]
            permitted = _permitted(its_rules, way[target[turns]], is_u_turn[turns])
            rule[turns[~permitted]] = FORBIDDEN_TURN
    rule[np.isin(to_node, barriers)[source] & ~is_u_turn] = CLOSED
    return Turns(bounds, target, angle_deg, rule)


def _permitted(rules: list[Restriction], to_way: np.ndarray, is_u_turn: np.ndarray) -> np.ndarray:
    forbidden, required = np.zeros((2, len(to_way)), bool)
    for restriction in rules:
        meant = to_way == restriction.to_way
        if restriction.to_way == restriction.from_way:
            # The way may run on through the junction.
            meant &= is_u_turn == restriction.rule.endswith("u_turn")
        if restriction.rule.startswith("only_"):
            required |= meant
        else:
            forbidden |= meant
    # A required turn onto a road that the map lacks says nothing about the others.
    return ~forbidden & (required if required.any() else True)


def _directions(spans_cm: np.ndarray) -> np.ndarray:
    lengths_cm = np.linalg.norm(spans_cm, axis=1, keepdims=True)
    return (spans_cm / np.maximum(lengths_cm, 1)).astype(np.float32)


def _is_zero(vectors: np.ndarray) -> np.ndarray:
    return np.count_nonzero(vectors, axis=1) == 0
