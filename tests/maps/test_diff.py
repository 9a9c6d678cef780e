import dataclasses
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from roadlake.maps.change.diff import MapDiff, describe_crosswalk
from roadlake.maps.osm import read_osm
from tests.support.map_edits import copy_of
from tests.support.roads import Roads


def street(*cuts, y=0, origin=(11.5, 48.1), **tags):
    """A kilometre from west to east, cut into ways at these places, and a fixed road beside it."""
    roads = Roads(origin)
    roads.way((0, 500), (1000, 500))
    stops = [0, *cuts, 1000]
    for start, end in pairwise(stops):
        roads.way((start, y), (end, y), **tags)
    return roads


def kilometres(old, new):
    return MapDiff(old.graph(), new.graph()).kilometres


def km(unchanged=0, changed=0, added=0, removed=0):
    return pytest.approx(locals(), abs=0.03)


def test_a_map_whose_ids_are_all_new_is_unchanged(town, town_graph, tmp_path):
    diff = MapDiff(town_graph, read_osm(copy_of(town, tmp_path / "a.osm.pbf", renumber=True)))

    crosswalk = describe_crosswalk(diff).to_pandas()
    assert diff.kilometres["unchanged"] == sum(diff.kilometres.values()) > 100
    assert len(crosswalk) == town_graph.segment_is_open.sum()
    assert set(crosswalk["old_share"]) == set(crosswalk["new_share"]) == {1}
    assert (crosswalk["new_from_node"] == 50_000_000_000 - 3 * crosswalk["old_from_node"]).all()


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        (street(400), km(unchanged=2)),
        (street(name="Renamed"), km(unchanged=2)),
        (street(y=3), km(unchanged=1, changed=1)),
        (street(oneway="yes"), km(unchanged=1, changed=1)),
        (street(maxspeed="70"), km(unchanged=1, changed=1)),
        (street(tunnel="yes"), km(unchanged=1, changed=1)),
        (street(access="no"), km(unchanged=1, removed=1)),
        (street(y=100), km(unchanged=1, added=1, removed=1)),
    ],
)
def test_roads_are_judged_by_geometry_direction_and_what_matching_uses(new, expected):
    assert kilometres(street(), new) == expected


def test_a_new_turn_restriction_changes_the_road_that_leads_to_it():
    restricted = street(400)
    restricted.restrict(2, (400, 0), 3, "no_straight_on")

    assert kilometres(street(400), restricted) == km(unchanged=1.6, changed=0.4)


def test_a_one_way_street_that_was_turned_round_has_no_crosswalk():
    diff = MapDiff(street(oneway="yes").graph(), street(oneway="-1").graph())

    assert set(describe_crosswalk(diff)["old_way_id"].to_pylist()) == {1}


@given(
    cuts=st.lists(st.integers(1, 9), unique=True, max_size=3),
    y=st.integers(-8, 8),
    origin=st.sampled_from([(11.5, 48.1), (-70.6, -33.4), (18.9, 69.6), (179.994, -16.8)]),
)
def test_the_shares_of_a_road_that_was_cut_and_moved_are_its_parts(cuts, y, origin):
    cuts = [100 * cut for cut in sorted(cuts)]
    diff = MapDiff(street(origin=origin).graph(), street(*cuts, y=y, origin=origin).graph())

    rows = describe_crosswalk(diff).to_pandas().query("old_way_id == 2")
    for _, direction in rows.groupby("old_from_node"):
        shares = direction.sort_values("new_way_id")["old_share"]
        assert list(shares) == pytest.approx(np.diff([0, *cuts, 1000]) / 1000, abs=0.011)
    assert rows["old_from_node"].nunique() == 2


def test_a_map_that_the_first_release_stored_has_twins_when_it_is_added_again():
    new = street(maxspeed="70").graph()
    old = dataclasses.replace(new, segment_limit_kmh=0 * new.segment_limit_kmh)

    assert MapDiff(old, new).twins.new_of_old.tolist() == list(range(new.segment_count))
