import numpy as np
import pytest
import shapely

from roadlake.maps.segments import SEGMENTS, describe_segments
from tests.support.roads import Roads, open_segments, segment_names, turns

BOTH, FORWARD, BACKWARD, CLOSED = {(1, 2), (2, 1)}, {(1, 2)}, {(2, 1)}, set()
WEST, CENTRE, EAST, NORTH = (-100, 0), (0, 0), (100, 0), (0, 100)


def one_way_tagged(tags):
    roads = Roads()
    roads.way((0, 0), (100, 0), **tags)
    roads.way((0, 500), (100, 500))
    return roads.graph()


@pytest.mark.parametrize(
    ("tags", "directions"),
    [
        ({}, BOTH),
        *(({"oneway": value}, FORWARD) for value in ("yes", "true", "1", "Yes")),
        *(({"oneway": value}, BACKWARD) for value in ("-1", "reverse")),
        *(({"oneway": value}, BOTH) for value in ("no", "0", "reversible", "alternating")),
        ({"junction": "roundabout"}, FORWARD),
        ({"junction": "circular"}, FORWARD),
        ({"highway": "motorway"}, FORWARD),
        ({"highway": "motorway", "oneway": "no"}, BOTH),
        ({"oneway": "yes", "oneway:bicycle": "no"}, FORWARD),
        ({"oneway:motor_vehicle": "yes"}, FORWARD),
        ({"oneway": "yes", "oneway:conditional": "-1 @ (16:00-19:00)"}, BOTH),
        ({"motor_vehicle:forward": "no"}, BACKWARD),
        *(({"highway": kind}, CLOSED) for kind in ("footway", "cycleway", "construction", "track")),
        ({"highway": "track", "motor_vehicle": "yes"}, BOTH),
        ({"highway": "pedestrian", "access": "yes"}, CLOSED),
        ({"highway": "service", "area": "yes"}, CLOSED),
        ({"highway": "service", "service": "emergency_access"}, CLOSED),
        ({"access": "no"}, CLOSED),
        ({"access": "no", "motorcar": "yes"}, BOTH),
        ({"access": "yes", "motor_vehicle": "agricultural;forestry"}, CLOSED),
        ({"access": "private"}, BOTH),
        ({"motor_vehicle": "no", "motor_vehicle:conditional": "delivery @ (6:00-10:00)"}, BOTH),
    ],
)
def test_tags_decide_which_directions_cars_may_drive(tags, directions):
    assert open_segments(one_way_tagged(tags)) - {(3, 4), (4, 3)} == directions


@pytest.mark.parametrize(
    ("tags", "forward_kmh", "backward_kmh"),
    [
        ({"highway": "primary"}, 60, 60),
        ({"maxspeed": "70"}, 70, 70),
        ({"maxspeed": "25 mph"}, 40.2, 40.2),
        ({"maxspeed": "50", "maxspeed:backward": "20"}, 50, 20),
        *(({"maxspeed": value}, 30, 30) for value in ("none", "DE:urban", "0", "999")),
    ],
)
def test_typical_speed_is_the_limit_or_else_that_of_the_class(tags, forward_kmh, backward_kmh):
    graph = one_way_tagged(tags)
    kmh = dict(zip(segment_names(graph), graph.segment_speed_mps * 3.6, strict=True))
    assert (kmh[1, 2], kmh[2, 1]) == pytest.approx((forward_kmh, backward_kmh), abs=0.1)


@pytest.mark.parametrize(
    ("tags", "forbidden"),
    [
        ({"oneway": "-1"}, ["wrong_way", None]),
        ({"access": "no", "oneway": "yes"}, ["closed_road"] * 2),
        ({"highway": "construction", "construction": "trunk"}, ["closed_road"] * 2),
        ({"highway": "track"}, ["closed_road"] * 2),
        ({"highway": "", "route": "ferry"}, [None, None]),
        ({"highway": "", "route": "ferry", "motor_vehicle": "no"}, []),
        ({"highway": "construction", "construction": "cycleway"}, []),
        ({"highway": "footway"}, []),
    ],
)
def test_what_a_car_could_drive_but_may_not_is_kept_and_named(tags, forbidden):
    graph = one_way_tagged(tags)
    rows = describe_segments(graph, np.arange(graph.segment_count)).sort_by("from_node")
    assert [row["forbidden"] for row in rows.to_pylist() if row["way_id"] == 1] == forbidden


def test_only_a_tagged_limit_is_a_speed_limit():
    graph = one_way_tagged({"maxspeed": "25 mph", "maxspeed:backward": "none"})
    rows = describe_segments(graph, np.arange(graph.segment_count)).sort_by("from_node")
    assert rows["speed_limit_kmh"].to_pylist() == [40.2, None, None, None]


@pytest.mark.parametrize(
    ("rules", "ends"),
    [
        ([("no_left_turn", "north")], {"east", "south"}),
        ([("only_straight_on", "east")], {"east"}),
        ([("no_left_turn", "north"), ("no_straight_on", "east")], {"south"}),
    ],
)
def test_a_restriction_through_ways_binds_only_those_who_come_by_its_start(rules, ends):
    roads = Roads()
    start, other = roads.way(WEST, CENTRE), roads.way(NORTH, CENTRE)
    vias = [roads.way(CENTRE, (20, 0), (40, 0)), roads.way((60, 0), (40, 0))]
    ways = {"east": roads.way((60, 0), EAST), "north": roads.way((60, 0), (60, 100))}
    ways["south"] = roads.way((20, 0), (20, -100))
    for rule, to in rules:
        roads.restrict(start, vias, ways[to], rule)
    graph = roads.graph()
    way, is_onward = (
        graph.road_way[graph.segment_road],
        graph.turn_is_legal & (graph.turn_angle_deg < 180),
    )

    def reached(first_way):
        found = np.flatnonzero(way == first_way).tolist()
        for segment in found:
            its_turns = slice(*graph.segment_first_turn[segment : segment + 2])
            found += graph.turn_segment[its_turns][is_onward[its_turns]].tolist()
        return {name for name, its_way in ways.items() if its_way in way[found]}

    assert (reached(start), reached(other)) == (ends, set(ways))


