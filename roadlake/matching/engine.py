"""The part of matching that another engine can replace: choosing roads for anchors."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from roadlake.errors import ServiceError
from roadlake.maps.graph import RoadGraph
from roadlake.matching.kernels.candidates import MOST_COPIES, NEARBY, STATE
from roadlake.matching.kernels.heap import HEAP_ENTRY
from roadlake.matching.kernels.lattice import OUT_OF_ROOM, Lattice
from roadlake.matching.kernels.records import LEG, REASONS, STOP
from roadlake.matching.kernels.transitions import LABEL, MOST_LABELS, STEP, Search
from roadlake.matching.kernels.viterbi import find_routes
from roadlake.matching.network import network_of

# A first guess. Room that is never written to takes no memory.
_SEGMENTS_PER_ANCHOR = 64

#: The reason for every anchor of a trace that an engine could not do, but may later.
FAILED = len(REASONS)


class EngineError(ServiceError):
    """The engine cannot be used at all for now."""


class ChosenRoutes(NamedTuple):
    stops: np.ndarray  # a `records.STOP` for each anchor
    legs: np.ndarray  # of `records.LEG`, route after route in driving order


# Takes `records.ANCHOR`s: thinned, free of jumps, in order. It is called from several threads, and
# its answer for a stretch must not depend on the other stretches.
Engine = Callable[[RoadGraph, np.ndarray], ChosenRoutes]


def builtin_engine(graph: RoadGraph, anchors: np.ndarray) -> ChosenRoutes:
    """A hidden Markov model over the graph's segments."""
    network = network_of(graph)
    most_roads = network.habits.most_roads
    longest = int(np.bincount(anchors["stretch"], minlength=1).max())
    search = Search(
        step=np.zeros(1, STEP),
        labels=np.empty(MOST_LABELS, LABEL),
        heap=np.empty(MOST_LABELS, HEAP_ENTRY),
        segment_label=np.empty(graph.segment_count, np.uint32),
    )
    stops = np.zeros(len(anchors), STOP)
    room = _SEGMENTS_PER_ANCHOR
    while True:
        lattice = Lattice(
            states=np.empty(longest * (2 * most_roads + MOST_COPIES) + 2, STATE),
            first_state=np.empty(longest + 1, np.int64),
            chosen=np.empty(longest, np.int64),
            paths=np.empty(longest * room * 4, np.int32),
            found=np.empty(most_roads, NEARBY),
        )
        legs = np.empty(len(anchors) * room, LEG)
        count = find_routes(network, anchors, lattice, search, stops, legs)
        if count != OUT_OF_ROOM:
            return ChosenRoutes(stops, legs[:count])
        room *= 4
