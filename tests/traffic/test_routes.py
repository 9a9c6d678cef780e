"""Routes: legal, fastest at the time, and with a range that rests on whole drives."""

import heapq
import json
from datetime import timedelta

import numpy as np
import pyarrow.compute as pc
import pytest

from roadlake.errors import InputError, NotFoundError, SettingsError
from roadlake.operations import publishing
from roadlake.traffic.router import Router, Spots, turn_costs_s
from tests.support import held_out_routes as held_out
from tests.support import projects
from tests.support.osrm import running_osrm
from tests.support.roads import START_S, Roads, drive
from tests.support.service import served
from tests.support.streets import MONDAY, Streets

TEN = MONDAY + timedelta(days=1, hours=10)


def places(roads, *metres):
    return list(zip(*roads.lon_lat(metres), strict=True))


def mapped(project, roads):
    project.maps.add(roads.write(project.folder / "map.osm"))
    return project


def ways(route):
    return list(dict.fromkeys(route.segments["way_id"].to_pylist()))


def trained(streets):
    project = streets.measure().project
    publishing.train(project, project.result_sets.active())
    return project


def with_bypass(**tags):
    """Ways 1, 2 and 3 run east in a line, and way 4 leads round way 2."""
    roads = Roads()
    roads.way((-3000, 0), (0, 0), oneway="yes")
    roads.way((0, 0), (250, 0), (500, 0), **tags)
    roads.way((500, 0), (900, 0), oneway="yes")
    roads.way((0, 0), (0, 300), (500, 300), (500, 0), oneway="yes")
    return roads


@pytest.mark.parametrize("rule", ["none", "oneway", "closed", "private", "gate", "turn", "via way"])
def test_the_way_is_legal(new_project, rule):
    tags = {
        "oneway": {"oneway": "-1"},
        "closed": {"access": "no"},
        "private": {"access": "private"},
    }
    roads = with_bypass(**tags.get(rule, {}))
    if rule == "gate":
        roads.node((250, 0), barrier="bollard")
    if rule == "turn":
        roads.restrict(1, (0, 0), 2, "no_straight_on")
    if rule == "via way":
        roads.restrict(1, [2], 3, "no_straight_on")
    routes = mapped(new_project(), roads).routes

    route = routes.between(*places(roads, (-200, 0), (700, 0)))

    assert ways(route) == ([1, 2, 3] if rule == "none" else [1, 4, 3])
    assert route.distance_m == pytest.approx(900 if rule == "none" else 1500, abs=1)
    if rule in ("private", "via way"):
        assert ways(routes.between(*places(roads, (-200, 0), (300, 0)))) == [1, 2]


def test_the_search_finds_what_a_plain_one_does_as_times_change(town_graph):
    graph, rng = town_graph, np.random.default_rng(0)
    # Roads only get slower, so waiting never pays.
    drive_s = (
        graph.segment_length_m / 20 * np.cumsum(rng.uniform(1, 2, (4, graph.segment_count)), 0)
    )
    router = Router(
        graph, np.where(np.isinf(turn_costs_s(graph, graph.turn_is_legal, 0)), np.inf, 0)
    )
    is_legal, is_open = graph.turn_is_legal, np.flatnonzero(graph.segment_is_open)
    for origin in rng.choice(is_open, 5).tolist():
        best, queue = {}, [(0.0, origin)]
        while queue:
            now_s, here = heapq.heappop(queue)
            if here not in best:
                best[here] = now_s
                for turn in range(*graph.segment_first_turn[here : here + 2]):
                    if is_legal[turn]:
                        onto = int(graph.turn_segment[turn])
                        heapq.heappush(
                            queue, (now_s + drive_s[min(int(now_s / 60), 3), onto], onto)
                        )
        for goal in rng.choice(is_open[is_open != origin], 20).tolist():
            way = router.way(
                Spots.end_of(graph, origin), Spots.end_of(graph, goal), drive_s, 21, 60
            )
            assert (way and way.drive_s) == pytest.approx(best.get(goal))


def test_a_jam_counts_if_it_is_there_when_its_road_is_reached(new_project):
    project = mapped(new_project(), roads := with_bypass())
    ends, since_s = places(roads, (-2900, 0), (700, 0)), TEN.timestamp() - START_S
    before = project.routes.between(*ends, TEN - timedelta(minutes=4))
    for van in range(4):
        crawl = drive((since_s, 10, 0), (since_s + 290, 490, 0))
        projects.import_fixes(project, roads.fixes(crawl, f"van-{van}"))
    projects.refresh(project)

    early, late = (project.routes.between(*ends, TEN - timedelta(minutes=m)) for m in (8, 4))

    assert ways(before) == ways(early) == [1, 2, 3]
    assert ways(late) == [1, 4, 3]
    departures = [TEN - timedelta(minutes=8), TEN - timedelta(minutes=4), TEN + timedelta(days=9)]
    free_s = early.duration_s
    assert early.durations(departures) == pytest.approx([free_s, free_s + 242, free_s], abs=5)


