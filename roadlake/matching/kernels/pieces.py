"""Turn routes into the results that a trace owns, whichever engine chose the routes."""

import numpy as np

from roadlake.matching.kernels.compiling import compiled, kernel, wide
from roadlake.matching.kernels.path import (
    Path,
    assign_legs,
    lay_out,
    make_monotonic,
    project_fixes,
    smooth,
    write_places,
)
from roadlake.matching.kernels.records import ISOLATED, MATCHED, Network, Record
from roadlake.matching.kernels.timing import mark_measured, time_passages


@kernel
def build_pieces(
    network: Network,
    fixes: np.ndarray,
    traces: np.ndarray,
    kept: np.ndarray,
    anchors: np.ndarray,
    stops: np.ndarray,
    legs: np.ndarray,
    max_gap_ms: int,
    parking_ms: int,
    path: Path,
    places: np.ndarray,
    pieces: np.ndarray,
    passages: np.ndarray,
) -> tuple[int, int]:
    """Fill `places`, `pieces` and `passages`, and count the last two."""
    for number in range(len(anchors)):
        anchor, trace = anchors[number], traces[anchors[number].trace]
        # A fix is isolated until it is placed on a route that has others.
        reason = ISOLATED if stops[number].reason == MATCHED else stops[number].reason
        for row in kept[anchor.first : anchor.end]:
            if trace.own_first <= row < trace.own_end:
                places[row].reason = reason

    piece_count = passage_count = end = wide(0)
    while end < len(anchors):
        first = end
        end = _end_of_route(anchors, stops, first, max_gap_ms)
        if stops[first].reason != MATCHED:
            continue
        route = legs[stops[first].leg : stops[end - 1].leg + 1]
        vertices = path.vertices[: lay_out(network, route, path)]
        count = _sample(
            fixes, kept, anchors[first:end], stops[first:end], route, vertices, parking_ms, path
        )
        samples = path.samples[:count]
        own_first, own_end = _owned(samples, traces[anchors[first].trace])
        if count < 2 or own_first == own_end:
            continue
        smooth(samples)
        make_monotonic(samples)
        assign_legs(network, route, path.spans, samples)
        write_places(fixes, route, path, vertices, samples[own_first:own_end], places)
        # A vehicle that was never seen to move may be facing either way, or be off the road.
        if end - first > 1:
            mark_measured(samples, parking_ms)

        piece, start = pieces[piece_count], max(own_first - 1, 0)
        piece.trace, piece.fixes = anchors[first].trace, own_end - own_first
        piece.start_ms, piece.end_ms = samples[start].time_ms, samples[own_end - 1].time_ms
        piece.distance_m = samples[own_end - 1].along_m - samples[start].along_m
        piece.continues = samples[start].time_ms > samples[0].time_ms
        confidence = 0.0
        for sample in samples[own_first:own_end]:
            confidence += sample.confidence
        piece.confidence = confidence / piece.fixes
        piece.passages = time_passages(
            network, route, path.spans, samples, start, own_end - 1, passages[passage_count:]
        )
        piece_count += 1
        passage_count += piece.passages
    return piece_count, passage_count


@compiled
def _end_of_route(anchors: np.ndarray, stops: np.ndarray, first: int, max_gap_ms: int) -> int:
    """Unmatched anchors do not end a route, unless they leave too long a gap in it."""
    last = first
    if stops[first].reason == MATCHED:
        for number in range(first + 1, len(stops)):
            if anchors[number].stretch != anchors[first].stretch:
                break
            if stops[number].reason == MATCHED:
                gap_ms = anchors[number].arrive_ms - anchors[last].leave_ms
                if stops[number].route != stops[first].route or gap_ms > max_gap_ms:
                    break
                last = number
    return last + 1


@compiled
def _sample(
    fixes: np.ndarray,
    kept: np.ndarray,
    anchors: np.ndarray,
    stops: np.ndarray,
    route: np.ndarray,
    vertices: np.ndarray,
    parking_ms: int,
    path: Path,
) -> int:
    """Write a sample for each fix of the matched anchors, and count them."""
    count = line = wide(0)
    for number in range(len(anchors)):
        anchor, stop = anchors[number], stops[number]
        if stop.reason != MATCHED:
            continue
        leg, span = route[stop.leg - stops[0].leg], path.spans[stop.leg - stops[0].leg]
        anchor_m = min(span.start_m + max(stop.offset_m - leg.entry_m, 0.0), span.end_m)
        rows = kept[anchor.first : anchor.end]
        samples = path.samples[count : count + len(rows)]
        for i in range(len(rows)):
            sample = samples[i]
            sample.row, sample.time_ms, sample.raw_m = rows[i], fixes[rows[i]].time_ms, anchor_m
            sample.noise_m, sample.confidence = anchor.noise_m, stop.confidence
            sample.measured = False
        if len(rows) > 1 and anchor.leave_ms - anchor.arrive_ms <= parking_ms:
            line = project_fixes(fixes, rows, anchor, anchor_m, vertices, line, samples)
        count += len(rows)
    return count


@compiled
def _owned(samples: np.ndarray, trace: Record) -> tuple[int, int]:
    first = end = 0
    for sample in samples:
        first += sample.row < trace.own_first
        end += sample.row < trace.own_end
    return first, end
