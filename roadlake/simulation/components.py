"""Find the parts of a road graph within which a vehicle can get everywhere."""

import numpy as np
from numba import njit

from roadlake.maps.graph import RoadGraph


def strong_components(graph: RoadGraph) -> np.ndarray:
    """Label segments so that two have one label when each can be reached from the other."""
    source = np.repeat(
        np.arange(graph.segment_count, dtype=np.int32), np.diff(graph.segment_first_turn)
    )
    # A forbidden turn leads nowhere new.
    return _tarjan(
        graph.segment_first_turn, np.where(graph.turn_is_legal, graph.turn_segment, source)
    )


@njit(cache=True)
def _tarjan(first_turn: np.ndarray, turn_segment: np.ndarray) -> np.ndarray:
    count = len(first_turn) - 1
    work = np.full((6, count), -1)
    label, order, lowest = work[0], work[1], work[2]
    next_turn, parent, unlabelled = work[3], work[4], work[5]
    visited = waiting = 0
    for root in range(count):
        here = root if order[root] < 0 else -1
        while here >= 0:
            if order[here] < 0:
                order[here] = lowest[here] = visited
                next_turn[here], unlabelled[waiting] = first_turn[here], here
                visited, waiting = visited + 1, waiting + 1
            if next_turn[here] < first_turn[here + 1]:
                onto = turn_segment[next_turn[here]]
                if order[onto] < 0:
                    # The turn is looked at again on the way back.
                    parent[onto], here = here, onto
                    continue
                if label[onto] < 0 and lowest[onto] < lowest[here]:
                    lowest[here] = lowest[onto]
                next_turn[here] += 1
                continue
            while lowest[here] == order[here] and label[here] < 0:
                waiting -= 1
                label[unlabelled[waiting]] = here
            here = parent[here]
    return label
