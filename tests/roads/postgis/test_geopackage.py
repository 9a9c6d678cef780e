import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import pyarrow as pa
import pyogrio
import pytest
import shapely

from roadlake.errors import ServiceError
from roadlake.roads.postgis.geopackage import write_geopackage

LINE = shapely.LineString([(-8.6, 41.1), (-8.5, 41.2)])
ROW = {
    "window_start": datetime(2025, 10, 26, 1, 5, tzinfo=UTC),
    "way_id": 2**40,
    "from_node": 1,
    "to_node": 2,
    "length_m": 120.5,
    "speed_kmh": 36.5,
    "traversals": 3,
    "vehicles": 2,
    "name": "Praça\0 'Nova'",
    "highway": "primary",
    "distance_m": 365.0,
    "duration_s": 36.0,
    "speed_limit_kmh": 50.0,
    "forbidden": "wrong_way",
}
SPEEDS = pa.Table.from_pylist([ROW | {"geometry": LINE.wkb}])


def test_gdal_reads_back_the_speeds(tmp_path):
    write_geopackage(tmp_path / "speeds.gpkg", SPEEDS)

    about, table = pyogrio.read_arrow(tmp_path / "speeds.gpkg", layer="latest_speeds")

    assert (about["crs"], about["geometry_type"]) == ("EPSG:4326", "LineString")
    assert table.to_pylist() == [ROW | {"name": "Praça\ufffd 'Nova'", "geom": LINE.wkb}]


def test_an_empty_table_replaces_the_file_under_an_undisturbed_reader(tmp_path):
    path = tmp_path / "speeds.gpkg"
    write_geopackage(path, SPEEDS)

    with closing(sqlite3.connect(path)) as reader:
        write_geopackage(path, SPEEDS.slice(0, 0))
        assert reader.execute("SELECT id FROM latest_speeds").fetchall() == [(1,)]

    about = pyogrio.read_info(path)
    assert (about["features"], list(about["fields"])) == (0, list(ROW))
    assert list(tmp_path.iterdir()) == [path]


def test_a_place_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "speeds.gpkg").mkdir()
    with pytest.raises(ServiceError, match=r"speeds\.gpkg"):
        write_geopackage(tmp_path / "speeds.gpkg", SPEEDS)
