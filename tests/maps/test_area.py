import json

import pytest
import shapely

from roadlake.errors import InputError
from roadlake.maps.area import parse_area

BOX = shapely.box(-8.7, 41.1, -8.5, 41.2)


@pytest.mark.parametrize("text", ["-8.7,41.1,-8.5,41.2", "[-8.7, 41.1, -8.5, 41.2]"])
def test_a_bbox_is_west_south_east_north(text):
    assert parse_area(text, None).equals(BOX)


def test_a_bbox_may_cross_the_antimeridian():
    fiji = parse_area("177,-19,-178,-16", None)
    assert shapely.contains_xy(fiji, [179, -179, 0], -17).tolist() == [True, True, False]


@pytest.mark.parametrize(
    "text", ["", "1,2,3", "a,b,c,d", "1,5,2,4", "5,1,4,2", "0,0,1,91", "nan,0,1,1"]
)
def test_a_wrong_bbox_is_refused_with_an_example(text):
    with pytest.raises(InputError, match="west,south,east,north"):
        parse_area(text, None)


def test_no_option_means_no_area_and_both_are_refused():
    assert parse_area(None, None) is None
    with pytest.raises(InputError, match="not both"):
        parse_area("0,0,1,1", "area.geojson")


def test_a_polygon_is_read_from_geojson(tmp_path):
    (tmp_path / "area.geojson").write_text(shapely.to_geojson(BOX))
    assert parse_area(None, tmp_path / "area.geojson").equals(BOX)


def test_a_projected_polygon_is_converted_if_it_names_its_system(tmp_path):
    feature = {"type": "Feature", "geometry": shapely.box(0, 0, 111_319, 111_325).__geo_interface__}
    collection = {"type": "FeatureCollection", "features": [feature]}
    path = tmp_path / "area.geojson"
    path.write_text(json.dumps(collection))
    with pytest.raises(InputError, match="not in degrees"):
        parse_area(None, path)
    path.write_text(
        json.dumps(collection | {"crs": {"type": "name", "properties": {"name": "EPSG:3857"}}})
    )
    assert parse_area(None, path).bounds == pytest.approx((0, 0, 1, 1), abs=1e-4)


def test_a_poly_file_may_have_holes(tmp_path):
    rings = "1\n 0 0\n 4.0E+00 0\n 4 4\n 0 4\nEND\n!2\n 1 1\n 2 1\n 2 2\n 1 2\nEND\n"
    (tmp_path / "area.poly").write_text(f"title\n{rings}END\n")
    assert parse_area(None, tmp_path / "area.poly").area == 15


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "not a file"),
        ("{", "cannot be read"),
        (shapely.to_geojson(BOX).replace("-8.5", "NaN", 1), "cannot be read"),
        (shapely.to_geojson(BOX.boundary), "no polygon"),
    ],
)
def test_an_unusable_polygon_file_is_named(tmp_path, content, message):
    if content:
        (tmp_path / "area.geojson").write_text(content)
    with pytest.raises(InputError, match=f"area.geojson.*{message}"):
        parse_area(None, tmp_path / "area.geojson")
