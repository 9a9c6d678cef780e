"""The sums that the catalog keeps of each table of results."""

import pyarrow as pa
import pyarrow.compute as pc

from roadlake.matching.tables import FAILED_REASON, Matches
from roadlake.roads.result_files import Product, Products
from roadlake.roads.speeds import speed_kmh

_IMPLAUSIBLE_KMH = 160


def product_of(kind: str, table: pa.Table) -> Product:
    if kind == "pieces":
        confident_m = pc.multiply(table["distance_m"], table["confidence"])
        amounts = {"distance_m": table["distance_m"], "confident_m": confident_m}
        return Product(table, amounts | {"stands": pc.list_value_length(table["stands"])})
    if kind == "fixes":
        amounts = {
            reason: _has(table, reason) for reason in (FAILED_REASON, "off_road", "outside_map")
        }
        return Product(table, amounts | {"matched": table["reason"].is_null()})
    amounts = {
        "measured_m": table["distance_m"],
        "measured_s": table["duration_s"],
        "carried_over": table["carried_over"],
        "implausible": pc.invert(pc.less_equal(speed_kmh(table), _IMPLAUSIBLE_KMH)),
    }
    return Product(table, amounts)


def products_of(matches: Matches | None = None, **tables: pa.Table) -> Products:
    named = (matches._asdict() if matches else {}) | tables
    return {kind: product_of(kind, table) for kind, table in named.items()}


def is_failed(fixes: pa.Table) -> pa.ChunkedArray:
    return _has(fixes, FAILED_REASON)


def _has(fixes: pa.Table, reason: str) -> pa.ChunkedArray:
    return pc.equal(fixes["reason"], reason).fill_null(False)
