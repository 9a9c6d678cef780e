"""Each table of results: the columns of its files, and the sums that the catalog keeps."""

import pyarrow as pa
import pyarrow.compute as pc

from roadlake.base.conforming import conform_table
from roadlake.matching.tables import FAILED_REASON, MATCHED_FIXES, PIECES, SNAPPED, Matches
from roadlake.roads.result_files import Product, Products
from roadlake.roads.speeds import SPEEDS, speed_kmh

STORED = {"pieces": PIECES, "fixes": pa.schema([*MATCHED_FIXES, *SNAPPED]), "speeds": SPEEDS}

_IMPLAUSIBLE_KMH = 160


def product_of(kind: str, table: pa.Table) -> Product:
    held = pa.schema(field for field in STORED[kind] if field.name in table.column_names)
    return Product(conform_table(table, held), _amounts(kind, table), held == STORED[kind])


def products_of(matches: Matches | None = None, **tables: pa.Table) -> Products:
    named = (matches._asdict() if matches else {}) | tables
    return {kind: product_of(kind, table) for kind, table in named.items()}


def is_failed(fixes: pa.Table) -> pa.ChunkedArray:
    return _has(fixes, FAILED_REASON)


def _amounts(kind: str, table: pa.Table) -> dict[str, pa.ChunkedArray]:
    if kind == "pieces":
        confident_m = pc.multiply(table["distance_m"], table["confidence"])
        amounts = {"distance_m": table["distance_m"], "confident_m": confident_m}
        return amounts | {"stands": pc.list_value_length(table["stands"])}
    if kind == "fixes":
        amounts = {
            reason: _has(table, reason) for reason in (FAILED_REASON, "off_road", "outside_map")
        }
        return amounts | {"matched": table["reason"].is_null()}
    return {
        "measured_m": table["distance_m"],
        "measured_s": table["duration_s"],
        "carried_over": table["carried_over"],
        "implausible": pc.invert(pc.less_equal(speed_kmh(table), _IMPLAUSIBLE_KMH)),
    }


def _has(fixes: pa.Table, reason: str) -> pa.ChunkedArray:
    return pc.equal(fixes["reason"], reason).fill_null(False)
