"""Join matched pieces into *drives*: what a vehicle drove from one parking stop to the next."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from roadlake.base.parquet import ranks_of
from roadlake.maps.runs import run_starts
from roadlake.matching.tables import PIECES
from roadlake.roads.result_files import starts_of

_OF_STEPS = "segments", "entry_m", "exit_m", "entry_time", "exit_time", "measured_s"
#: What they need of the pieces.
COLUMNS = ["window_start", "vehicle_id", "piece", "stands", *_OF_STEPS]


class Steps(NamedTuple):
    """One entry for each segment of each drive, in driving order."""

    drive: np.ndarray
    vehicle: np.ndarray
    segment: np.ndarray
    entry_m: np.ndarray
    exit_m: np.ndarray
    entry_ms: np.ndarray
    exit_ms: np.ndarray
    measured_s: np.ndarray

    def take(self, steps: np.ndarray | slice) -> "Steps":
        return Steps(*(values[steps] for values in self))


def steps_of(tables: list[pa.Table], parking_ms: int) -> Steps:
    pieces = pa.concat_tables([PIECES.empty_table().select(COLUMNS), *tables])
    vehicle = ranks_of(pieces["vehicle_id"])
    order = np.lexsort((pieces["piece"].to_numpy(), starts_of(pieces), vehicle))
    pieces, vehicle = pieces.take(order), vehicle[order]
    piece = pc.list_parent_indices(pieces["segments"]).to_numpy()
    segment, entry_m, exit_m, entered, left, measured_s = (
        pc.list_flatten(pieces[name]).to_numpy() for name in _OF_STEPS
    )
    vehicle, entry_ms, exit_ms = vehicle[piece], entered.view(np.int64), left.view(np.int64)
    begins = run_starts(vehicle)
    begins[1:] |= entry_ms[1:] - exit_ms[:-1] >= parking_ms

    # A window's edge cuts a step in two.
    first = np.flatnonzero(begins | run_starts(segment))
    last = np.append(first, len(segment))[1:] - 1
    measured_s = np.add.reduceat(measured_s, first)
    parks = exit_ms[last] - entry_ms[first] - 1000 * measured_s >= parking_ms
    parks &= ~np.logical_or.reduceat(_queues(pieces)[piece], first)
    ends = entry_m[first], exit_m[last], entry_ms[first], exit_ms[last]
    drive = np.cumsum(begins[first], dtype=np.int32)
    return _parted(Steps(drive, vehicle[first], segment[first], *ends, measured_s), parks)


def _parted(steps: Steps, parks: np.ndarray) -> Steps:
    """Where on its segment a vehicle parked is not kept, so one drive gets each half."""
    halves = np.repeat(np.arange(len(parks)), 1 + parks)
    steps, leaves = steps.take(halves), ~run_starts(halves)
    after = np.flatnonzero(leaves)
    before = after - 1
    steps.exit_m[before] = steps.entry_m[after] = (steps.entry_m[after] + steps.exit_m[after]) / 2
    steps.measured_s[before] = steps.measured_s[after] = half_s = steps.measured_s[after] / 2
    steps.exit_ms[before] = steps.entry_ms[before] + 1000 * half_s
    steps.entry_ms[after] = steps.exit_ms[after] - 1000 * half_s
    return steps._replace(drive=steps.drive + np.cumsum(leaves, dtype=np.int32))


def _queues(pieces: pa.Table) -> np.ndarray:
    """Whether a piece's long standstill is likely to be traffic, and so part of its drive."""
    is_likely = pc.struct_field(pc.list_flatten(pieces["stands"]), "is_likely").to_numpy()
    queued = pc.list_parent_indices(pieces["stands"]).to_numpy()[is_likely]
    return np.bincount(queued, minlength=len(pieces)) > 0
