"""Read columns of WKB and WKT."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from roadlake.archive.tracefiles.chunks import FILL_IT, ReportFault
from roadlake.codecs.cells import as_numbers, as_text, flags, group_of, matches
from roadlake.codecs.values import to_text

_POINT_OR_LINE = (
    r"(?i)^(?:SRID=(?P<srid>\d{1,6});)?(?P<shape>(?:POINT|LINESTRING)[^()]*(?:\([^()]*\))?)$"
)
_HEX = r"^0[01]([0-9A-Fa-f]{2})+$"
# How the WKB of a point or a line begins: with height, measure and SRID as ISO or PostGIS say it.
_SIMPLE_STARTS = pa.array(
    [
        bytes([order == "little"]) + (kind + more).to_bytes(4, order)
        for order in ("big", "little")
        for kind in (1, 2)
        for more in (1000, 2000, 3000, *(bits << 29 for bits in range(8)))
    ],
    pa.large_binary(),
)


def shapes_of(cells: pa.Array) -> np.ndarray:
    """Points and lines, and None for the rest, which could nest without end."""
    if isinstance(cells, pa.ExtensionArray):
        cells = cells.storage
    if pa.types.is_binary(cells.type) or pa.types.is_large_binary(cells.type):
        return _from_wkb(cells.to_numpy(zero_copy_only=False))
    text = as_text(cells)
    found = pc.extract_regex(text, _POINT_OR_LINE)
    wkt = as_text(group_of(found, "shape")).to_numpy(zero_copy_only=False)
    srids = pc.ascii_lpad(group_of(found, "srid"), 1, "0").cast(pa.int32()).to_numpy()
    with np.errstate(all="ignore"):
        shapes = shapely.from_wkt(wkt, on_invalid="ignore")
    shapes = shapely.set_srid(shapes, srids) if srids.any() else shapes
    if (is_hex := matches(text, _HEX)).any():  # As PostGIS writes them.
        wkb = list(map(bytes.fromhex, text.filter(is_hex).to_pylist()))
        shapes[is_hex] = _from_wkb(np.array(wkb, object))
    return shapes


def points_of(cells: pa.Array, report: ReportFault) -> tuple[np.ndarray, np.ndarray, str | None]:
    """With the system that they name themselves, if they do."""
    if pa.types.is_struct(cells.type):  # As GeoArrow has them.
        x, y = (as_numbers(pc.struct_field(cells, axis)) for axis in "xy")
        report("geometry", np.isnan(x), "is missing, or holds no point")
        return x, y, None
    shapes = shapes_of(cells)
    is_point = (shapely.get_type_id(shapes) == shapely.GeometryType.POINT) & ~shapely.is_empty(
        shapes
    )
    report("geometry", flags(cells.is_null()), FILL_IT)
    report("geometry", ~is_point, "holds no point; write it like POINT (-8.6103 41.1407)")
    shapes[~is_point] = None
    srids = shapely.get_srid(shapes)
    srid = int(srids[is_point][0]) if is_point.any() else 0
    report("geometry", srids != srid, "has another SRID than the rows above; give all the same")
    return shapely.get_x(shapes), shapely.get_y(shapes), f"EPSG:{srid}" if srid > 0 else None


def as_wkt(cells: pa.Array) -> pa.Array:
    """For people to read. What is no point or line stays WKB, in hex."""
    text = pa.array(shapely.to_wkt(shapes_of(cells), rounding_precision=-1), pa.string())
    cells = cells.storage if isinstance(cells, pa.ExtensionArray) else cells
    others = text.is_null()
    return pc.replace_with_mask(text, others, to_text(cells.filter(others).cast(pa.binary())))


def _from_wkb(wkb: np.ndarray) -> np.ndarray:
    start = pc.binary_slice(pa.array(wkb, pa.large_binary()), 0, 5).fill_null(b"")
    is_simple = flags(pc.is_in(start, _SIMPLE_STARTS))
    with np.errstate(all="ignore"):
        return shapely.from_wkb(np.where(is_simple, wkb, np.array(None)), on_invalid="ignore")
