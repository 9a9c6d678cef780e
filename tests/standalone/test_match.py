"""`roadlake.match`, on tables as notebooks hold them."""

import json
import re
import subprocess
import sys
from zoneinfo import ZoneInfo

import geopandas as gpd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

import roadlake
from roadlake.archive.tracefiles import chunks
from roadlake.errors import InputError
from tests.support import needs, projects
from tests.support.docs import blocks, run
from tests.support.roads import Roads, drive

ROADS = Roads()
ROADS.way((0, 0), (130, 0), (400, 0))
ROADS.way((400, 0), (400, 200), (600, 200), (800, 200))
# Seconds, east and north: 10 m/s, with each fix 6 m to the side of its place on the road.
PLACES = [(s, 10 * s, 0) for s in range(5, 36, 5)] + [(s, 400, 10 * s - 400) for s in (45, 50, 55)]
BESIDE = [(s, east + 6 * bool(north), north or 6) for s, east, north in PLACES]
WAYS = [1] * 7 + [2] * 3
ADDED = [
    "snapped_lon",
    "snapped_lat",
    "snap_distance_m",
    "way_id",
    "from_node",
    "to_node",
    "reason",
]


@pytest.fixture(scope="module")
def map_file(tmp_path_factory):
    return ROADS.write(tmp_path_factory.mktemp("map") / "map.osm")


@pytest.fixture(scope="module")
def city(map_file):
    return roadlake.load_map(map_file)


def van(name="van", rows=BESIDE):
    return ROADS.fixes(rows, name).to_pandas()[["vehicle_id", "lon", "lat", "timestamp"]]


def with_points(frame, crs="EPSG:4326"):
    points = gpd.points_from_xy(frame["lon"], frame["lat"], crs="EPSG:4326").to_crs(crs)
    return gpd.GeoDataFrame(frame.drop(columns=["lon", "lat"]), geometry=points)


def local(frame):
    times = frame["timestamp"].dt.tz_convert("Europe/Berlin").dt.tz_localize(None)
    return frame.assign(timestamp=times)


def since_1970(frame, unit):
    return frame.assign(timestamp=frame["timestamp"].dt.as_unit(unit).astype("int64"))


def assert_snapped(result):
    fixes, (lon, lat) = result.fixes, ROADS.lon_lat([place[1:] for place in PLACES])
    assert fixes["snapped_lon"].to_numpy() == pytest.approx(lon, abs=1e-5)
    assert fixes["snapped_lat"].to_numpy() == pytest.approx(lat, abs=1e-5)
    assert fixes["way_id"].tolist() == WAYS and fixes["reason"].isna().all()
    assert result.paths["start"].tolist() == [van()["timestamp"][0]]


def test_fixes_come_back_on_the_road_with_their_path(map_file):
    given = van().assign(load_kg=range(10))
    before = given.copy()

    result = roadlake.match(given, map_file)

    assert_snapped(result)
    assert list(result.fixes) == [*given, *ADDED]
    assert result.fixes[list(given)].equals(before) and given.equals(before)
    assert result.fixes["snap_distance_m"].to_numpy() == pytest.approx(6, abs=0.5)
    assert result.fixes[["from_node", "to_node"]].iloc[0].tolist() == [1, 3]
    (path,) = result.paths.itertuples()
    assert (path.vehicle_id, path.fixes, list(path.nodes)) == ("van", 10, [1, 2, 3, 4])
    assert path.distance_m == pytest.approx(500, abs=1)
    snapped = shapely.points(result.fixes[["snapped_lon", "snapped_lat"]])
    assert shapely.distance(path.geometry, snapped).max() < 2e-7
    assert repr(result) == "<.fixes: 10 of 10 matched; .paths: 1>"
    result.fixes.loc[0, ADDED[:-1]] = 0  # It is the caller's to change.


def test_a_place_is_found_against_the_ways_direction_and_over_the_antimeridian(tmp_path):
    roads = Roads(origin=(179.998, -16.8))
    roads.way((0, 0), (100, 0), (300, 0), (300, 300))
    fixes = roads.fixes(drive((0, 300, 250), (25, 300, 0), (50, 50, 0), every_s=3))

    found = roadlake.match(fixes, roads.write(tmp_path / "map.osm")).fixes

    assert found["lon"].min() < 0 < found["lon"].max()
    assert found["snapped_lon"].to_numpy() == pytest.approx(found["lon"], abs=1e-5)
    assert found["snapped_lat"].to_numpy() == pytest.approx(found["lat"], abs=1e-5)


