"""Decide which long standstills are queues, by the other vehicles on their segment."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from roadlake.maps.runs import expand_runs
from roadlake.matching.tables import flattened

#: So many vehicles that stand in line on one segment are a queue, where one alone is parked.
_CROWD = 3
# They move off together, but for the time that this takes to reach the back.
_TOGETHER_MS, _WAVE_MPS = 40_000, 10.0
_NEXT_LANE_M = 30.0
_FASTEST_MPS = 45.0
# More of them on one segment are compared with this many, so that a depot costs no more than a jam.
_MOST_COMPARED = 64


def possible_queues(pieces: pa.Table) -> pa.Table:
    """The stands that count unless they were overtaken. Reads `stands` and the two keys only."""
    stands = flattened(pieces, "stands")
    if not len(stands):
        return stands
    order = ["window_start", "segment", "start", "vehicle_id", "end"]
    stands = stands.sort_by([(name, "ascending") for name in order])
    places, start, end = places_of(stands), _ms(stands["start"]), _ms(stands["end"])
    vehicle = stands["vehicle_id"].dictionary_encode().combine_chunks().indices.to_numpy()
    first, rows = np.searchsorted(places, places), np.arange(len(stands))
    # Behind whom does each one arrive?
    late, back = expand_runs(np.minimum(rows - first, _MOST_COMPARED))
    early = late - 1 - back
    offset_m = stands["offset_m"].to_numpy()
    behind_m = offset_m[early] - offset_m[late]
    together = (
        (vehicle[early] != vehicle[late])
        & ((behind_m > -_NEXT_LANE_M) | (start[late] - start[early] <= _TOGETHER_MS))
        & (np.abs(end[late] - end[early]) <= _TOGETHER_MS + 1000 * np.abs(behind_m) / _WAVE_MPS)
    )
    is_crowded = np.bincount(late[together], minlength=len(stands)) >= _CROWD - 1
    is_crowded[early[together & is_crowded[late]]] = True
    return stands.filter(is_crowded | stands["is_likely"].to_numpy())


def is_overtaken(stands: pa.Table, pieces: pa.Table) -> np.ndarray:
    """For each of the `possible_queues`: did one of these pieces surely drive past it meanwhile?"""
    piece = pc.list_parent_indices(pieces["segments"]).to_numpy()
    passed = _places(_ms(pieces["window_start"])[piece], pc.list_flatten(pieces["segments"]))
    places = places_of(stands)
    first = np.searchsorted(places, passed)
    passage, number = expand_runs(np.searchsorted(places, passed, "right") - first)
    stand = first[passage] + number
    entry_m, exit_m, measured_m, entered, left = (
        pc.list_flatten(pieces[name]).take(passage).to_numpy().astype(np.float64)
        for name in ("entry_m", "exit_m", "measured_m", "entry_time", "exit_time")
    )
    offset_m = stands["offset_m"].to_numpy()[stand]
    before_m, after_m = offset_m - entry_m, exit_m - offset_m
    overtakes = (
        (before_m > 0)
        & (after_m > 0)
        & (measured_m > 0.99 * (exit_m - entry_m))
        & (entered + 1000 * before_m / _FASTEST_MPS >= _ms(stands["start"])[stand])
        & (left - 1000 * after_m / _FASTEST_MPS <= _ms(stands["end"])[stand])
    )
    return np.bincount(stand[overtakes], minlength=len(stands)) > 0


def touched_windows(stands: pa.Table, pieces: pa.Table) -> set[int]:
    """Those in which the pieces drive on a segment with one of these stands."""
    starts = _ms(pieces["window_start"])[pc.list_parent_indices(pieces["segments"]).to_numpy()]
    passed = _places(starts, pc.list_flatten(pieces["segments"]))
    # A piece's own stand may lie on a segment that it reaches only in the window's margin.
    own = flattened(pieces, "stands")
    starts, passed = np.append(starts, _ms(own["window_start"])), np.append(passed, places_of(own))
    return set(starts[np.isin(passed, places_of(stands))].tolist())


def places_of(rows: pa.Table) -> np.ndarray:
    """A number for each row's window and segment, which rises with both."""
    return _places(_ms(rows["window_start"]), rows["segment"])


def _places(starts_ms: np.ndarray, segments: pa.ChunkedArray) -> np.ndarray:
    return starts_ms // 60_000 << 32 | segments.to_numpy()


def _ms(times: pa.ChunkedArray) -> np.ndarray:
    return times.cast(pa.int64()).fill_null(0).to_numpy()
