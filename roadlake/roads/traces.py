"""Read a project's matched traces."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

import pyarrow as pa

from roadlake.archive.rows import Rows
from roadlake.base.clock import period_between
from roadlake.matching.paths import piece_geometries
from roadlake.matching.tables import TRACES
from roadlake.roads.base_maps import Maps
from roadlake.roads.result_sets import ResultSets
from roadlake.roads.results import Results


@dataclass(frozen=True)
class MatchedTraces:
    sets: ResultSets
    maps: Maps

    def read(self, start: datetime | None = None, end: datetime | None = None) -> Rows:
        """The matched pieces of the windows that start in this time, with WKB `geometry`."""
        if (active := self.sets.active()) is None:
            return Rows([TRACES], lambda: iter([]))
        results, graph = Results(self.sets.lake, active), self.maps.graph(active.map_id)
        parts = results.parts("pieces", period_between(start, end))

        def tables() -> Iterator[pa.Table]:
            for pieces in results.read_in_order("pieces", parts):
                yield pieces.append_column("geometry", piece_geometries(graph, pieces))

        return Rows([TRACES], tables)