def test_a_path_names_its_disputes_with_the_map(tmp_path):
    roads = Roads()
    roads.way((0, 0), (900, 0), oneway="yes")
    east, west = drive((0, 0, 0), (90, 900, 0)), drive((0, 900, 0), (90, 0, 0))
    fixes = pa.concat_tables(map(roads.fixes, [east, west, east], "abc"))

    paths = roadlake.match(fixes, roads.write(tmp_path / "map.osm")).paths

    assert list(map(list, paths["disputes"])) == [[], ["wrong_way"], []]


TABLES = {
    "Arrow": pa.table,
    "Arrow in many parts": lambda f: pa.Table.from_batches(pa.table(f).to_batches(1)),
    "an Arrow stream": lambda f: pa.table(f).to_reader(),
    "Polars": pl.from_pandas,
    "Polars with categories and a struct": lambda f: pl.from_pandas(f).select(
        pl.col("vehicle_id").cast(pl.Categorical),
        pl.col("timestamp").dt.to_string("%+"),
        position=pl.struct("lon", "lat", note=pl.lit("text")),
        tags=pl.lit(["a", "b"]),
        pair=pl.lit(["a", "b"]).list.to_array(2),
        waited=pl.duration(seconds=5),
        raw=pl.lit(b"\xff"),
        nothing=None,
        state=pl.lit("free", pl.Enum(["free", "taken"])),
    ),
    "GeoPandas": with_points,
    "GeoPandas in UTM": lambda f: with_points(f, 25832),
    "GeoPandas beside x and y": lambda f: with_points(f, 3857).assign(x=1.0, y=2.0),
    "GeoPandas with two geometries": lambda f: (
        with_points(f, 3857).rename_geometry("at").assign(geometry=with_points(f).geometry.iloc[0])
    ),
    "GeoPandas of areas": lambda f: gpd.GeoDataFrame(f, geometry=[shapely.box(0, 0, 1, 1)] * 10),
    "GeoArrow as WKB": lambda f: with_points(f, 25832).to_arrow(),
    "GeoArrow as points": lambda f: with_points(f, 25832).to_arrow(geometry_encoding="geoarrow"),
    "Shapely points": lambda f: pd.DataFrame(with_points(f)).astype({"geometry": object}),
    "other names": lambda f: f.set_axis(["Device ID", "Longitude", "LAT", "time"], axis=1),
    "categories": lambda f: f.astype({"vehicle_id": "category"}),
    "nullable types": lambda f: f.convert_dtypes(),
    "Arrow's types": lambda f: f.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda f: f.astype(object),
    "text": lambda f: f.astype(str),
    "columns of anything": lambda f: f.assign(
        a=[1, "x"] * 5, b=[object()] * 10, c=1j, d=2**70, e=pd.Period("2025"), f=pd.cut(f["lat"], 2)
    ),
    "an index of both": lambda f: f.set_index(["vehicle_id", "timestamp"]),
    "an index of times": lambda f: f.set_index("timestamp").rename_axis(None),
    "an index that is a column too": lambda f: f.set_index("timestamp", drop=False),
    "no vehicle": lambda f: f.drop(columns="vehicle_id"),
    "another zone": lambda f: f.assign(timestamp=f["timestamp"].dt.tz_convert("Asia/Kolkata")),
    **{unit: lambda f, unit=unit: since_1970(f, unit) for unit in ("s", "ms", "us", "ns")},
}


@pytest.mark.parametrize("kind", TABLES)
def test_any_usual_table_gives_the_same(city, kind):
    assert_snapped(roadlake.match(TABLES[kind](van()), city))


def test_geoparquet_that_arrow_read_keeps_its_system(city, tmp_path):
    with_points(van(), 25832).to_parquet(tmp_path / "a.parquet")
    assert_snapped(roadlake.match(pq.read_table(tmp_path / "a.parquet"), city))


