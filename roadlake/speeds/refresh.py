"""Keep a project's road speeds up to date with its matched traces."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from roadlake.catalog.result_sets import ResultSet, ResultSets
from roadlake.catalog.results import Product, Results
from roadlake.clock import Period, period_between
from roadlake.maps.graph import RoadGraph
from roadlake.maps.registry import Maps
from roadlake.maps.segments import SEGMENTS, describe_segments
from roadlake.matching.tables import PIECES
from roadlake.rows import Rows
from roadlake.speeds.measure import SPEEDS, measure_speeds

log = logging.getLogger(__name__)

PIECES_AT_ONCE = 50_000
_IMPLAUSIBLE_KMH = 160

_ROWS_AT_ONCE = 200_000
_DESCRIBED = pa.schema(
    [
        SPEEDS.field("window_start"),
        *map(SEGMENTS.field, ["way_id", "from_node", "to_node", "length_m"]),
        ("speed_kmh", pa.float64()),
        *map(SPEEDS.field, ["traversals", "vehicles", "distance_m", "duration_s"]),
        *map(SEGMENTS.field, ["segment", "highway", "name", "geometry"]),
    ]
)


@dataclass(frozen=True)
class RoadSpeeds:
    sets: ResultSets
    maps: Maps

    def refresh(self, period: Period) -> int:
        """Measure the windows whose matches changed, and return how many there were."""
        return sum(self._refresh(result_set, period) for result_set in self.sets.all())

    def read(self, start: datetime | None = None, end: datetime | None = None) -> Rows:
        """One row per directed segment and window that starts in this time, with WKB `geometry`."""
        if (active := self.sets.active()) is None:
            return Rows([_DESCRIBED], lambda: iter([]))
        results, graph = Results(self.sets.lake, active), self.maps.graph(active.map_id)
        parts = results.parts("speeds", period_between(start, end))

        def tables() -> Iterator[pa.Table]:
            for speeds in map(results.read, parts):
                for first in range(0, len(speeds), _ROWS_AT_ONCE):
                    yield describe_speeds(graph, speeds.slice(first, _ROWS_AT_ONCE))

        return Rows([_DESCRIBED], tables)

    def _refresh(self, result_set: ResultSet, period: Period) -> int:
        due = self.sets.due_windows(result_set, "measured", period)
        results = Results(self.sets.lake, result_set)
        for portion in results.portions("pieces", due, PIECES_AT_ONCE):
            pieces = results.read_windows("pieces", portion, PIECES)
            speeds = measure_speeds(self.maps.graph(result_set.map_id), pieces)
            amounts = {
                "measured_m": speeds["distance_m"],
                "measured_s": speeds["duration_s"],
                "implausible": pc.invert(pc.less_equal(_speed_kmh(speeds), _IMPLAUSIBLE_KMH)),
            }
            results.store("measured", portion, {"speeds": Product(speeds, amounts)})
            log.info("Measured %d speeds in %d windows", len(speeds), len(portion))
        return len(due)


def describe_speeds(graph: RoadGraph, speeds: pa.Table) -> pa.Table:
    """Add what people know a road by, and the speed itself."""
    segments, places = np.unique(speeds["segment"].to_numpy(), return_inverse=True)
    roads = describe_segments(graph, segments).take(places)
    columns = {name: table[name] for table in (roads, speeds) for name in table.column_names}
    return pa.table(columns | {"speed_kmh": pc.round(_speed_kmh(speeds), 2)}, schema=_DESCRIBED)


def _speed_kmh(speeds: pa.Table) -> pa.ChunkedArray:
    return pc.multiply(pc.divide(speeds["distance_m"], speeds["duration_s"]), 3.6)
