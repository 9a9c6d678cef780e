"""Add up matched pieces into distance and time per segment and window."""

from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from roadlake.base.fixes import UTC_TIME
from roadlake.base.parquet import ranks_of
from roadlake.maps.graph import RoadGraph
from roadlake.maps.runs import run_starts
from roadlake.maps.segments import ABOUT_ROAD, SEGMENTS, describe_segments
from roadlake.maps.stopping import SLOWEST_KMH
from roadlake.matching.tables import PIECES, begins_here
from roadlake.roads.queues import is_overtaken, passages_beside, places_of, possible_queues

_SUMS = "distance_m", "duration_s", "traversals", "vehicles"
# In a metre or a second. A piece holds none finer than these, but below half a metre or second.
_STEPS = 2.0**24

# Speed is distance over duration. All but `vehicles` can be summed over windows.
SPEEDS = pa.schema(
    [
        ("window_start", UTC_TIME),
        ("segment", pa.int32()),
        ("distance_m", pa.float64()),
        ("duration_s", pa.float64()),
        ("traversals", pa.int32()),  # each is counted in the window in which it began
        ("vehicles", pa.int32()),
        ("carried_over", pa.bool_()),  # from another map, after the fixes had expired
    ]
)
STAND_COLUMNS = ["window_start", "vehicle_id", "stands"]
_WHO_WHERE = ["window_start", "vehicle_id", "segment"]
#: As users read them.
DESCRIBED = pa.schema(
    [
        SPEEDS.field("window_start"),
        *map(SEGMENTS.field, ["way_id", "from_node", "to_node", "length_m"]),
        ("speed_kmh", pa.float64()),
        *map(SPEEDS.field, ["traversals", "vehicles", "distance_m", "duration_s", "carried_over"]),
        *ABOUT_ROAD,
    ]
)


def measure_speeds(pieces: pa.Table) -> pa.Table:
    """One row for each window and segment in which a vehicle was timed, sorted by both."""
    return measure_in_parts(lambda _: [pieces])


def measure_in_parts(read: Callable[[list[str] | None], Iterable[pa.Table]]) -> pa.Table:
    """`read` gives the wanted columns, or all, of parts that each have other vehicles."""
    blank = PIECES.empty_table().select(STAND_COLUMNS)
    stands = possible_queues(pa.concat_tables([blank, *map(_standing, read(STAND_COLUMNS))]))
    speeds, is_queue, own = SPEEDS.empty_table(), np.ones(len(stands), bool), []
    for pieces in read(None):
        speeds = add_up([speeds, moving_speeds(pieces)])
        if len(stands):
            beside = passages_beside(stands, pieces)
            is_queue &= ~is_overtaken(stands, beside)
            own.append(beside.filter(beside["is_own"]))
    if not is_queue.any():
        return speeds
    return add_up([speeds, _queue_speeds(stands, is_queue, pa.concat_tables(own))])


def _standing(pieces: pa.Table) -> pa.Table:
    return pieces.select(STAND_COLUMNS).filter(
        pc.greater(pc.list_value_length(pieces["stands"]), 0)
    )


def _queue_speeds(stands: pa.Table, is_queue: np.ndarray, own: pa.Table) -> pa.Table:
    """Vehicles and traversals count unless `moving_speeds` has them, as `own` passages tell."""
    own = own.filter(is_queue[own["stand"].to_numpy()])
    for name in ("window_start", "vehicle_id", "segment", "start", "end"):
        own = own.append_column(name, stands[name].take(own["stand"]))
    is_timed, field = pc.field("measured_s") > 0, pc.field
    holds_it = (field("entry_time") <= field("end")) & (field("exit_time") >= field("start"))
    begun = own.filter(holds_it & field("begins_here") & ~is_timed)
    traversals = begun.group_by([*_WHO_WHERE, "entry_time"]).aggregate([])
    queues = stands.filter(is_queue)
    vehicles = queues.group_by(_WHO_WHERE).aggregate([])
    vehicles = vehicles.join(own.filter(is_timed), _WHO_WHERE, join_type="left anti")
    places = places_of(queues)
    first = np.flatnonzero(run_starts(places))
    columns = [
        queues["window_start"].take(first),
        queues["segment"].take(first),
        *(np.add.reduceat(_in_steps(queues[name].to_numpy()), first) for name in _SUMS[:2]),
        *(
            np.bincount(np.searchsorted(places[first], places_of(rows)), minlength=len(first))
            for rows in (traversals, vehicles)
        ),
        np.zeros(len(first), bool),
    ]
    return pa.table(columns, schema=SPEEDS)