def test_keywords_say_what_a_table_does_not(city):
    points = with_points(van(), 25832).geometry
    frame = pd.DataFrame({0: points.x, 1: points.y, "Zeit": local(van())["timestamp"]})
    columns = {"lon": 0, "lat": 1, "timestamp": "Zeit"}
    zone = ZoneInfo("Europe/Berlin")

    result = roadlake.match(frame, city, columns=columns, crs=25832, timezone=zone, vehicle="V")

    assert_snapped(result)
    assert result.paths["vehicle_id"].tolist() == ["V"]


def test_a_geodataframe_gets_paths_that_it_can_draw_and_join(city):
    result = roadlake.match(with_points(van().assign(vehicle_id=7), 25832), city)

    assert result.fixes.crs == 25832
    assert result.paths.to_crs(25832).length.tolist() == pytest.approx([500], abs=1)
    assert len(result.fixes.merge(result.paths, on="vehicle_id")) == 10


@given(st.lists(st.integers(0, 19), max_size=30), st.randoms())
def test_each_row_keeps_its_place_whatever_the_order_repeats_and_index(city, repeats, random):
    back = [(60 - s, east, north) for s, east, north in BESIDE]
    both = pd.concat([van("b"), van("a", back)])
    rows = [*range(20), *repeats]
    random.shuffle(rows)

    shuffled = roadlake.match(both.iloc[rows], city).fixes

    pd.testing.assert_frame_equal(shuffled, roadlake.match(both, city).fixes.iloc[rows])
    assert shuffled["from_node"].tolist() == [([1] * 7 + [3] * 10 + [6] * 3)[row] for row in rows]


@pytest.mark.parametrize("convert", [lambda frame: frame, pl.from_pandas, with_points])
def test_a_row_that_gives_no_fix_stays_and_says_why(city, convert, caplog, monkeypatch):
    monkeypatch.setattr(chunks, "BATCH_ROWS", 4)
    frame = van().assign(valid=True).astype({"vehicle_id": "category"})
    frame.loc[1, "lat"], frame.loc[3, "timestamp"], frame.loc[4, "vehicle_id"] = None, None, None
    frame.loc[5, "valid"], frame.loc[6, "lat"] = False, 48.3

    fixes = roadlake.match(convert(frame), city).fixes

    reasons = {1: "no_position", 3: "no_time", 4: "no_vehicle", 5: "invalid", 6: "jump"}
    assert fixes["reason"].dropna().to_dict() == reasons
    assert fixes.loc[list(reasons), ADDED[:-1]].isna().all(axis=None)
    assert fixes["way_id"].dropna().tolist() == [1, 1, 2, 2, 2]
    assert "no fix: 3. The first is fixes, row 1 " in caplog.text


def test_what_is_no_point_has_no_position(city):
    frame = with_points(van(), 25832)
    frame.loc[1:3, "geometry"] = [None, shapely.Point(), shapely.box(0, 0, 1, 1)]

    reasons = roadlake.match(frame, city).fixes["reason"]

    assert reasons.dropna().to_dict() == dict.fromkeys([1, 2, 3], "no_position")


@pytest.mark.parametrize(
    "empty", [van()[:0], pd.DataFrame(), pl.from_pandas(van()[:0]), with_points(van())[:0]]
)
def test_an_empty_table_gives_empty_results_of_the_same_types(city, empty):
    result, full = roadlake.match(empty, city), roadlake.match(van(), city)

    assert (len(result.fixes), len(result.paths)) == (0, 0)
    assert result.fixes[ADDED].dtypes.equals(full.fixes[ADDED].dtypes)
    assert list(result.paths) == list(full.paths)


def swapped(frame):
    return frame.assign(lon=frame["lat"], lat=frame["lon"])


