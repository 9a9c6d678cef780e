"""Turn a file's coordinates, in whatever unit and system, into WGS 84 degrees."""

from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from roadlake.archive.tracefiles.chunks import FILL_IT, Chunk, FileFault, ReportFault
from roadlake.archive.tracefiles.layout import Layout
from roadlake.archive.tracefiles.options import DDMM, UNITS_PER_DEGREE
from roadlake.codecs.cells import as_numbers, as_text, flags, group_of, matches

if TYPE_CHECKING:
    import pyproj

_SIDES = {"lon": ("(?i)^e(ast)?$", "(?i)^w(est)?$"), "lat": ("(?i)^n(orth)?$", "(?i)^s(outh)?$")}
_PART = r"\d+(?:[.,]\d+)?"
_ANGLE = (
    rf"(?i)^(?P<before>[NSEWO]?) *(?P<degrees>[-+\x{{2212}}]?{_PART})"
    rf"(?:(?: *[°º:] *| +)(?:(?P<minutes>{_PART})"
    rf"(?:(?: *['\x{{2032}}\x{{2019}}:] *| +)(?P<seconds>{_PART})?)?)?)?"
    r"[ '\"\x{2033}\x{201d}]*(?P<after>[NSEWO]?)$"
)
# People use a system somewhat beyond the area that it is meant for.
_AREA_MARGIN_DEG = 12


def positions_of(
    chunk: Chunk, layout: Layout, report: ReportFault, problems: dict[int, str]
) -> tuple[np.ndarray, np.ndarray]:
    headers, crs = layout.headers, layout.options.crs
    if "geometry" in headers:
        from roadlake.archive.tracefiles.geometry import points_of  # Slow to import.

        x, y, own = points_of(chunk.cells(headers["geometry"]), report)
        x, y = (y, x) if layout.options.lat_first else (x, y)
        crs = crs or own or chunk.crs
    else:
        x, y = (_coordinate(axis, chunk, layout, report) for axis in ("lon", "lat"))
        crs = crs or (chunk.crs if headers["lon"].endswith(".x") else None)
    if crs:
        x, y = _in_wgs84(x, y, crs, report)
    # Most batches have no fault, which is far quicker to see than where they are.
    if len(x) and -180 <= x.min() <= x.max() <= 180 and -90 <= y.min() <= y.max() <= 90:
        return x, y
    _refuse_other_units(x, y, headers)
    swap = "add --lat-first" if "geometry" in headers else "exchange their headers"
    for axis, name, degrees, limit in (("lat", "latitude", y, 90), ("lon", "longitude", x, 180)):
        outside = ~(np.abs(degrees) <= limit)
        # Only what looks like an angle is quoted: any other cell might be a vehicle's id.
        is_angle = (np.abs(degrees) <= 180) & (degrees != np.floor(degrees))
        for place in np.flatnonzero(outside & is_angle).tolist():
            problems.setdefault(
                place,
                f"{name} {degrees[place]:.8g} is outside -{limit} to {limit}. "
                f"If lat and lon are swapped, {swap}.",
            )
        report(axis, outside, f"is outside -{limit} to {limit}; a {name} is in WGS84 degrees")
    return x, y


def _coordinate(axis: str, chunk: Chunk, layout: Layout, report: ReportFault) -> np.ndarray:
    cells, unit = chunk.cells(layout.headers[axis]), layout.position_unit
    numbers = as_numbers(cells)
    if layout.options.crs or unit not in (None, DDMM, "degrees", "radians"):
        is_grouped = matches(as_text(cells), r"^-?\d{1,3},\d{3}$")
        report(axis, is_grouped, "has a comma that may be decimal or not; write it with none")
    if np.isnan(numbers).any():
        text = as_text(cells)
        spelled, letters = _spelled_angles(text)
        numbers = _signed(
            axis, np.where(np.isnan(numbers), spelled, numbers), letters, axis, report
        )
        report(axis, flags(text.is_null()), FILL_IT)
        report(axis, np.isnan(numbers), "is not a number; write decimal degrees, like -8.6103")
    if (field := f"{axis}_hemisphere") in layout.headers:
        letters = as_text(chunk.cells(layout.headers[field]))
        report(field, flags(letters.is_null()) & (numbers > 0), FILL_IT)
        numbers = _signed(axis, numbers, letters, field, report)
    if unit != DDMM:
        return numbers / UNITS_PER_DEGREE[unit or "degrees"]
    with np.errstate(invalid="ignore"):
        degrees, minutes = np.divmod(np.abs(numbers), 100)
    report(axis, minutes >= 60, "has 60 minutes or more, so it is not ddmm")
    return np.sign(numbers) * (degrees + minutes / 60)


