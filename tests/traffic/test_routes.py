"""Routes: legal, fastest at the time, and with a range that rests on whole trips."""

import heapq
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from roadlake.base.clock import ALWAYS, DAY_MS, to_ms
from roadlake.errors import InputError, NotFoundError, SettingsError
from roadlake.operations import promotion
from roadlake.operations.erasure import erase
from roadlake.project import Project
from roadlake.traffic import cells, forecast, window_speeds
from roadlake.traffic.router import Router, Spots, turn_costs_s
from tests.support import held_out_routes as held_out
from tests.support import projects
from tests.support.map_edits import copy_of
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
    return held_out.catch_up(streets.measure().project)


def drive_all(project, roads, trips, layer="gps"):
    """Each trip is a vehicle's name, a departure, and waypoints of seconds, east and north."""
    fixes = [
        roads.fixes(drive(*waypoints) + np.array([at.timestamp() - START_S, 0, 0]), vehicle)
        for vehicle, at, *waypoints in trips
    ]
    projects.import_fixes(project, pa.concat_tables(fixes), layer)
    for view in project.by_profile():
        held_out.catch_up(view)


def straight_on(seconds):
    """Along the ways 1, 2 and 3 of `with_bypass`."""
    return (0, -500, 0), (seconds, 800, 0)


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


def test_the_range_counts_detours_and_short_stops_and_no_vehicle_that_only_passes(new_project):
    project = mapped(new_project(), roads := with_bypass())
    detour = (0, -500, 0), (50, 0, 0), (80, 0, 300), (130, 500, 300), (160, 500, 0), (190, 800, 0)
    halt = (0, -500, 0), (30, -200, 0), (180, -200, 0), (280, 800, 0)
    trips = (
        [straight_on(130)] * 5 + [detour] * 7 + [halt] * 3 + [[(0, -2900, 0), (190, 890, 0)]] * 20
    )
    drive_all(project, roads, [(f"van-{n}", TEN, *trip) for n, trip in enumerate(trips)])

    usual = project.routes.between(*places(roads, (-500, 0), (800, 0)), TEN).usual

    assert (usual.basis, usual.count) == ("passages", 15)
    assert (usual.low_s, usual.high_s) == pytest.approx((130, 280), abs=1)


def test_erasure_and_late_data_reach_the_routes_of_an_open_project(new_project):
    project = mapped(new_project(), roads := with_bypass())
    ends, evening = places(roads, (-500, 0), (800, 0)), TEN + timedelta(hours=9)
    drive_all(project, roads, [(f"van-{n}", TEN, *straight_on(130)) for n in range(10)])
    alone = project.routes.between(*ends, evening)
    slow = [("slow", evening - timedelta(hours=n, minutes=9), *straight_on(500)) for n in range(3)]

    drive_all(project, roads, slow)
    late = project.routes.between(*ends, evening)
    assert late.usual.count == 13
    assert late.duration_s > 1.5 * alone.duration_s

    erase(project, "slow", ALWAYS)
    erased = project.routes.between(*ends, evening)
    assert erased.usual.count == 10
    assert erased.duration_s == erased.typical_s < late.duration_s
    assert held_out.catch_up(project).routes.between(*ends, evening) == alone
    assert late.durations([evening]) == pytest.approx([alone.duration_s], abs=0.1)


