"""Read the geometries of features, and bring them into one coordinate system."""

import re
import struct
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyproj
import shapely

from roadlake.base.failures import in_halves
from roadlake.errors import InputError

#: The field of `meta` that names a feature's coordinate system.
CRS_FIELD = "crs"
WGS84 = "EPSG:4326"

_MAX_NESTING = 100
# GEOS recurses without a limit, and crashes. Shorter WKB cannot nest deeply enough for that.
_HARMLESS_BYTES = 4000
_CODE = re.compile(r"\s*\w+:+\d+\s*")
# A code, a URN, WKT or PROJ's own notation, as opposed to a name.
_FORMAL = re.compile(r"[:\[=]|^\s*\d+\s*$")
_OUTSIDE = "its coordinates lie outside its coordinate system"
_UNDECLARED = (
    "its coordinates are not degrees, and it names no coordinate system that has metres; "
    f"send one as `{CRS_FIELD}` in its meta, or set `crs`"
)


def parse(wkbs: Sequence[bytes | None], faults: dict[int, str]) -> np.ndarray:
    """Shapely geometries; None where there is none, or where the row joins `faults`."""
    sound = np.array(
        [None if wkb and len(wkb) > _HARMLESS_BYTES and _is_too_deep(wkb) else wkb for wkb in wkbs],
        object,
    )
    geometries = _from_wkb(sound)
    for row in np.flatnonzero(shapely.is_missing(geometries)).tolist():
        if wkbs[row] is not None:
            faults.setdefault(row, "its wkb is damaged, holds curves or is nested too deeply")
    return geometries


def locate(
    geometries: np.ndarray,
    declared: Sequence[Any],
    undeclared: str | None,
    target: str,
    faults: dict[int, str],
) -> np.ndarray:
    """Each is in the system that is `declared`, else in its WKB's, else in `undeclared`."""
    located = np.full(len(geometries), None)
    for source, rows in _by_system(geometries, declared, undeclared):
        if (transformer := _transformer(source or WGS84, target)) is None:
            unfit, reason = rows, "its coordinate system is unknown, or not tied to the earth"
        else:
            misplaced = _outside(geometries[rows], _is_in_degrees(source or WGS84))
            located[rows] = _transformed(geometries[rows], transformer)
            if transformer.name != "noop":
                misplaced |= _outside(located[rows], _is_in_degrees(target))
            unfit = rows[misplaced]
            is_assumed = not source or (source == undeclared and _is_in_degrees(source))
            reason = _UNDECLARED if is_assumed else _OUTSIDE
        located[unfit] = None
        for row in unfit.tolist():
            faults.setdefault(row, reason)
    return located


def crs_name(crs: Any) -> str:
    """Such as EPSG:25832, or WKT for a system that has no code."""
    try:
        system = pyproj.CRS.from_user_input(crs)
    except pyproj.exceptions.CRSError:
        raise InputError(f"{crs!r} is no coordinate system. Write it like EPSG:25832.") from None
    code = system.to_authority(min_confidence=90)
    return ":".join(code) if code else system.to_wkt()


def _by_system(
    geometries: np.ndarray, declared: Sequence[Any], undeclared: str | None
) -> Iterator[tuple[str | None, np.ndarray]]:
    names = pa.array([str(crs) if crs else "" for crs in declared], pa.string()).dictionary_encode()
    srids = shapely.get_srid(geometries)
    rows = np.flatnonzero(~shapely.is_missing(geometries))
    systems = names.indices.to_numpy().astype(np.int64)[rows] << 32 | srids[rows].clip(0)
    order = np.argsort(systems)
    cuts = np.flatnonzero(np.diff(systems[order])) + 1
    for alike in np.split(rows[order], cuts) if len(rows) else []:
        name, srid = names[alike[0]].as_py(), srids[alike[0]]
        otherwise = f"EPSG:{srid}" if srid > 0 else undeclared
        if not name or not _names_a_system(name):
            yield otherwise, alike
        elif _FORMAL.search(name):
            yield name, alike
        else:  # People write ETRS89 for any of its projections.
            misplaced = _outside(geometries[alike], _is_in_degrees(name))
            yield from ((name, alike[~misplaced]), (otherwise, alike[misplaced]))


@lru_cache(maxsize=64)
def _names_a_system(text: str) -> bool:
    """Old producers may use the field for free text, in which PROJ would guess at a name."""
    try:
        name = pyproj.CRS.from_user_input(text).name
    except pyproj.exceptions.CRSError:
        return bool(_CODE.fullmatch(text))
    return bool(_FORMAL.search(text)) or _letters(name) == _letters(text)


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _from_wkb(wkbs: np.ndarray) -> np.ndarray:
    def read(rows: range) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return shapely.from_wkb(wkbs[rows.start : rows.stop], on_invalid="ignore")

    # A curve fails the whole array.
    parts = in_halves(range(len(wkbs)), read, lambda *_: np.full(1, None), (NotImplementedError,))
    return np.concatenate(parts)


def _is_too_deep(wkb: bytes) -> bool:
    """Walks the headers. WKB that cannot be walked counts as too deep."""
    at, unread = 0, [1]
    try:
        while unread and len(unread) <= _MAX_NESTING:
            if not unread[-1]:
                unread.pop()
                continue
            unread[-1] -= 1
            number = struct.Struct({0: ">I", 1: "<I"}[wkb[at]]).unpack_from
            (code,) = number(wkb, at + 1)
            iso_dimensions, kind = divmod(code & 0xFFFF, 1000)
            has_z = code >> 31 or iso_dimensions in (1, 3)
            has_m = code >> 30 & 1 or iso_dimensions in (2, 3)
            point_bytes = 8 * (2 + has_z + has_m)
            at += 9 if code >> 29 & 1 else 5
            if kind == 1:
                at += point_bytes
                continue
            (count,) = number(wkb, at)
            at += 4
            if kind == 2:
                at += count * point_bytes
            elif kind == 3:
                for _ in range(count):
                    at += 4 + number(wkb, at)[0] * point_bytes
            elif 4 <= kind <= 7:
                unread.append(count)
            else:
                return True
    except (struct.error, LookupError):
        return True
    return bool(unread)


@lru_cache(maxsize=64)
def _transformer(source: str, target: str) -> pyproj.Transformer | None:
    try:
        return pyproj.Transformer.from_crs(source, target, always_xy=True)
    except pyproj.exceptions.ProjError:
        return None


@lru_cache(maxsize=64)
def _is_in_degrees(crs: str) -> bool:
    return pyproj.CRS(crs).is_geographic


def _transformed(geometries: np.ndarray, transformer: pyproj.Transformer) -> np.ndarray:
    if transformer.name == "noop":
        return geometries
    moved = geometries.copy()
    has_z = shapely.has_z(geometries)
    with np.errstate(invalid="ignore"):
        for rows, include_z in ((has_z, True), (~has_z, False)):
            moved[rows] = shapely.transform(
                geometries[rows], transformer.transform, include_z=include_z, interleaved=False
            )
    return moved


def _outside(geometries: np.ndarray, in_degrees: bool) -> np.ndarray:
    """Longitudes may run to 360, as they do in data that crosses the date line."""
    points, rows = shapely.get_coordinates(geometries, return_index=True)
    fits = (np.abs(points) <= (360, 90) if in_degrees else np.isfinite(points)).all(axis=1)
    return np.bincount(rows[~fits], minlength=len(geometries)) > 0
