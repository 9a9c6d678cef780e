"""The map page's search for streets and zones."""

import json

import numpy as np
import pyarrow as pa
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from roadlake.base.names import NameSearch
from roadlake.maps.street_search import find_streets
from tests.support.lookups import ask
from tests.support.roads import Roads
from tests.support.service import served

ROADS = Roads()
ROADS.way((0, 0), (300, 0), (300, 300), name="Rua de São João", highway="primary")
ROADS.way((300, 400), (300, 500), name="Rua de São João")  # Beyond a square.
ROADS.way((9000, 0), (9200, 0), name="Rua de São João")
ROADS.way((0, 0), (0, 900), name="Travessa Joãozinho")
ROADS.way((0, 900), (50, 900), name="Große Straße <b>")
ROADS.way((0, 0), (-100, 0))


def names_of(client, text, kind="streets", **parameters):
    return [each["name"] for each in ask(client, "/map/search", text, **parameters)[kind]]


def write_zones(path, *names):
    """Each is larger than the one before."""
    areas = (shapely.box(11, 48, 12 + n, 49).__geo_interface__ for n in range(len(names)))
    features = [
        {"type": "Feature", "properties": {"name": name}, "geometry": area}
        for name, area in zip(names, areas, strict=True)
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))


def test_a_street_is_found_however_it_is_typed_and_once_for_each_town(new_project):
    (project := new_project()).maps.add(ROADS.write(project.folder / "map.osm"))
    with served(project) as client:
        here, far = ask(client, "/map/search", " JOAO, sao ")["streets"]
        assert (here["highway"], far["highway"]) == ("primary", "residential")
        assert [here["length_m"], far["length_m"]] == pytest.approx([700, 200], abs=1)
        lines = shapely.geometry.shape(here["lines"])
        assert (lines.geom_type, list(lines.bounds)) == ("MultiLineString", here["bounds"])
        assert lines.distance(shapely.Point(here["place"])) < 1e-6

        # A whole word counts for more than length.
        assert names_of(client, "joão") == [*["Rua de São João"] * 2, "Travessa Joãozinho"]
        assert names_of(client, "ozin") == ["Travessa Joãozinho"]
        assert names_of(client, "grosse str") == ["Große Straße <b>"]
        assert names_of(client, "travessa", profile="bus") == ["Travessa Joãozinho"]
        for text in ("", " ", ".*", "(", "joao nowhere", "\0"):
            assert names_of(client, text) == []

        assert client.get("/map/search").headers["Cache-Control"] == "no-store"
        for text, words in ("%ff", "UTF-8"), ("a" * 1001, "longer than 1,000"):
            reply = client.get("/map/search", headers={"Roadlake-Text": text})
            assert (reply.status_code, words in reply.json()["detail"]) == (400, True)


def test_zones_need_no_map_and_streets_need_no_sound_zones(new_project):
    project = new_project(zones="zones.geojson")
    write_zones(zones := project.folder / "zones.geojson", "São", *(f"São {n}" for n in range(9)))
    with served(project) as client:
        found = ask(client, "/map/search", "sao")
        assert found["streets"] == []
        assert [zone["name"] for zone in found["zones"]] == [
            "São",
            *(f"São {8 - n}" for n in range(7)),
        ]
        assert found["zones"][0]["bounds"] == [11, 48, 12, 49]
        assert shapely.geometry.shape(found["zones"][0]["outline"]).area == 1

        project.maps.add(ROADS.write(project.folder / "map.osm"))
        zones.write_text("{")
        assert (len(names_of(client, "sao")), names_of(client, "sao", "zones")) == (2, [])


def test_a_long_winding_street_is_one_whatever_the_order_of_its_ways():
    roads, corners = Roads(), [(700 * (n // 2), 700 * ((n + 1) // 2 % 2)) for n in range(41)]
    for n in np.random.default_rng(0).permutation(40):
        roads.way(corners[n], corners[n + 1], name="Zigzag")

    (street,) = find_streets(roads.graph(), "zig", 8)

    assert street.length_m == pytest.approx(40 * 700, rel=1e-3)


@given(st.text(st.characters(categories=["L", "Nd", "P", "S", "Zs"], max_codepoint=0x52F)))
def test_any_name_is_the_best_fit_for_itself(text):
    found, misfits = NameSearch(pa.array([f"{text} x y", f"x {text}", ""])).find(f"X {text}")

    assert found.tolist() == [0, 1]
    assert misfits.tolist() == [1, 0]


def test_an_open_street_comes_before_a_longer_closed_one_that_fits_as_well():
    roads = Roads()
    roads.way((0, 0), (900, 0), name="Mill Walk", highway="pedestrian")
    roads.way((0, 0), (0, 200), name="Mill Road")

    found = find_streets(roads.graph(), "mill", 8)

    assert [street.name for street in found] == ["Mill Road", "Mill Walk"]
