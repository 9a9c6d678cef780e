"""Our tiles, as GDAL reads them."""

import tempfile
from datetime import timedelta
from pathlib import Path

import mercantile
import numpy as np
import pyogrio
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from roadlake.base.clock import to_ms
from roadlake.maps.runs import run_bounds
from roadlake.web.map_page.drawing import BOTH_AS_ONE, LEFT, RIGHT
from roadlake.web.map_page.vector_tiles import EXTENT, RoadLines, RoadShapes, encode_layer
from tests.support.roads import Roads
from tests.support.service import served
from tests.support.streets import MONDAY, Streets


def features(tile, layer):
    """Each one's properties, and its `lines` in the tile's own coordinates."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "tile.pbf")).write_bytes(tile)
        about, table = pyogrio.read_arrow(path, layer=layer, CLIP="NO")
    rows = table.to_pylist()
    for row in rows:
        parts = shapely.get_parts(
            shapely.from_wkb(row.pop(about["geometry_name"] or "wkb_geometry"))
        )
        row["lines"] = [[(x, EXTENT - y) for x, y in part.coords] for part in parts]
    return rows


points = st.tuples(st.integers(-128, 4224), st.integers(-128, 4224))
lines = st.lists(points, min_size=2, max_size=40, unique=True)


@given(st.lists(st.tuples(lines, st.integers(0, 300), st.sampled_from(["a", "é"])), min_size=1))
def test_lines_and_their_values_survive_encoding(drawn):
    shapes, numbers, texts = zip(*drawn, strict=True)
    packed = RoadLines(np.arange(len(drawn)), run_bounds(list(map(len, shapes))), np.vstack(shapes))

    tile = encode_layer("roads", packed, number=np.array(numbers), text=np.array(texts))

    read = [(line, f["number"], f["text"]) for f in features(tile, "roads") for line in f["lines"]]
    assert sorted(read) == sorted(drawn)


def test_a_long_road_is_cut_at_the_tile_and_keeps_its_direction():
    roads = Roads()
    roads.way((20_000, 0), (-20_000, 0))
    x, y, z = mercantile.tile(*roads.origin, 15)

    ((east, _), (west, _)) = RoadShapes(roads.graph()).in_tile(z, x, y).xy

    assert (east, west) == (EXTENT + 128, -128)


def test_each_direction_has_its_own_colour_and_side_and_click(new_project):
    streets = Streets(project := new_project()).drive(0, MONDAY, 10).measure()
    x, y, z = mercantile.tile(*streets.roads.origin, 10)
    time = to_ms(MONDAY + timedelta(minutes=5))

    with served(project) as client:
        tile = client.get(f"/map/speeds/{z}/{x}/{y}?time={time}").content
        assert client.get(f"/map/speeds/14/0/0?time={time}").content == b""

        def clicked(north):
            (lon,), (lat,) = streets.roads.lon_lat([(250, north)])
            click = {"lon": lon, "lat": lat, "zoom": 16, "time": time}
            day = {"time": time, "since": to_ms(MONDAY), "until": time}
            spot = client.get("/map/nearest", params=click).json()
            return spot and client.get("/map/road", params=spot | day).json()

        south, north, far = map(clicked, (-4, 4, 100))

    drawn = {
        (f["side"], f["band"], f["observed"], len(f["lines"])) for f in features(tile, "roads")
    }
    assert drawn == {(RIGHT, 4, 1, 1), (LEFT, 0, 0, 1), (BOTH_AS_ONE, 0, 0, 2)}
    assert south["measured"] == [[to_ms(MONDAY), pytest.approx(10)]]
    assert (south["spot"]["bearing"], north["spot"]["bearing"]) == (90, 270)
    assert (north["to_node"], north["vehicles"], far) == (south["from_node"], 0, None)