def test_segments_run_from_junction_to_junction_with_their_shape():
    roads = Roads()
    roads.way((0, 0), (30, 40), (60, 0), (160, 0), name="Hauptstraße", oneway="-1")
    roads.way((60, 0), (60, -10), highway="service", oneway="yes")
    graph = roads.graph()

    table = describe_segments(graph, np.flatnonzero(graph.segment_is_open))

    assert table.schema == SEGMENTS
    rows = {(row["from_node"], row["to_node"]): row for row in table.to_pylist()}
    assert set(rows) == {(4, 3), (3, 1), (3, 5)}
    bend = rows[3, 1]
    assert (bend["way_id"], bend["highway"], bend["name"]) == (1, "residential", "Hauptstraße")
    assert bend["length_m"] == pytest.approx(100, abs=0.03)
    expected = np.column_stack(roads.lon_lat([(60, 0), (30, 40), (0, 0)]))
    shape = shapely.get_coordinates(shapely.from_wkb(bend["geometry"]))
    assert shape == pytest.approx(expected, abs=1e-7)
    assert rows[3, 5]["name"] is None
    assert describe_segments(graph, np.array([], int)).schema == SEGMENTS


def test_a_bridge_does_not_join_the_road_beneath_it():
    roads = Roads()
    roads.way(WEST, EAST)
    roads.way((0, -100), NORTH, bridge="yes", layer="1")
    assert turns(roads.graph()) == {(1, 2, 1), (2, 1, 2), (3, 4, 3), (4, 3, 4)}


def test_way_and_end_nodes_tell_apart_the_segments_of_a_loop():
    roads = Roads()
    roads.way(WEST, CENTRE, EAST, (100, 100), NORTH, CENTRE)
    graph = roads.graph()
    names = segment_names(graph)
    assert len(set(names)) == len(names)
    assert all(start != end for start, end in names)
    assert graph.segment_length_m.sum() == pytest.approx(2 * 500, abs=0.2)


def t_junction():
    roads = Roads()
    ways = {end: roads.way(end, CENTRE) for end in (WEST, EAST, NORTH)}
    return roads, ways


def ways_on_from_west(roads):
    arrival = tuple(roads.path(WEST, CENTRE))
    places = {node: place for place, node in roads.nodes.items()}
    return {places[turn[2]] for turn in turns(roads.graph()) if turn[:2] == arrival}


@pytest.mark.parametrize(
    ("to", "rule", "tags", "allowed"),
    [
        (NORTH, "no_left_turn", {}, {WEST, EAST}),
        (EAST, "only_straight_on", {}, {EAST}),
        (WEST, "no_u_turn", {}, {EAST, NORTH}),
        (NORTH, "no_left_turn", {"except": "psv;motorcar"}, {WEST, EAST, NORTH}),
        (NORTH, "no_left_turn", {"except": "bicycle"}, {WEST, EAST}),
        (NORTH, "no_left_turn", {"type": "restriction:hgv"}, {WEST, EAST, NORTH}),
        (NORTH, "no_left_turn", {"hour_on": "7"}, {WEST, EAST, NORTH}),
    ],
)
def test_turn_restrictions_that_bind_cars_remove_turns(to, rule, tags, allowed):
    roads, ways = t_junction()
    roads.restrict(ways[WEST], CENTRE, ways[to], rule, **tags)
    assert ways_on_from_west(roads) == allowed


def test_a_required_turn_onto_a_missing_road_leaves_the_junction_usable():
    roads, ways = t_junction()
    roads.restrict(ways[WEST], CENTRE, 99, "only_right_turn")
    assert ways_on_from_west(roads) == {WEST, EAST, NORTH}


def test_no_u_turn_on_a_way_that_runs_through_still_lets_cars_go_on():
    roads = Roads()
    through = roads.way(WEST, CENTRE, EAST)
    roads.way(CENTRE, NORTH)
    roads.restrict(through, CENTRE, through, "no_u_turn")
    assert ways_on_from_west(roads) == {EAST, NORTH}


@pytest.mark.parametrize(
    ("tags", "passable"),
    [
        ({"barrier": "bollard"}, False),
        ({"barrier": "bollard", "bollard": "rising"}, True),
        ({"barrier": "bollard", "motor_vehicle": "delivery"}, True),
        ({"barrier": "gate"}, True),
        ({"barrier": "gate", "access": "no"}, False),
        ({"barrier": "toll_booth"}, True),
    ],
)
def test_solid_barriers_cut_a_road(tags, passable):
    roads = Roads()
    roads.way(WEST, CENTRE, EAST)
    roads.node(CENTRE, **tags)
    expected = {(1, 3, 1), (3, 1, 3)} if passable else {(1, 2, 1), (2, 1, 2), (2, 3, 2), (3, 2, 3)}
    assert turns(roads.graph()) == expected