@pytest.mark.parametrize(
    ("frame", "keywords", "advice"),
    [
        (van().rename(columns={"lat": "Breite"}), {}, 'Name it with columns={"lat": "HEADER"}.'),
        (van(), {"columns": {"lat": "lat x"}}, '{"lat": "lat x"} fits no header; did you mean'),
        (van(), {"columns": {"latt": "lat"}}, "columns: there is no field 'latt'; did you mean"),
        (van().assign(b="x"), {"columns": {"timestamp": "b"}}, "column 'b' is not a time"),
        (van().assign(lat=None), {}, "row 0 (counted from 0): column 'lat' is missing"),
        (van().rename(columns={"vehicle_id": "who"}), {}, 'For one vehicle, pass vehicle="NAME".'),
        (local(van()), {}, "has no time zone; give the zone with timezone=, such as UTC"),
        (local(van()), {"timezone": "Europe/Munich"}, "timezone=: 'Europe/Munich' is unknown"),
        (van().assign(timestamp="01/02/2025 10:00"), {}, 'date_order="dmy", mdy or ymd'),
        (van(), {"time_unit": "h"}, "time_unit= is one of"),
        (with_points(van(), 3857).set_crs(None, allow_override=True), {}, 'crs="EPSG:25832"'),
        (swapped(van()), {}, "would lie on it with longitude and latitude swapped"),
        (van(), {"profile": "tram"}, "one of car, truck, bus, bike"),
        (pl.from_pandas(van()).lazy(), {}, "collect()"),
        ("fixes.csv", {}, "fixes is a str, and no pandas"),
        (van()["lat"], {}, "fixes is a Series"),
    ],
)
def test_a_mistake_is_explained_in_pythons_terms(city, frame, keywords, advice):
    with pytest.raises(InputError, match=re.escape(advice)) as refusal:
        roadlake.match(frame, city, **keywords)
    assert "--" not in str(refusal.value)


def test_the_wrong_map_is_a_warning_and_what_is_no_map_an_error(city, caplog):
    assert set(roadlake.match(van().assign(lon=100), city).fixes["reason"]) == {"outside_map"}
    assert "Is it the right one?" in caplog.text
    with pytest.raises(InputError, match="The map is a DataFrame"):
        roadlake.match(city, van())
    with pytest.raises(InputError, match="is not a file"):
        roadlake.load_map("none.osm.pbf")


def test_a_loaded_map_serves_every_profile_and_is_read_once_for_each(tmp_path, monkeypatch):
    roads = Roads()
    roads.way((0, 0), (400, 0))
    roads.way((0, 40), (400, 40), highway="cycleway")
    monkeypatch.chdir(tmp_path)
    loaded = roadlake.load_map(roads.write(tmp_path / "map.osm").name)
    monkeypatch.chdir(tmp_path.parent)
    fixes = roads.fixes(drive((0, 0, 35), (60, 300, 35)))

    assert set(roadlake.match(fixes, loaded, "bike").fixes["way_id"]) == {2}
    (tmp_path / "map.osm").unlink()
    assert set(roadlake.match(fixes, loaded, "bike").fixes["way_id"]) == {2}
    assert 2 not in set(roadlake.match(fixes, loaded).fixes["way_id"].dropna())


def test_the_command_and_the_function_find_the_same_paths(town, town_graph, tmp_path):
    fixes = projects.write_csv(tmp_path / "a.csv", projects.drive(town_graph, 10, 5).fixes)
    printed = projects.roadlake(tmp_path, "match", "--map", town, fixes).stdout
    lines = pd.DataFrame(map(json.loads, printed.splitlines()))

    paths = roadlake.match(pd.read_csv(fixes), town).paths

    assert len(lines) >= 5 and list(paths) == [*lines, "geometry"]
    assert paths["distance_m"].tolist() == lines["distance_m"].tolist()
    assert list(map(np.ndarray.tolist, paths["nodes"])) == lines["nodes"].tolist()


@pytest.mark.parametrize("page", ["README.md", "docs/matching.md"])
def test_the_manuals_example_needs_no_project_and_no_dagster(page, town, town_graph, tmp_path):
    (tmp_path / "city.osm.pbf").symlink_to(town)
    projects.write_csv(tmp_path / "fixes.csv", projects.drive(town_graph, 5, 2).fixes)
    example, *_ = blocks(page, "python")
    check = "import sys; assert not {'dagster', 'roadlake.project', 'polars'} & set(sys.modules)"

    assert "snapped_lon" in run(type(example)("python", example.text + check, ""), tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["city.osm.pbf", "fixes.csv"]


def test_importing_roadlake_loads_no_library():
    needs.full_run("a process")
    check = "import sys, roadlake; assert not {'numpy', 'pyarrow', 'pandas'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
