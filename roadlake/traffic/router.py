"""Search a road graph for the quickest way, with times that change while the vehicle drives."""

import threading
from typing import Any, NamedTuple

import numpy as np

from roadlake.maps.graph import RoadGraph
from roadlake.matching.kernels.compiling import kernel, wide
from roadlake.matching.kernels.heap import HEAP_ENTRY, pop, push

_RIGHT_ANGLE_TURN_S = 4.0
_NONE = -1
_MOST_STARTS = 1024
_WHOLE, _FREE = np.ones(1), np.zeros(1)


class Spots(NamedTuple):
    """Where a way may start, or end. Each array has an entry for each spot."""

    segment: np.ndarray
    share: np.ndarray  # of the segment, from its start
    cost_s: np.ndarray  # of choosing it
    #: Those that cost nothing lie within this radius of this point in space.
    centre_m: np.ndarray
    radius_m: float

    @classmethod
    def end_of(cls, graph: RoadGraph, segment: int) -> "Spots":
        centre_m = graph.point_xyz_cm[graph.segment_to_point[segment]] / 100
        return cls(np.array([segment]), _WHOLE, _FREE, centre_m, 0.0)


class Way(NamedTuple):
    #: In driving order, without copies. The first holds the start, and the last the end.
    segments: np.ndarray
    #: Which of the spots these are.
    start: int
    end: int
    drive_s: float

    def cuts(self, starts: Spots, ends: Spots) -> tuple[np.ndarray, np.ndarray]:
        """From which share of its length each segment is driven, and up to which."""
        since, until = np.zeros(len(self.segments)), np.ones(len(self.segments))
        since[0], until[-1] = starts.share[self.start], ends.share[self.end]
        return since, until


def turn_costs_s(graph: RoadGraph, is_taken: np.ndarray, u_turn_s: float) -> np.ndarray:
    """How much of a detour each turn is worth. The other turns are never made."""
    angle_deg = graph.turn_angle_deg
    turn_s = np.where(angle_deg == 180, u_turn_s, angle_deg / 90 * _RIGHT_ANGLE_TURN_S)
    turn_s[~is_taken] = np.inf
    return turn_s


class Router:
    """An A* search over turns. Their costs steer it, but do not move the clock."""

    def __init__(self, graph: RoadGraph, turn_cost_s: np.ndarray) -> None:
        self._graph = graph
        end_cm = graph.point_xyz_cm[graph.segment_to_point]
        self._network = graph.segment_first_turn, graph.turn_segment, turn_cost_s, end_cm
        # Kept between searches, so that one costs what it explores and not the size of the map.
        count, self._lock = graph.segment_count, threading.Lock()
        self._backwards = np.empty(count + 1, np.int32)
        self._scratch = (
            *(np.full(count, np.inf), np.empty(count), np.zeros(count, bool)),
            *(np.empty(count, np.int32), self._backwards),
            # Each turn is queued once at most, and each start twice.
            np.empty(len(turn_cost_s) + 2 * _MOST_STARTS, HEAP_ENTRY),
        )

    def way(
        self,
        starts: Spots,
        ends: Spots,
        drive_s: np.ndarray,
        top_mps: float,
        step_s: float = np.inf,
        departure_s: float = 0.0,
    ) -> Way | None:
        """`drive_s[step, segment]` holds for `step_s` each from time 0, and the last for ever.

        If any segment is faster than `top_mps`, the search is narrower and may miss the best way.
        """
        if len(starts.segment) > _MOST_STARTS:
            raise ValueError("too many starts")
        times = drive_s, float(top_mps), float(step_s), float(departure_s)
        spots = *starts[:3], *ends
        arguments: tuple[Any, ...] = *self._network, *self._scratch, *times, *spots
        with self._lock:
            length, start, end, arrival_s = _search(*arguments)
            segments = self._backwards[:length][::-1].astype(np.int64)
        if end == _NONE:
            return None
        return Way(self._graph.originals(segments), start, end, arrival_s - departure_s)


@kernel
def _search(
    first_turn: np.ndarray,
    turn_segment: np.ndarray,
    turn_cost_s: np.ndarray,
    end_cm: np.ndarray,
    best_s: np.ndarray,
    clock_s: np.ndarray,
    holds_end: np.ndarray,
    previous: np.ndarray,
    touched: np.ndarray,
    queue: np.ndarray,
    drive_s: np.ndarray,
    top_mps: float,
    step_s: float,
    departure_s: float,
    start_segment: np.ndarray,
    start_share: np.ndarray,
    start_cost_s: np.ndarray,
    end_segment: np.ndarray,
    end_share: np.ndarray,
    end_cost_s: np.ndarray,
    centre_m: np.ndarray,
    radius_m: float,
) -> tuple[int, int, int, float]:
    """Costs and clocks are those at a segment's end. `previous` holds `~start` for a start's.

    The way is left in `touched`, from its end. Returns its length, start, end and arrival.
    """
    settled, last_step = -1.0, len(drive_s) - 1
    goal_s, goal_end, goal_from, arrival_s = np.inf, _NONE, 0, 0.0
    for segment in end_segment:
        holds_end[segment] = True
    for start in range(len(start_segment)):
        push(queue, start, start_cost_s[start], ~start)
    queued, touched_count = len(start_segment), 0
    while queued and queue[0].key < goal_s:
        here = pop(queue, queued)
        queued -= 1
        # A start is left like a segment with one turn, which leads into the middle of its own.
        if here < 0:
            spent_s, now_s, behind = start_cost_s[~here], departure_s, start_share[~here]
            first, stop = 0, 1
        elif best_s[here] == settled:
            continue
        else:
            spent_s, now_s, behind = best_s[here], clock_s[here], 0.0
            first, stop = first_turn[here], first_turn[here + 1]
            best_s[here] = settled
        step = min(int(now_s / step_s), last_step)
        for turn in range(first, stop):
            onto = start_segment[~here] if here < 0 else turn_segment[turn]
            turned_s = spent_s if here < 0 else spent_s + turn_cost_s[turn]
            for end in range(len(end_segment) if holds_end[onto] else 0):
                if end_segment[end] == onto and (here >= 0 or end_share[end] > behind):
                    taken_s = (end_share[end] - behind) * drive_s[step, onto]
                    if turned_s + taken_s + end_cost_s[end] < goal_s:
                        goal_s = turned_s + taken_s + end_cost_s[end]
                        goal_end, goal_from, arrival_s = end, here, now_s + taken_s
            taken_s = (1 - behind) * drive_s[step, onto]
            if turned_s + taken_s < best_s[onto]:
                if best_s[onto] == np.inf:
                    touched[touched_count] = onto
                    touched_count += 1
                best_s[onto], clock_s[onto] = turned_s + taken_s, now_s + taken_s
                previous[onto] = here
                squared_m2 = 0.0
                for axis in range(3):
                    gap_m = end_cm[onto, axis] / 100 - centre_m[axis]
                    squared_m2 += gap_m * gap_m
                ahead_s = max(np.sqrt(squared_m2) - radius_m, 0.0) / top_mps
                push(queue, queued, best_s[onto] + ahead_s, wide(onto))
                queued += 1

    for index in range(touched_count):
        best_s[touched[index]] = np.inf
    for segment in end_segment:
        holds_end[segment] = False
    length, here = 0, goal_from
    if goal_end != _NONE:
        touched[0], length = end_segment[goal_end], 1
        while here >= 0:
            touched[length], length, here = here, length + 1, previous[here]
    return length, ~here, goal_end, arrival_s
