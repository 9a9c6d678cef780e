"""Each matched fix's place on its road, stored for readers who have no graph."""

import numpy as np
import pyarrow as pa

from roadlake.maps.graph import RoadGraph
from roadlake.matching.paths import snapped_places
from roadlake.matching.tables import MATCHED_FIXES, SNAPPED, Matches

# In a degree, so 5 cm apart. The digits beyond are noise, and would double the columns' size.
_STEPS = 2.0**21


def with_positions(graph: RoadGraph, fixes: pa.Table) -> pa.Table:
    fixes = fixes.select(MATCHED_FIXES.names)
    is_placed = fixes["segment"].is_valid().to_numpy()
    placed = (fixes[name].filter(is_placed).to_numpy() for name in ("segment", "offset_m"))
    for field, degrees in zip(SNAPPED, snapped_places(graph, *placed), strict=True):
        values = np.zeros(len(fixes))
        values[is_placed] = np.rint(degrees * _STEPS) / _STEPS
        fixes = fixes.append_column(field, pa.array(values, mask=~is_placed))
    return fixes


def positioned(graph: RoadGraph, matches: Matches) -> Matches:
    return matches._replace(fixes=with_positions(graph, matches.fixes))
