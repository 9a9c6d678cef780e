"""Name the zones in which stops and the ends of trips lie."""

import hashlib
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from roadlake.base.names import Names
from roadlake.errors import InputError
from roadlake.maps.runs import run_starts
from roadlake.settings.base import suggestion

if TYPE_CHECKING:
    import shapely

_USUAL_FIELDS = "name", "zone", "id"
_SHAPEFILE_PARTS = ".dbf", ".prj", ".cpg"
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
        found, misfits = Names(self.names).find(text)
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
        return " ".join([*digests, repr(self.field)])

    def read(self) -> Zones:
        return Zones() if self.path is None else _read(self.path, self.field, self.version())


@lru_cache(maxsize=16)
def _digest(path: Path, *_: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


@lru_cache(maxsize=1)
def _read(path: Path, field: str | None, version: str) -> Zones:
    import shapely  # These are slow to import.

    from roadlake.maps.area import GIS_ERRORS, read_shapes

    def refusal(problem: str, remedy: str) -> InputError:
        return InputError(
            f"zones: {path} {problem}.\n{remedy} The next run then names the zones of all trips."
        )

    if not path.is_file():
        raise refusal("is not a file", "Give the path of a GeoJSON, GeoPackage or shapefile.")
    try:
        shapes, columns = read_shapes(path, with_fields=True)
    except GIS_ERRORS as error:
        raise refusal(f"cannot be read ({error})", "Save it as GeoJSON or GeoPackage.") from None
    shapes = shapely.make_valid(shapes)
    if not len(kept := np.flatnonzero((areas := shapely.area(shapes)) > 0)):
        raise refusal("holds no polygon", "Draw each zone as one.")
    if not (np.abs(shapely.bounds(shapes[kept])) <= [180, 90, 180, 90]).all():
        remedy = "Save it in WGS 84, or in a format that names its coordinate system."
        raise refusal("is not in degrees of longitude and latitude", remedy)
    spellings = {name.lower(): name for name in columns} | {name: name for name in columns}
    wanted = [field] if field else _USUAL_FIELDS
    if not (found := next((spellings[name] for name in wanted if name in spellings), None)):
        remedy = f"Say which one names the zones, as `zones: {{file: {path.name}, field: …}}`;"
        hint = suggestion(field or "", list(columns)).removesuffix("?")
        raise refusal(f"has no column {' or '.join(wanted)}", f"{remedy} {hint}.")
    names = pa.array(columns[found][kept], from_pandas=True).cast(pa.string())
    if names.null_count:
        feature = kept[names.is_null().index(True).as_py()] + 1
        raise refusal(f"has no {found} for feature {feature}", "Give each polygon one.")
    order = np.lexsort((names.to_numpy(zero_copy_only=False), areas[kept]))
    shapely.prepare(shapes := shapes[kept[order]])
    return Zones(version, names.take(order), shapely.STRtree(shapes))
