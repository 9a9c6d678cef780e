"""What a click says in the map page's view of a map change."""

import pytest

from tests.support.lookups import ask
from tests.support.map_edits import copy_of
from tests.support.roads import Roads
from tests.support.service import served

ONE_WAY, BACKWARD = {"oneway": "yes"}, {"oneway": "-1"}
# For each street: its old and new tags, or None where a map lacks it, and what a click says.
STREETS = [
    ({}, {}, "unchanged", []),
    ({}, {"name": "Mill Lane"}, "unchanged", ["It had no name"]),
    ({}, ONE_WAY, "changed", ["Now one-way"]),
    ({}, BACKWARD, "changed", ["Now one-way"]),
    (BACKWARD, {}, "changed", ["Now two-way"]),
    (ONE_WAY, BACKWARD, "changed", ["Now one-way in the other direction"]),
    ({"maxspeed": "50"}, {"maxspeed": "30"}, "changed", ["Speed limit now 30 km/h, not 50"]),
    ({"maxspeed": "10"}, {}, "changed", ["The speed limit of 10 km/h is gone"]),
    ({}, {"tunnel": "yes"}, "changed", ["Now a tunnel"]),
    ({"access": "destination"}, {}, "changed", ["No longer for access only"]),
    ({}, {"north_m": 1.2}, "changed", ["Moved by up to 1.2 m"]),
    ({}, {"length_m": 300}, "changed", ["About 100 m of it are new"]),
    ({}, {"access": "no"}, "removed", ["Now closed"]),
    ({"access": "no"}, {}, "added", ["Now open"]),
    ({}, None, "removed", []),
    (None, {}, "added", []),
]


def streets(which):
    roads = Roads()
    for number, tags in enumerate(street[which] for street in STREETS):
        if tags is not None:
            north_m = 100 * number + (tags := dict(tags)).pop("north_m", 0)
            roads.way((0, north_m), (tags.pop("length_m", 200), north_m), **tags)
    return roads


def click(client, east_m, north_m, zoom=17, **parameters):
    maps = ask(client, "/map/changes")
    (lon,), (lat,) = Roads().lon_lat([(east_m, north_m)])
    path = f"/map/changes/{maps['old']['id']}/{maps['new']['id']}/at"
    return ask(client, path, lon=lon, lat=lat, zoom=zoom, **parameters)


def test_a_click_says_in_words_what_differs(new_project):
    (project := new_project()).maps.add(streets(0).write(project.folder / "old.osm"))
    drawn = streets(1).write(project.folder / "drawn.osm")
    project.maps.add(copy_of(drawn, project.folder / "new.osm", renumber=True))
    with served(project) as client:
        found = [click(client, 100, 100 * number) for number in range(len(STREETS))]
        assert click(client, 100, 50) is None
        # From further away, both an unchanged and a changed street are within reach.
        assert click(client, 100, 110, zoom=12)["differences"] == ["Now one-way"]

    assert [(each["status"], each["differences"]) for each in found] == [s[2:] for s in STREETS]
    renamed, (removed, added) = found[1], found[-2:]
    assert (renamed["name"], renamed["highway"]) == ("Mill Lane", "residential")
    assert (renamed["old_way_id"], renamed["new_way_id"]) == (2, 50_000_000_000 - 6)
    assert (removed["old_way_id"], removed["new_way_id"], added["old_way_id"]) == (15, None, None)
    assert removed["geometry"]["coordinates"][0] == pytest.approx([11.5, 48.1126], abs=1e-4)


def test_a_new_turn_rule_is_a_difference_for_the_profiles_that_it_binds(new_project):
    roads, project = Roads(), new_project()
    west, north = roads.way((0, 0), (200, 0)), roads.way((200, 0), (200, 200))
    roads.way((200, 0), (400, 0))
    project.maps.add(roads.write(project.folder / "old.osm"))
    roads.restrict(west, (200, 0), north, "no_left_turn", **{"except": "bus"})
    project.maps.add(roads.write(project.folder / "new.osm"))

    with served(project) as client:
        assert click(client, 100, 0)["differences"] == ["Other turns are allowed from it"]
        assert click(client, 100, 0, profile="bus")["status"] == "unchanged"


def test_the_comparison_follows_maps_that_come_and_go(new_project):
    with served(project := new_project()) as client:
        assert "map add" in client.get("/map/changes").json()["detail"]
        old = project.maps.add(streets(0).write(project.folder / "old.osm"))
        alone = ask(client, "/map/changes")
        assert (alone["old"], alone["new"]["id"]) == (None, old.id)

        new = project.maps.add(streets(1).write(project.folder / "new.osm"))
        assert ask(client, "/map/changes")["kilometres"]["removed"] == 0.4
        project.maps.remove(new)
        assert ask(client, "/map/changes") == alone
        gone = client.get(f"/map/changes/{old.id}/{new.id}/at?lon=11.5&lat=48.1&zoom=15")
        assert "has no map" in gone.json()["detail"]
