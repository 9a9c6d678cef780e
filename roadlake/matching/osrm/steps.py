"""Cut a stretch into requests that overlap, and join the answers into one list of steps."""

from typing import NamedTuple

import numpy as np

from roadlake.matching.osrm.server import Answer

_MOST_OVERLAP = 16


class OsrmStep(NamedTuple):
    """OSRM's way from one anchor to a later one. It begins and ends between two of its `nodes`."""

    start: int
    end: int
    start_at: list[float]  # longitude and latitude, on the road
    end_at: list[float]
    nodes: list[int]
    distances_m: list[float]  # from each node to the next, as far as it was driven
    confidence: float


def chunks_of(first: int, end: int, limit: int) -> list[np.ndarray]:
    """The anchors of each request. OSRM needs two, so one that is alone goes twice."""
    if end - first == 1:
        return [np.array([first, first])]
    overlap = min(_MOST_OVERLAP, limit // 2)
    starts = range(first, max(end - overlap, first + 1), limit - overlap)
    return [np.arange(start, min(start + limit, end)) for start in starts]


def steps_of(chunk: np.ndarray, answer: Answer) -> list[OsrmStep]:
    waypoints = {
        (point["matchings_index"], point["waypoint_index"]): (anchor, point["location"])
        for anchor, point in zip(chunk.tolist(), answer.get("tracepoints", ()), strict=False)
        if point
    }
    steps = []
    for number, matching in enumerate(answer.get("matchings", ())):
        for place, leg in enumerate(matching["legs"]):
            start, end = waypoints.get((number, place)), waypoints.get((number, place + 1))
            if start and end:
                way = leg["annotation"]["nodes"], leg["annotation"]["distance"]
                steps.append(
                    OsrmStep(start[0], end[0], start[1], end[1], *way, matching["confidence"])
                )
    return steps


def append_steps(steps: list[OsrmStep], later: list[OsrmStep], overlap: range) -> None:
    """Change over where both answers put an anchor in the same place, or else leave a break.

    Either is least sure at its own edge, so the middle of the overlap is best.
    """
    middle = (overlap.start + overlap.stop - 1) // 2
    ends_at = {step.end: step.end_at for step in steps[-len(overlap) :]}
    agreed = [step.start for step in later if ends_at.get(step.start) == step.start_at]
    cut = min(agreed, key=lambda anchor: abs(anchor - middle), default=middle)
    while steps and steps[-1].end > cut:
        steps.pop()
    is_taken = not agreed and bool(steps) and steps[-1].end == cut
    steps += [step for step in later if step.start >= cut + is_taken]