def moving_speeds(pieces: pa.Table) -> pa.Table:
    """Without queues, so each vehicle's part is its own."""
    piece = pc.list_parent_indices(pieces["segments"]).to_numpy()
    segment, distance_m, duration_s = (
        pc.list_flatten(pieces[name]).to_numpy()
        for name in ("segments", "measured_m", "measured_s")
    )
    window, vehicle = ranks_of(pieces["window_start"]), ranks_of(pieces["vehicle_id"])

    timed = np.flatnonzero(duration_s > 0)
    timed = timed[np.argsort(vehicle[piece[timed]], kind="stable")]
    cell = window[piece[timed]].astype(np.int64) << 32 | segment[timed]
    order = np.argsort(cell, kind="stable")
    timed, cell = timed[order], cell[order]
    first = np.flatnonzero(run_starts(cell))
    columns = [
        pieces["window_start"].take(piece[timed[first]]),
        segment[timed[first]],
        np.add.reduceat(_in_steps(distance_m[timed]), first),
        np.add.reduceat(_in_steps(duration_s[timed]), first),
        np.add.reduceat(begins_here(pieces, piece)[timed], first, dtype=np.int32),
        np.add.reduceat(run_starts(cell, vehicle[piece[timed]]), first, dtype=np.int32),
        np.zeros(len(first), bool),
    ]
    return pa.table(columns, schema=SPEEDS)


def add_up(tables: list[pa.Table]) -> pa.Table:
    """Of measured speeds, each table from other vehicles. Rows that come to nothing go."""
    if len(filled := [table for table in tables if len(table)]) < 2:
        return filled[0] if filled else SPEEDS.empty_table()
    rows = pa.concat_tables(filled)
    keys = rows["segment"].to_numpy(), rows["window_start"].cast(pa.int64()).to_numpy()
    order = np.lexsort(keys[::-1])
    first = np.flatnonzero(run_starts(*(key[order] for key in keys)))
    sums = {name: np.add.reduceat(rows[name].to_numpy()[order], first) for name in _SUMS}
    columns = {name: rows[name].take(order[first]) for name in SPEEDS.names if name not in _SUMS}
    return pa.table(columns | sums, schema=SPEEDS).filter(np.any([*sums.values()], axis=0))


def negated(speeds: pa.Table) -> pa.Table:
    columns = {n: pc.negate(speeds[n]) if n in _SUMS else speeds[n] for n in SPEEDS.names}
    return pa.table(columns, schema=SPEEDS)


def describe_speeds(graph: RoadGraph, speeds: pa.Table) -> pa.Table:
    """Add what people know a road by, and the speed itself."""
    segments, places = np.unique(speeds["segment"].to_numpy(), return_inverse=True)
    roads = describe_segments(graph, segments).take(places)
    columns = {name: table[name] for table in (roads, speeds) for name in table.column_names}
    # The first release stored standstills with no distance.
    kmh = pc.max_element_wise(pc.round(speed_kmh(speeds), 2), SLOWEST_KMH)
    return pa.table(columns | {"speed_kmh": kmh}, schema=DESCRIBED)


def speed_kmh(speeds: pa.Table) -> pa.ChunkedArray:
    return pc.multiply(pc.divide(speeds["distance_m"], speeds["duration_s"]), 3.6)


def _in_steps(values: np.ndarray) -> np.ndarray:
    """Sums of these are exact, so neither their order nor a correction leaves a trace."""
    return np.ceil(values.astype(np.float64) * _STEPS) / _STEPS
