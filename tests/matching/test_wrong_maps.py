"""The fixes outrank the map: they show where it is wrong, and no road is invented to obey it."""

import numpy as np
import pyarrow as pa
import pytest

from roadlake.matching.paths import piece_nodes
from roadlake.matching.tables import flattened
from tests.support.planted_errors import report
from tests.support.roads import Roads, drive, street_grid
from tests.support.truth import kmh_by_way, match_by_window

CONDITIONS = pytest.mark.parametrize(("every_s", "noise_m"), [(1, 3), (5, 6), (15, 6), (30, 4)])


def disputes(graph, fixes):
    return set(flattened(match_by_window(graph, fixes, 5).pieces, "disputes")["kind"].to_pylist())


def street_with_a_way_round(length_m=200, **middle):
    """Way 2 is the middle of the street, and way 4 goes round a block beside it."""
    roads = Roads()
    roads.way((-700, 0), (0, 0))
    roads.way((length_m, 0), (0, 0), **middle)
    roads.way((length_m, 0), (900, 0))
    roads.way((0, 0), (0, 120), (length_m, 120), (length_m, 0))
    return roads


def straight_on(roads, every_s, noise_m, van=0):
    rows = drive((0, -650, 0), (180, 850, 0), every_s=every_s, noise_m=noise_m, seed=van)
    return roads.fixes(np.add(rows, [600 * van, 11 * van, 0]), f"van {van}")


@CONDITIONS
@pytest.mark.parametrize(
    ("length_m", "tags", "kind"),
    [
        (200, {"oneway": "yes"}, "wrong_way"),
        (30, {"motor_vehicle": "no", "psv": "yes"}, "closed_road"),
        (200, {"highway": "construction", "construction": "residential"}, "closed_road"),
        (200, {"highway": "pedestrian"}, "closed_road"),
    ],
)
def test_a_forbidden_road_that_the_fixes_follow_is_taken_and_marked(
    every_s, noise_m, length_m, tags, kind
):
    roads = street_with_a_way_round(length_m, **tags)
    graph, fixes = roads.graph(), straight_on(roads, every_s, noise_m)
    kmh = kmh_by_way(graph, fixes)
    assert set(kmh) == {1, 2, 3}
    assert kmh[2] == pytest.approx([30], rel=0.25)
    assert disputes(graph, fixes) == {kind}


@CONDITIONS
def test_a_driver_who_obeys_the_map_disputes_nothing(every_s, noise_m):
    roads = street_with_a_way_round(oneway="yes")
    corners = (0, -600, 0), (60, 0, 0), (72, 0, 120), (92, 200, 120), (104, 200, 0), (164, 800, 0)
    graph, fixes = roads.graph(), roads.fixes(drive(*corners, every_s=every_s, noise_m=noise_m))
    assert set(kmh_by_way(graph, fixes)) == {1, 3, 4}
    assert disputes(graph, fixes) == set()


@CONDITIONS
def test_a_missing_road_gives_no_speed_to_the_way_round_it(every_s, noise_m):
    roads = street_with_a_way_round(highway="footway")
    graph, fixes = roads.graph(), straight_on(roads, every_s, noise_m)
    assert set(kmh_by_way(graph, fixes)) == {1, 3}
    assert disputes(graph, fixes) == {"missing_road"}


@pytest.mark.parametrize("north_m", [12, 20, 28])
@pytest.mark.parametrize("highway", ["residential", "primary", "motorway"])
def test_fixes_that_lie_on_the_other_carriageway_are_no_ghost_driver(north_m, highway):
    roads = Roads()
    roads.way((0, 0), (2000, 0), oneway="yes", highway=highway)
    roads.way((2000, north_m), (0, north_m), oneway="yes", highway=highway)
    fixes = roads.fixes(drive((0, 100, north_m), (120, 1900, north_m), noise_m=2))
    assert 2 not in kmh_by_way(roads.graph(), fixes)
    assert disputes(roads.graph(), fixes) == set()


@CONDITIONS
def test_roadworks_that_are_over_give_no_speed_to_the_lane_beside_them(every_s, noise_m):
    roads, trunk = Roads(), {"oneway": "yes", "highway": "trunk"}
    roads.way((-1500, 0), (-100, 0), (0, 0), **trunk)
    roads.way((0, 0), (1000, 0), oneway="yes", highway="construction", construction="trunk")
    roads.way((1000, 0), (1100, 0), (2500, 0), **trunk)
    roads.way((-100, 0), (-100, 30), (1100, 30), (1100, 0), maxspeed="30")
    fixes = roads.fixes(drive((0, -1450, 0), (156, 2450, 0), every_s=every_s, noise_m=noise_m))
    assert 4 not in kmh_by_way(roads.graph(), fixes)


@pytest.mark.parametrize("is_mapped", [True, False])
@pytest.mark.parametrize("is_silent", [True, False])
def test_a_ferry_gives_no_speed_to_itself_or_to_the_bridge_upstream(is_mapped, is_silent):
    roads = Roads()
    roads.way((-800, 0), (0, 0), highway="secondary")
    roads.way((300, 0), (1100, 0), highway="secondary")
    roads.way((0, 0), (0, 600), (300, 600), (300, 0))
    roads.way((0, 0), (300, 0), highway="", route="ferry" if is_mapped else "")
    rows = drive((0, -750, 0), (54, 0, 0), (254, 300, 0), (308, 1050, 0), noise_m=3)
    fixes = roads.fixes(rows[(rows[:, 0] < 54) | (rows[:, 0] > 254)] if is_silent else rows)
    kmh = kmh_by_way(roads.graph(), fixes)
    assert set(kmh) == {1, 2}
    assert kmh[1] + kmh[2] == pytest.approx([50] * len(kmh[1] + kmh[2]), rel=0.3)


