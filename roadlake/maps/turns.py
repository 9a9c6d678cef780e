"""Which segment may follow which."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from roadlake.maps.runs import expand_runs, run_bounds


class Restriction(NamedTuple):
    from_way: int
    via_node: int
    to_way: int
    rule: str  # `no_…` forbids this turn, `only_…` forbids all others


def legal_turns(
    point_node: np.ndarray,
    xyz_cm: np.ndarray,
    from_point: np.ndarray,
    to_point: np.ndarray,
    opposite: np.ndarray,
    way: np.ndarray,
    restrictions: Sequence[Restriction],
    barriers: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return `segment_first_turn`, `turn_segment` and `turn_angle_deg`."""
    from_node, to_node = point_node[from_point], point_node[to_point]
    by_start = np.argsort(from_node, kind="stable")
    first = np.searchsorted(from_node[by_start], to_node, "left")
    choices = np.searchsorted(from_node[by_start], to_node, "right") - first
    source, choice = expand_runs(choices)
    target = by_start[first[source] + choice]
    is_u_turn = target == opposite[source]

    step = np.sign(to_point - from_point)
    leaving = _directions(xyz_cm[from_point + step] - xyz_cm[from_point])
    arriving = _directions(xyz_cm[to_point] - xyz_cm[to_point - step])
    cosine = sum(arriving[source, axis] * leaving[target, axis] for axis in range(3))
    angle_deg = np.rint(np.degrees(np.arccos(np.clip(cosine, -1, 1)))).astype(np.uint8)
    # A line of no length has no direction.
    angle_deg[(_is_zero(arriving)[source]) | (_is_zero(leaving)[target])] = 0
    angle_deg[is_u_turn] = 180

    legal = is_u_turn | np.isin(to_node[source], barriers, invert=True)
    rules = defaultdict(list)
    for restriction in restrictions:
        rules[restriction.from_way, restriction.via_node].append(restriction)
    bounds = run_bounds(choices)
    for segment in np.flatnonzero(np.isin(to_node, [node for _, node in rules])):
        if its_rules := rules.get((way[segment], to_node[segment])):
            turns = slice(bounds[segment], bounds[segment + 1])
            legal[turns] &= _permitted(its_rules, way[target[turns]], is_u_turn[turns])

    sizes = np.bincount(source[legal], minlength=len(way))
    return run_bounds(sizes).astype(np.int32), target[legal].astype(np.int32), angle_deg[legal]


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
    return spans_cm / np.maximum(lengths_cm, 1)


def _is_zero(vectors: np.ndarray) -> np.ndarray:
    return np.count_nonzero(vectors, axis=1) == 0
