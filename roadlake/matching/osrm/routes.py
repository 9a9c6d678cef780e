"""Lay OSRM's steps onto our segments. A route breaks where a step uses a road that we lack."""

from itertools import chain
from typing import NamedTuple

import numpy as np

from roadlake.maps.rules import OPEN
from roadlake.maps.runs import expand_runs, run_bounds
from roadlake.matching.engine import ChosenRoutes
from roadlake.matching.kernels.records import LEG, MATCHED, OUTLIER, STOP
from roadlake.matching.osrm.lines import LineFinder, locate
from roadlake.matching.osrm.steps import OsrmStep

_AT_NODE_M = 0.3  # OSRM rounds positions


class MovedRoadError(Exception):
    """The server has one of our roads, by its nodes, in another place."""


class _Part(NamedTuple):
    """What a step drove of one line."""

    segment: int
    entry_m: float
    exit_m: float


def routes_of(lines: LineFinder, steps: list[OsrmStep], anchor_count: int) -> ChosenRoutes:
    """An anchor that no usable step begins or ends at is an outlier."""
    stops = [(OUTLIER, 0, 0, 0.0, 0.0)] * anchor_count
    legs: list[list] = []
    route_ends, route, at_anchor = [], 0, -1
    for step, parts in zip(steps, _parts(lines, steps), strict=True):
        if not parts:
            continue
        if step.start != at_anchor:
            first = next((part for part in parts if part.exit_m > part.entry_m), parts[0])
            route = len(legs)
            route_ends.append(route - 1)
            legs.append([first.segment, 0.0, first.entry_m])
            stops[step.start] = MATCHED, route, route, first.entry_m, step.confidence
        for segment, entry_m, exit_m in parts:
            if exit_m <= entry_m:
                continue
            if segment == legs[-1][0] and entry_m >= legs[-1][2] - _AT_NODE_M:
                legs[-1][2] = max(exit_m, legs[-1][2])
            else:
                legs.append([segment, entry_m, exit_m])
        stops[step.end] = MATCHED, route, len(legs) - 1, legs[-1][2], step.confidence
        at_anchor = step.end
    routes = ChosenRoutes(np.array(stops, STOP), np.array([(*leg, 1.0, OPEN) for leg in legs], LEG))
    # The fixes of a route's last anchor may lie beyond it.
    last = np.array([*route_ends, len(legs) - 1][1:], np.int64)
    routes.legs["exit_m"][last] = lines.graph.segment_length_m[routes.legs["segment"][last]]
    return routes


def _parts(lines: LineFinder, steps: list[OsrmStep]) -> list[list[_Part]]:
    """For each step its parts, or none if it drives a line that we lack."""
    graph = lines.graph
    sizes = np.array([len(step.distances_m) for step in steps], np.int64)
    step_of, place = expand_runs(sizes)
    from_node, to_node = (
        np.fromiter(chain.from_iterable(step.nodes[ends] for step in steps), np.int64)
        for ends in (slice(None, -1), slice(1, None))
    )
    known, start, end = lines.find(from_node, to_node)
    driven_m = np.fromiter(chain.from_iterable(step.distances_m for step in steps), np.float64)

    segment = graph.road_first_segment[graph.point_road[start]] + (end < start)
    origin_m = graph.point_offset_m[graph.segment_from_point[segment]].astype(np.float64)
    from_m, to_m = (np.abs(graph.point_offset_m[point] - origin_m) for point in (start, end))
    entry_m, exit_m = from_m.copy(), to_m.copy()
    for offsets_m, is_end, positions in (
        (entry_m, place == 0, [step.start_at for step in steps]),
        (exit_m, place == sizes[step_of] - 1, [step.end_at for step in steps]),
    ):
        rows = np.flatnonzero(is_end & known)
        share, is_on = locate(graph, start[rows], end[rows], np.array(positions)[step_of[rows]])
        if not is_on.all():
            raise MovedRoadError
        low_m, high_m = from_m[rows], to_m[rows]
        at_m = low_m + share * (high_m - low_m)
        node_m = np.where(share < 0.5, low_m, high_m)
        offsets_m[rows] = np.where(np.abs(at_m - node_m) < _AT_NODE_M, node_m, at_m)

    usable = known & ~np.isin(step_of, step_of[~known & (driven_m >= _AT_NODE_M)])
    parts = list(map(_Part, *(values[usable].tolist() for values in (segment, entry_m, exit_m))))
    bounds = run_bounds(np.bincount(step_of[usable], minlength=len(steps))).tolist()
    return [parts[bounds[number] : bounds[number + 1]] for number in range(len(steps))]