def forbidden_turn(through_a_way):
    """From the west into the north road, which may be reached round a block of 150 m."""
    roads = Roads()
    arriving, via = roads.way((-600, 0), (0, 0)), roads.way((0, 0), (40, 0))
    leaving = roads.way((40, 0), (40, 150), (40, 700))
    roads.way((40, 0), (190, 0), (190, 150), (40, 150))
    roads.way((0, -600), (0, 0))
    if through_a_way:
        roads.restrict(arriving, [via], leaving, "no_left_turn")
    else:
        roads.restrict(via, (40, 0), leaving, "no_left_turn")
    return roads


@pytest.mark.parametrize("through_a_way", [False, True])
def test_a_restriction_is_obeyed_until_the_fixes_say_otherwise(through_a_way):
    roads = forbidden_turn(through_a_way)
    graph, dense = roads.graph(), drive((0, -560, 0), (60, 40, 0), (120, 40, 600), noise_m=3)
    sparse = roads.fixes([(0, -550, 0), (30, -200, 0), (120, 40, 300), (150, 40, 650)])
    assert (
        roads.nodes[190, 150]
        in piece_nodes(graph, match_by_window(graph, sparse, 5).pieces)[0].as_py()
    )
    assert disputes(graph, sparse) == set()
    assert set(kmh_by_way(graph, roads.fixes(dense))) == {1, 2, 3}
    assert disputes(graph, roads.fixes(dense)) == {"forbidden_turn"}


def test_a_restriction_through_a_way_leaves_those_from_other_roads_alone():
    roads = forbidden_turn(through_a_way=True)
    rows = drive((0, 0, -560), (56, 0, 0), (60, 40, 0), (120, 40, 600), every_s=2)
    assert set(kmh_by_way(roads.graph(), roads.fixes(rows))) == {2, 3, 5}
    assert disputes(roads.graph(), roads.fixes(rows)) == set()


@pytest.mark.parametrize(
    ("tags", "kind", "way_id"),
    [
        ({"oneway": "yes"}, "wrong_way", 2),
        ({"access": "no"}, "closed_road", 2),
        ({"highway": "footway"}, "missing_road", None),
    ],
)
def test_the_report_has_one_row_for_an_error_that_two_vehicles_show(tags, kind, way_id):
    roads = street_with_a_way_round(**tags)
    graph, vans = roads.graph(), [straight_on(roads, 10, 5, van) for van in range(4)]
    assert len(report(graph, match_by_window(graph, vans[0], 5).pieces)) == 0

    (row,) = report(graph, match_by_window(graph, pa.concat_tables(vans), 5).pieces).to_pylist()

    assert (row["kind"], row["way_id"], row["vehicles"]) == (kind, way_id, 4)
    assert [row["lon"], row["lat"]] == pytest.approx(np.ravel(roads.lon_lat([(100, 0)])), abs=8e-4)
    assert (row["last"] - row["first"]).total_seconds() == pytest.approx(1800, abs=20)


def test_leaving_the_map_and_coming_back_is_no_missing_road():
    roads = street_grid(blocks=2)
    out_and_back = (0, 20, 0), (140, 1400, 0), (180, 1400, 400), (320, 20, 400)
    fixes = pa.concat_tables([roads.fixes(drive(*out_and_back), van) for van in "abc"])
    pieces, places = match_by_window(graph := roads.graph(), fixes, 60)
    assert places["reason"].drop_null().to_pandas().mode().tolist() == ["outside_map"]
    assert len(report(graph, pieces)) == 0


@pytest.mark.parametrize("every_s", [1, 2, 5, 15])
@pytest.mark.parametrize("seed", range(3))
def test_a_wrong_one_way_is_followed_through_several_windows_and_crossed_once(every_s, seed):
    roads = Roads()
    roads.way((-500, 0), (0, 0))
    roads.way((6000, 0), (0, 0), oneway="yes")
    rows = drive((0, -450, 0), (640, 5950, 0), every_s=every_s, noise_m=3, seed=seed)
    graph, fixes = roads.graph(), roads.fixes(rows)
    assert kmh_by_way(graph, fixes)[2] == pytest.approx([36] * 3, rel=0.05)
    assert report(graph, match_by_window(graph, fixes, 5).pieces, 1)["crossings"].to_pylist() == [1]


def test_a_trace_that_begins_on_a_way_that_a_restriction_leads_through_is_measured():
    roads = Roads()
    ways = [roads.way((east, 0), (east + 2000, 0)) for east in (-2000, 0, 2000)]
    roads.restrict(ways[0], [ways[1]], ways[2], "no_straight_on")
    fixes = roads.fixes(drive((0, 100, 0), (180, 1900, 0), noise_m=3))
    assert kmh_by_way(roads.graph(), fixes) == {2: pytest.approx([36], rel=0.03)}


@pytest.mark.parametrize("minutes", [5, 60])
def test_a_long_stay_in_a_yard_is_no_missing_road(minutes):
    roads = street_with_a_way_round()
    stay = (30, -350, 0), (50, -350, -90), (650, -350, -90), (670, -350, 0)
    fixes = roads.fixes(drive((0, -650, 0), *stay, (700, -50, 0), noise_m=3))
    assert len(report(roads.graph(), match_by_window(roads.graph(), fixes, minutes).pieces, 1)) == 0
