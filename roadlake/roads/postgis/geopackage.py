"""The latest speeds as a GeoPackage, for projects that have no database."""

from pathlib import Path

import pyarrow as pa
import pyogrio
from pyogrio.errors import DataLayerError, DataSourceError

from roadlake.base.atomic_files import replacing
from roadlake.base.fixes import UTC_TIME
from roadlake.base.postgres.copy import without_nul
from roadlake.errors import ServiceError

_COLUMNS = pa.schema(
    {
        "window_start": UTC_TIME,
        "way_id": pa.int64(),
        "from_node": pa.int64(),
        "to_node": pa.int64(),
        "length_m": pa.float64(),
        "speed_kmh": pa.float64(),
        "traversals": pa.int32(),
        "vehicles": pa.int32(),
        "name": pa.string(),
        "highway": pa.string(),
        "distance_m": pa.float64(),
        "duration_s": pa.float64(),
        "speed_limit_kmh": pa.float64(),
        "forbidden": pa.string(),
        "geometry": pa.binary(),
    }
)


def write_geopackage(path: Path, speeds: pa.Table) -> None:
    """Replace the file in one step: a reader opens either the old speeds or the new."""
    speeds = speeds.select(_COLUMNS.names).cast(_COLUMNS)
    # GDAL would cut a name off at a NUL.
    names = without_nul(speeds["name"], "name")
    speeds = speeds.set_column(_COLUMNS.get_field_index("name"), "name", names)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft:
            _write_layer(draft, speeds)
    except (OSError, DataSourceError, DataLayerError) as error:
        raise ServiceError(
            f"{path}: cannot write the GeoPackage: {error}\n"
            "The earlier file is unchanged. Check the folder's permissions and free space."
        ) from error


def _write_layer(path: Path, speeds: pa.Table) -> None:
    pyogrio.write_arrow(
        speeds,
        path,
        layer="latest_speeds",
        driver="GPKG",
        geometry_name="geometry",
        geometry_type="LineString",
        crs="EPSG:4326",
        # Older QGIS releases warn about newer versions of the format.
        dataset_options={"VERSION": "1.2"},
        layer_options={"FID": "id", "GEOMETRY_NAME": "geom"},
    )
