"""Name the zones in which stops and the ends of trips lie."""

import hashlib
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from roadlake.base.names import NameSearch
from roadlake.errors import InputError
from roadlake.maps.runs import run_starts
from roadlake.settings.base import suggestion

if TYPE_CHECKING:
    import shapely

_USUAL_FIELDS = "name", "zone", "id"
_SHAPEFILE_PARTS = ".dbf", ".prj", ".cpg", ".DBF", ".PRJ", ".CPG"
_ZONE_COLUMNS = {"zone": "", "start_zone": "start_", "end_zone": "end_"}


@dataclass(frozen=True)
class Zones:
    #: That of the file which they are from.
    version: str = ""
    #: Smallest first.
    names: pa.Array | None = None
    tree: "shapely.STRtree | None" = None

    def label(self, rows: pa.Table) -> pa.Table:
        for name, prefix in _ZONE_COLUMNS.items():
            if name in rows.column_names:
                zones = self._at(rows[f"{prefix}lon"].to_numpy(), rows[f"{prefix}lat"].to_numpy())
                rows = rows.set_column(rows.column_names.index(name), name, zones)
        return rows

    def find(self, text: str, most: int) -> list[tuple[str, "shapely.Geometry"]]:
        """By name: those that fit best, and of these the largest."""
        if self.names is None or self.tree is None:
            return []
        found, misfits = NameSearch(self.names).find(text)
        best = found[np.lexsort((-found, misfits))[:most]]
        return list(zip(self.names.take(best).to_pylist(), self.tree.geometries[best], strict=True))

    def _at(self, lon: np.ndarray, lat: np.ndarray) -> pa.Array:
        """Of several, the smallest."""
        if self.names is None or self.tree is None:
            return pa.nulls(len(lon), pa.string())
        import shapely

        place, zone = self.tree.query(shapely.points(lon, lat))
        is_in = shapely.intersects_xy(self.tree.geometries[zone], lon[place], lat[place])
        order = np.flatnonzero(is_in)[np.lexsort((zone[is_in], place[is_in]))]
        first = order[run_starts(place[order])]
        found = np.full(len(lon), -1)
        found[place[first]] = zone[first]
        return self.names.take(pa.array(found, mask=found < 0))


@dataclass(frozen=True)
class ZonesFile:
    path: Path | None = None
    field: str | None = None
    layer: str | None = None

    def version(self) -> str:
        """It changes with what the file holds. It is cheap to ask for."""
        if self.path is None:
            return ""
        parts = _SHAPEFILE_PARTS if self.path.suffix.lower() == ".shp" else ()
        paths = [self.path, *map(self.path.with_suffix, parts)]
        try:
            states = ((path, path.stat()) for path in paths if path.is_file())
            digests = [_digest(path, state.st_ctime_ns, state.st_size) for path, state in states]
        except OSError:  # Reading it will say why.
            digests = []
        return " ".join([*digests, repr(self.field), repr(self.layer)])

    def read(self) -> Zones:
        return _read(self.path, self.field, self.layer, self.version()) if self.path else Zones()


@lru_cache(maxsize=16)
def _digest(path: Path, *_: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


@lru_cache(maxsize=1)
def _read(path: Path, field: str | None, layer: str | None, version: str) -> Zones:
    import pyogrio  # These are slow to import.
    import shapely

    from roadlake.maps.area import GIS_ERRORS, read_shapes

    def refusal(problem: str, remedy: str) -> InputError:
        return InputError(
            f"zones: {path} {problem}.\n{remedy} The next run then names the zones of all trips."
        )

    def choice(setting: str, given: str | None, known: list[str]) -> str:
        hint = suggestion(given or "", known)
        example = f"`zones: {{file: {path.name}, {setting}: …}}`"
        return f"Say which one, as {example}; {hint}{'' if hint.endswith('?') else '.'}"

    if not path.is_file():
        raise refusal("is not a file", "Give the path of a GeoJSON, GeoPackage or shapefile.")
    try:
        layers = [name for name, kind in pyogrio.list_layers(path.absolute()) if kind]
        if layer not in layers and (layer or len(layers) > 1):
            problem = f"has no layer {layer}" if layer else "has several layers"
            raise refusal(problem, choice("layer", layer, layers))
        shapes, columns = read_shapes(path, True, layer or next(iter(layers), None))
    except GIS_ERRORS as error:
        raise refusal(f"cannot be read ({error})", "Save it as GeoJSON or GeoPackage.") from None
    shapes = shapely.make_valid(shapes)
    if not len(kept := np.flatnonzero((areas := shapely.area(shapes)) > 0)):
        raise refusal("holds no polygon", "Draw each zone as one.")
    if not (np.abs(shapely.bounds(shapes[kept])) <= [180, 90, 180, 90]).all():
        remedy = "Save it in WGS 84, or in a format that names its coordinate system."
        raise refusal("is not in degrees of longitude and latitude", remedy)
    spellings = {name.lower(): name for name in columns} | {name: name for name in columns}
    wanted = [field, field.lower()] if field else _USUAL_FIELDS
    if not (found := next((spellings[name] for name in wanted if name in spellings), None)):
        problem = f"has no column {field or ' or '.join(wanted)} to name the zones"
        raise refusal(problem, choice("field", field, list(columns)))
    names = pa.array(columns[found], from_pandas=True)
    if pa.types.is_nested(names.type):
        raise refusal(f"has lists in {found}", "Give each polygon one name.")
    names = pc.utf8_trim_whitespace(names.cast(pa.string())).fill_null("")
    # GDAL reads a shape with a typing error as none.
    if len(lost := np.flatnonzero(np.isnan(areas) & np.asarray(pc.not_equal(names, "")))):
        raise refusal(f"has no readable shape for feature {lost[0] + 1}", "Draw or delete it.")
    names = names.take(kept)
    if (blank := names.index("").as_py()) >= 0:
        raise refusal(f"has no {found} for feature {kept[blank] + 1}", "Give each polygon one.")
    order = np.lexsort((names.to_numpy(zero_copy_only=False), areas[kept]))
    shapely.prepare(shapes := shapes[kept[order]])
    return Zones(version, names.take(order), shapely.STRtree(shapes))
