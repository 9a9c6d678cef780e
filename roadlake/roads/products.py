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
        return Product(table, {"distance_m": table["distance_m"], "confident_m": confident_m})
    if kind == "fixes":
        return Product(table, {"matched": table["reason"].is_null(), "failed": is_failed(table)})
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
    return pc.equal(fixes["reason"], FAILED_REASON).fill_null(False)
