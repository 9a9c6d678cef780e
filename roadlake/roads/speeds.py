"""Add up matched pieces into distance and time per segment and window."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from roadlake.base.fixes import UTC_TIME
from roadlake.maps.graph import RoadGraph
from roadlake.maps.runs import run_starts
from roadlake.maps.segments import SEGMENTS, describe_segments
from roadlake.roads.results import Product

_IMPLAUSIBLE_KMH = 160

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
#: As users read them.
DESCRIBED = pa.schema(
    [
        SPEEDS.field("window_start"),
        *map(SEGMENTS.field, ["way_id", "from_node", "to_node", "length_m"]),
        ("speed_kmh", pa.float64()),
        *map(SPEEDS.field, ["traversals", "vehicles", "distance_m", "duration_s", "carried_over"]),
        *map(SEGMENTS.field, ["segment", "highway", "name", "geometry"]),
    ]
)


def measure_speeds(graph: RoadGraph, pieces: pa.Table) -> pa.Table:
    """One row for each window and segment in which a vehicle was timed, sorted by both."""
    piece = pc.list_parent_indices(pieces["segments"]).to_numpy()
    begins_here = ~(run_starts(piece) & pieces["continues"].to_numpy()[piece])
    segment, distance_m, duration_s = (
        pc.list_flatten(pieces[name]).to_numpy()
        for name in ("segments", "measured_m", "measured_s")
    )
    windows, window = _ranks(pieces["window_start"])
    _, vehicle = _ranks(pieces["vehicle_id"])

    timed = np.flatnonzero(duration_s > 0)
    cell = window[piece[timed]] * graph.segment_count + segment[timed]
    # A fixed order of addition makes the sums independent of the order of the pieces.
    number = pieces["piece"].to_numpy()
    by_vehicle = np.argsort((vehicle << 32 | number)[piece[timed]], kind="stable")
    order = by_vehicle[np.argsort(cell[by_vehicle], kind="stable")]
    timed, cell = timed[order], cell[order]
    first = np.flatnonzero(run_starts(cell))
    columns = [
        windows.take(cell[first] // graph.segment_count),
        segment[timed[first]],
        np.add.reduceat(distance_m[timed], first, dtype=np.float64),
        np.add.reduceat(duration_s[timed], first, dtype=np.float64),
        np.add.reduceat(begins_here[timed], first, dtype=np.int32),
        np.add.reduceat(run_starts(cell, vehicle[piece[timed]]), first, dtype=np.int32),
        np.zeros(len(first), bool),
    ]
    return pa.table(columns, schema=SPEEDS)


def describe_speeds(graph: RoadGraph, speeds: pa.Table) -> pa.Table:
    """Add what people know a road by, and the speed itself."""
    segments, places = np.unique(speeds["segment"].to_numpy(), return_inverse=True)
    roads = describe_segments(graph, segments).take(places)
    columns = {name: table[name] for table in (roads, speeds) for name in table.column_names}
    return pa.table(columns | {"speed_kmh": pc.round(_speed_kmh(speeds), 2)}, schema=DESCRIBED)


def speeds_product(speeds: pa.Table) -> Product:
    amounts = {
        "measured_m": speeds["distance_m"],
        "measured_s": speeds["duration_s"],
        "carried_over": speeds["carried_over"],
        "implausible": pc.invert(pc.less_equal(_speed_kmh(speeds), _IMPLAUSIBLE_KMH)),
    }
    return Product(speeds, amounts)


def _speed_kmh(speeds: pa.Table) -> pa.ChunkedArray:
    return pc.multiply(pc.divide(speeds["distance_m"], speeds["duration_s"]), 3.6)


def _ranks(column: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    distinct = pc.unique(column).sort()
    return distinct, pc.index_in(column, distinct).to_numpy().astype(np.int64)
