"""The part of a map to keep, from `--bbox` or `--polygon`."""

from pathlib import Path

import numpy as np
import pyogrio.errors
import pyogrio.raw
import pyproj
import shapely
from shapely.errors import GEOSException

from roadlake.errors import InputError

GIS_ERRORS = (
    pyogrio.errors.DataSourceError,
    pyogrio.errors.DataLayerError,
    pyproj.exceptions.ProjError,
    GEOSException,
    ValueError,
)


def parse_area(bbox: str | None, polygon: Path | str | None) -> shapely.Geometry | None:
    if bbox is not None and polygon is not None:
        raise InputError("Give either --bbox or --polygon, not both.")
    if bbox is not None:
        return parse_bbox(bbox)
    return None if polygon is None else read_polygon(polygon)


def parse_bbox(text: str) -> shapely.Geometry:
    """A box whose west lies east of its east crosses the antimeridian."""
    remedy = "Write west,south,east,north in degrees, like -8.70,41.12,-8.52,41.20."
    try:
        west, south, east, north = map(float, text.strip("[]() ").replace(",", " ").split())
    except ValueError:
        raise InputError(f"--bbox {text!r} is not four numbers. {remedy}") from None
    if not (abs(west) <= 180 and abs(east) <= 180 and west != east and -90 <= south < north <= 90):
        raise InputError(f"--bbox {text!r} is not a box on Earth. {remedy}")
    if west < east:
        return shapely.box(west, south, east, north)
    if west - east <= 180:
        raise InputError(f"--bbox {text!r} has its west and east the wrong way round. {remedy}")
    return shapely.union(
        shapely.box(west, south, 180, north), shapely.box(-180, south, east, north)
    )


def read_polygon(path: Path | str) -> shapely.Geometry:
    """All polygons of a GeoJSON, GeoPackage or other GDAL file, or of an Osmosis `.poly` file."""
    path = Path(path)
    if not path.is_file():
        raise InputError(f"--polygon {path} is not a file. Give the path of a GeoJSON file.")
    try:
        shapes = _read_poly(path) if path.suffix.lower() == ".poly" else read_shapes(path)[0]
    except GIS_ERRORS as error:
        raise InputError(
            f"--polygon {path} cannot be read ({error}). Give a GeoJSON, GeoPackage or .poly file."
        ) from error
    parts = shapely.get_parts(shapely.make_valid(shapes))
    area = shapely.union_all(parts[shapely.area(parts) > 0])
    if area.is_empty:
        raise InputError(f"--polygon {path} holds no polygon. Draw the area as one.")
    if not shapely.box(-180, -90, 180, 90).covers(area):
        raise InputError(
            f"--polygon {path} is not in degrees of longitude and latitude. "
            "Save it in WGS 84, or in a format that names its coordinate system."
        )
    return area


def read_shapes(
    path: Path, with_fields: bool = False, name: str | None = None
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Those of a GDAL file's named or first layer in degrees, and its columns by name.

    It may raise `GIS_ERRORS`.
    """
    wanted = None if with_fields else list[str]()
    layer, _, wkb, values = pyogrio.raw.read(path.absolute(), name, columns=wanted, force_2d=True)
    columns = dict(zip(layer["fields"], values, strict=True))
    shapes = shapely.from_wkb([] if wkb is None else wkb)
    if layer["crs"] is None:
        return shapes, columns
    to_degrees = pyproj.Transformer.from_crs(layer["crs"], "EPSG:4326", always_xy=True)
    return shapely.transform(shapes, to_degrees.transform, interleaved=False), columns


def _read_poly(path: Path) -> np.ndarray:
    """After a title come rings: a name (`!name` for a hole), a position on each line, `END`."""
    lines = filter(None, map(str.strip, path.read_text(encoding="utf-8-sig").splitlines()[1:]))
    area = shapely.Polygon()
    for name in lines:
        if name.upper() == "END":
            break
        corners = []
        while (line := next(lines, "END")).upper() != "END":
            lon, lat = map(float, line.split())
            corners.append((lon, lat))
        ring = shapely.make_valid(shapely.Polygon(corners))
        area = area.difference(ring) if name.startswith("!") else area.union(ring)
    return np.array([area])