def test_each_day_has_the_way_and_the_range_of_its_own_map(new_project):
    project = mapped(new_project(), roads := with_bypass())
    ends, later = places(roads, (-500, 0), (800, 0)), TEN + timedelta(days=2)
    round_it = (0, -500, 0), (50, 0, 0), (80, 0, 300), (130, 500, 300), (160, 500, 0), (190, 800, 0)
    for at, trip, vans in [(TEN, straight_on(130), 12), (later, round_it, 10)]:
        drive_all(project, roads, [(f"van-{n}", at, *trip) for n in range(vans)])
    assert (first := project.routes.between(*ends, later)).usual.count == 22
    files = project.folder / "map.osm", project.folder / "works.osm"
    closed = copy_of(*files, tags={2: {"access": "no"}})
    works = project.maps.add(closed, since=to_ms(later) // DAY_MS * DAY_MS)
    projects.refresh(project)

    promotion.promote(project, works, force=True)

    before, after = (project.routes.between(*ends, at) for at in (TEN, later))
    assert (ways(before), before.map_id, before.usual.count) == ([1, 2, 3], first.map_id, 12)
    assert (ways(after), after.map_id, after.usual.count) == ([1, 4, 3], works.id, 10)
    for route, seconds in [(before, 130), (after, 190)]:
        assert (route.usual.low_s, route.usual.high_s) == pytest.approx((seconds,) * 2, abs=1)
        assert route.duration_s == pytest.approx(seconds, rel=0.05)

    promotion.rollback(project)
    assert project.routes.between(*ends, later) == first


def test_each_profile_has_its_own_way_speeds_and_range(new_project):
    layers = {"gps": {}, "buses": {"profile": "bus"}, "bikes": {"profile": "bike"}}
    project = mapped(new_project(layers=layers), roads := with_bypass(access="no", bus="yes"))
    drive_all(project, roads, [(f"bus-{n}", TEN, *straight_on(200)) for n in range(11)], "buses")
    ends = places(roads, (-500, 0), (800, 0))

    car, bus, bike = (view.routes.between(*ends, TEN) for view in project.by_profile())

    assert (bus.profile, ways(bus), bus.usual.count) == ("bus", [1, 2, 3], 11)
    assert (bus.duration_s, bus.usual.high_s) == pytest.approx((200, 200), rel=0.02)
    for other in (car, bike):
        assert (ways(other), other.usual, other.driven_share) == ([1, 4, 3], None, 0)
    assert bike.duration_s == pytest.approx(1900 / 5, rel=0.02)


def test_min_vehicles_hides_what_one_van_did(new_project):
    streets = Streets(new_project())
    to_and_fro = [
        (
            "lonely",
            TEN + timedelta(minutes=10 * n),
            (0, n % 2 * 500, 0),
            (150, 500 - n % 2 * 500, 0),
        )
        for n in range(24)
    ]
    drive_all(project := streets.project, streets.roads, to_and_fro)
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
    assert "12 trips between these places" in projects.roadlake(*command).stdout
    with served(project) as client:
        asked = {"start": start, "end": end, "at": at}
        assert client.get("/route", params=asked).json() == printed
        for change, status in [({"end": far}, 404), ({"end": "x"}, 400), ({"profile": "bus"}, 409)]:
            assert client.get("/route", params=asked | change).status_code == status
        assert client.get("/route", params=asked, headers={"Via": "proxy"}).status_code == 403


@pytest.fixture(scope="module")
def fleet(tmp_path_factory, town, town_graph):
    """The folder of a project that knows 40 vans, and the trips of 20 others."""
    driven = projects.drive(town_graph, 120, 60, TEN, interval_s=10)
    is_known = pc.field("vehicle_id") <= "van-00040"
    with Project(folder := projects.write_settings(tmp_path_factory.mktemp("fleet"))) as project:
        held_out.learn(project, town, driven.fixes.filter(is_known))
    return folder, held_out.simulated_trips(town_graph, driven.truth.filter(~is_known))


def test_held_out_trips_beside_osrm(fleet, new_project, town):
    folder, trips = fleet

    with running_osrm(town) as osrm:
        found = held_out.estimates(new_project(folder), osrm, trips)

    assert len(found) == len(trips) > 100
    assert held_out.mean_error_s(found, "roadlake_s") < held_out.mean_error_s(found, "osrm_s")
    assert held_out.share_in_range(found) == pytest.approx(0.8, abs=0.1)


def answers(project, trips, each=map):
    def answer(trip):
        route = project.routes.between(trip.start, trip.end, trip.at.to_pydatetime())
        return route.to_json(), route.durations([TEN, TEN + timedelta(hours=1)]).tolist()

    return list(each(answer, trips.itertuples()))


def test_threads_get_the_answers_that_one_gets_alone(fleet, new_project):
    folder, trips = fleet

    with ThreadPoolExecutor(8) as pool:
        together = answers(new_project(folder), trips[::3], pool.map)

    assert together == answers(new_project(folder), trips[::3])


def test_answers_do_not_depend_on_what_fits_in_memory(fleet, new_project, monkeypatch):
    folder, trips = fleet
    roomy = answers(new_project(folder), trips[::20])
    monkeypatch.setattr(cells, "_MOST_KEPT", 1000)
    monkeypatch.setattr(window_speeds, "_MOST_KEPT", 5000)
    monkeypatch.setattr(forecast, "_VALUES_AT_ONCE", 5000)

    assert answers(new_project(folder), trips[::20]) == roomy