def test_each_trouble_has_its_answer(new_project):
    with pytest.raises(SettingsError, match="no base map"):
        new_project().routes.between((0, 0), (0, 0))
    roads = Roads()
    roads.way((0, 0), (1500, 0), oneway="yes")
    roads.way((0, 1500), (1500, 1500))
    routes = mapped(new_project(), roads).routes
    west, east, north, field = places(roads, (100, 0), (600, 0), (100, 1500), (700, 750))

    route = routes.between(west, east)

    assert (route.duration_s, route.usual, route.driven_share) == (
        pytest.approx(60, abs=1),
        None,
        0,
    )
    assert np.array(route.line.coords) == pytest.approx(np.array([west, east]), abs=1e-6)
    assert json.dumps(routes.between(west, west).to_json(), allow_nan=False)
    assert routes.between(west, west).distance_m == 0
    for ends in [(east, west), (west, north)]:
        with pytest.raises(NotFoundError, match="no legal way"):
            routes.between(*ends)
    bad = {field: "within 500 m", west[::-1]: "outside the map", (np.nan, 0): "Earth", "12": "pair"}
    for end, words in bad.items():
        with pytest.raises(InputError, match=words):
            routes.between(west, end)


def test_the_range_rests_on_whole_passages_also_across_windows(new_project):
    streets = Streets(new_project())
    for seconds in range(31, 50):
        streets.drive(0, TEN - timedelta(seconds=20), 1800 / seconds)
    routes, ends = trained(streets).routes, places(streets.roads, (0, 0), (500, 0))

    route = routes.between(*ends, TEN + timedelta(days=1))

    assert (route.usual.basis, route.usual.count, route.usual.share) == ("passages", 19, 0.8)
    assert (route.usual.low_s, route.usual.high_s) == pytest.approx((32, 48), abs=0.5)
    assert route.durations([route.departure]) == pytest.approx([route.duration_s], abs=0.1)


def test_min_vehicles_hides_what_one_van_did(new_project):
    streets = Streets(new_project())
    for turn in range(12):
        streets.drive(0, TEN + timedelta(minutes=20 * turn), 12, van="lonely")
    project = trained(streets)
    guarded = new_project(project.folder, traffic={"exports": {"min_vehicles": 3}})
    driven, undriven = (places(streets.roads, (0, north), (500, north)) for north in (0, 400))

    told, hidden = (each.routes.between(*driven, TEN) for each in (project, guarded))

    assert (told.usual.count, told.driven_share) == (12, 1)
    assert (hidden.usual, hidden.driven_share) == (None, 0)
    assert hidden.duration_s == pytest.approx(
        guarded.routes.between(*undriven, TEN).duration_s, 0.01
    )
    assert hidden.duration_s != pytest.approx(told.duration_s, 0.01)


def test_the_command_and_the_service_agree(new_project):
    streets = Streets(new_project()).drive(0, TEN, 30, vans=12)
    project, at = trained(streets), TEN.isoformat()
    start, end, far = (f"{x},{y}" for x, y in places(streets.roads, (0, 0), (500, 0), (0, 800)))
    command = project.folder, "route", f"--start={start}", f"--end={end}", "--at", at

    printed = json.loads(projects.roadlake(*command, "--json").stdout)

    assert (printed["duration_s"], printed["distance_m"]) == pytest.approx((60, 500), abs=1)
    assert "12 passages of this route" in projects.roadlake(*command).stdout
    with served(project) as client:
        asked = {"start": start, "end": end, "at": at}
        assert client.get("/route", params=asked).json() == printed
        for change, status in [({"end": far}, 404), ({"end": "x"}, 400), ({"profile": "bus"}, 409)]:
            assert client.get("/route", params=asked | change).status_code == status
        assert client.get("/route", params=asked, headers={"Via": "proxy"}).status_code == 403


def test_held_out_trips_beside_osrm(new_project, town, town_graph):
    driven = projects.drive(town_graph, 120, 60, TEN, interval_s=10)
    trips = held_out.simulated_trips(
        town_graph, driven.truth.filter(pc.field("vehicle_id") > "van-00040")
    )
    known = driven.fixes.filter(pc.field("vehicle_id") <= "van-00040")
    project = held_out.learn(new_project(), town, known)

    with running_osrm(town) as osrm:
        found = held_out.estimates(project, osrm, trips)

    assert len(found) == len(trips) > 100
    assert held_out.mean_error_s(found, "roadlake_s") < held_out.mean_error_s(found, "osrm_s")
    assert held_out.share_in_range(found) == pytest.approx(0.8, abs=0.1)