def _spelled_angles(text: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Degrees with minutes, seconds or a letter for the hemisphere; and those letters."""
    found = pc.extract_regex(text, _ANGLE)
    degrees, *parts = (as_numbers(group_of(found, n)) for n in ("degrees", "minutes", "seconds"))
    minutes, seconds = np.nan_to_num(parts)
    sizes = np.abs(degrees) + minutes / 60 + seconds / 3600
    is_sound = (
        (minutes < 60) & (seconds < 60) & (np.isnan(parts[0]) | (degrees == np.floor(degrees)))
    )
    letters = pc.binary_join_element_wise(group_of(found, "before"), group_of(found, "after"), "")
    return np.where(is_sound, np.copysign(sizes, degrees), np.nan), as_text(letters)


def _signed(
    axis: str, numbers: np.ndarray, letters: pa.Array, field: str, report: ReportFault
) -> np.ndarray:
    is_positive, is_negative = (matches(letters, side) for side in _SIDES[axis])
    is_other = flags(letters.is_valid()) & ~is_positive & ~is_negative
    wanted = "N or S" if axis == "lat" else "E or W"
    report(field, is_other, f"has another hemisphere than {wanted}; mend it or write signs")
    report(field, is_positive & (numbers < 0), "says north or east, but the number is negative")
    return np.where(is_negative, -np.abs(numbers), numbers)


def _in_wgs84(
    x: np.ndarray, y: np.ndarray, crs: str, report: ReportFault
) -> tuple[np.ndarray, np.ndarray]:
    system, transformer = _system(crs)
    lon, lat = transformer.transform(x, y)
    if not system.is_projected:
        return lon, lat
    is_tiny = (np.abs(x) <= 180) & (np.abs(y) <= 90)
    report("lon", is_tiny, f"seems to be in degrees, not in {system.name}; correct --crs")
    is_outside = ~np.isfinite(lon)
    if area := system.area_of_use:
        is_outside |= (lat < area.south - _AREA_MARGIN_DEG) | (lat > area.north + _AREA_MARGIN_DEG)
        with np.errstate(invalid="ignore"):
            east_of_edge = (lon - area.west + _AREA_MARGIN_DEG) % 360
        width = area.east - area.west + 360 * (area.east < area.west)
        is_outside |= east_of_edge > width + 2 * _AREA_MARGIN_DEG
    remedy = "correct --crs, and see that lon is the easting"
    report("lon", is_outside, f"lies far outside the area of {system.name}; {remedy}")
    return lon, lat


@lru_cache(maxsize=16)
def _system(crs: str) -> "tuple[pyproj.CRS, pyproj.Transformer]":
    import pyproj  # Slow to import.

    try:
        system = pyproj.CRS.from_user_input(crs)
        return system, pyproj.Transformer.from_crs(system, "EPSG:4326", always_xy=True)
    except pyproj.exceptions.ProjError:
        raise FileFault(
            f"{crs[:60]!r} is no known place on Earth. Give its system like --crs EPSG:25832."
        ) from None


def _refuse_other_units(x: np.ndarray, y: np.ndarray, headers: dict[str, str]) -> None:
    """Were such rows skipped, the few that happen to pass for degrees would be imported."""
    sizes = np.fmax(np.abs(x), np.abs(y))
    is_large = (sizes > 180) & np.isfinite(sizes)
    if 2 * is_large.sum() <= np.isfinite(sizes).sum():
        return
    large = np.nan_to_num(np.abs([x[is_large], y[is_large]]), posinf=0)
    remedy = "If they are projected, give their system, like --crs EPSG:25832."
    if (large < [[18_000], [9000]]).all() and (large % 100 < 60).all():
        remedy = f"If they are degrees and minutes, add --position-unit {DDMM}. {remedy}"
    elif not (large % 1).any():
        units = "e7, e6, e5, semicircles or milliarcseconds"
        remedy = f"If they are scaled, add --position-unit {units}. {remedy}"
    names = [repr(headers[field]) for field in ("lon", "lat", "geometry") if field in headers]
    raise FileFault(f"the numbers in {' and '.join(names)} are not degrees. {remedy}")
