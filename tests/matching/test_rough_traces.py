"""Vehicles that are not on the road, and trackers that lie, spoil no speed."""

import numpy as np
import pytest

from tests.support.roads import Roads, drive
from tests.support.truth import kmh_by_way, match_by_window

CONDITIONS = pytest.mark.parametrize(("every_s", "noise_m"), [(1, 3), (5, 5), (15, 5), (30, 3)])


def road(**tags):
    """Ways 1, 2 and 3 from west to east. The middle one has the tags."""
    roads = Roads()
    roads.way((-2000, 0), (0, 0), highway="primary")
    roads.way((0, 0), (1500, 0), **{"highway": "primary"} | tags)
    roads.way((1500, 0), (3500, 0), highway="primary")
    return roads


def assert_all_near(kmh, wanted, ways=(1, 2, 3), rel=0.15):
    assert set(kmh) == set(ways)
    speeds = [speed for way in kmh.values() for speed in way]
    assert speeds == pytest.approx([wanted] * len(speeds), rel=rel)


def at_72(every_s, noise_m):
    return drive((0, -1900, 0), (265, 3400, 0), every_s=every_s, noise_m=noise_m)


@CONDITIONS
@pytest.mark.parametrize("north_m", [28, 45])
def test_a_yard_beside_the_road_adds_nothing_to_it(every_s, noise_m, north_m):
    turns = [(60 * lap, 600 + 130 * (lap % 2), north_m) for lap in range(10)]
    fixes = road().fixes(drive(*turns, every_s=every_s, noise_m=noise_m / 2))
    assert kmh_by_way(road().graph(), fixes) == {}


@CONDITIONS
def test_a_short_visit_to_a_yard_does_not_slow_the_road(every_s, noise_m):
    visit = (124, 580, 0), (130, 600, 40), (200, 600, 40), (206, 620, 0)
    rows = drive((0, -1900, 0), *visit, (345, 3400, 0), every_s=every_s, noise_m=noise_m)
    assert_all_near(kmh_by_way(road().graph(), road().fixes(rows), minutes=60), 72)


@pytest.mark.parametrize("every_s", [1, 5, 15])
@pytest.mark.parametrize("seed", range(3))
def test_fixes_that_wander_in_a_garage_are_no_slow_drive(every_s, seed):
    seconds = np.arange(0, 1800, every_s)
    places = np.random.default_rng(seed).normal((700, 10), 22, (len(seconds), 2))
    assert kmh_by_way(road().graph(), road().fixes(np.column_stack([seconds, places]))) == {}


@CONDITIONS
@pytest.mark.parametrize(("north_m", "kmh"), [(35, 70), (16, 100), (4, 140)])
def test_a_train_adds_nothing_to_the_street_beside_it(every_s, noise_m, north_m, kmh):
    roads = Roads()
    roads.way((0, 0), (6000, 0))
    ride = (0, 100, north_m), (5800 * 3.6 / kmh, 5900, north_m)
    fixes = roads.fixes(drive(*ride, every_s=every_s, noise_m=noise_m / 3))
    assert kmh_by_way(roads.graph(), fixes) == {}


@CONDITIONS
@pytest.mark.parametrize("jitter_m", [0, 1])
def test_a_position_that_freezes_in_a_tunnel_does_not_slow_the_road_before(
    every_s, noise_m, jitter_m
):
    roads, rows = road(tunnel="yes"), at_72(every_s, noise_m)
    inside = np.flatnonzero((rows[:, 1] > 0) & (rows[:, 1] < 1500))
    jitter = np.random.default_rng(0).normal(0, jitter_m, (len(inside), 2))
    rows[inside, 1:] = rows[inside[0] - 1, 1:] + jitter
    kmh = kmh_by_way(roads.graph(), roads.fixes(rows))
    assert_all_near(kmh, 72, {1, 3} | (set(kmh) if jitter_m else {2}))


@CONDITIONS
def test_a_clock_that_sticks_for_a_minute_spoils_no_speed(every_s, noise_m):
    rows = at_72(every_s, noise_m)
    rows[(rows[:, 0] >= 90) & (rows[:, 0] < 160), 0] = 90
    assert_all_near(kmh_by_way(road().graph(), road().fixes(rows)), 72)


@pytest.mark.parametrize("hertz", [2, 10])
@pytest.mark.parametrize("east", [1, -1])
def test_many_fixes_in_one_second_give_the_true_speed_either_way(hertz, east):
    rows = drive(
        (0, 750 - 2000 * east, 0), (200, 750 + 2000 * east, 0), every_s=1 / hertz, noise_m=1
    )
    rows[:, 0] = np.floor(rows[:, 0] + 1e-6)
    assert_all_near(kmh_by_way(road().graph(), road().fixes(rows)), 72, rel=0.03)


@pytest.mark.parametrize(
    ("every_s", "other_every_s", "later_s"), [(5, 5, 2), (5, 5, 0), (2, 15, 1)]
)
@pytest.mark.parametrize("apart_m", [250, 5000])
def test_two_trackers_under_one_id_are_both_measured(every_s, other_every_s, later_s, apart_m):
    roads = road()
    roads.way((-2000, apart_m), (3500, apart_m))
    other = drive((0, 3400, apart_m), (265, 750, apart_m), every_s=other_every_s, noise_m=3)
    fixes = roads.fixes([*at_72(every_s, 3), *np.add(other, [later_s, 0, 0])])
    kmh = kmh_by_way(roads.graph(), fixes)
    assert kmh.pop(4) == pytest.approx([36], rel=0.1)
    assert_all_near(kmh, 72)


@pytest.mark.parametrize("every_s", [1, 5])
def test_a_slow_van_stays_in_the_street_under_a_viaduct(every_s):
    roads, trunk = Roads(), {"oneway": "yes", "highway": "trunk"}
    roads.way((-1000, 0), (0, 0), **trunk)
    roads.way((0, 0), (100, 2), (1900, 2), (2000, 0), bridge="yes", **trunk)
    roads.way((0, 0), (100, -2), (1900, -2), (2000, 0), oneway="yes", maxspeed="30")
    roads.way((2000, 0), (3000, 0), **trunk)
    below = (0, -900, 0), (40, 0, 0), (52, 100, -2), (268, 1900, -2), (280, 2000, 0), (320, 2900, 0)
    fixes = roads.fixes(drive(*below, every_s=every_s, noise_m=1))
    assert set(kmh_by_way(roads.graph(), fixes, minutes=60)) == {1, 3, 4}


def test_where_two_ways_fit_alike_neither_gets_a_speed():
    roads = Roads()
    roads.way((-1000, 0), (0, 0))
    roads.way((200, 0), (1200, 0))
    for side in (60, -60):
        roads.way((0, 0), (100, side), (200, 0))
    fixes = roads.fixes([(0, -750, 0), (35, -400, 0), (70, -50, 0), (105, 260, 0), (140, 610, 0)])
    graph = roads.graph()
    assert set(kmh_by_way(graph, fixes)) == {1, 2}
    confidence = match_by_window(graph, fixes, 5).pieces["confidence"].to_pylist()
    assert confidence == pytest.approx([1 - 0.5 * 233 / 1393], abs=0.01)


def test_waiting_before_a_trip_begins_or_after_it_ends_is_no_traffic():
    rows = drive((0, 100, 0), (80, 100, 0), (145, 1400, 0), (220, 1400, 0), noise_m=3)
    assert_all_near(kmh_by_way(road().graph(), road().fixes(rows)), 72, [2])
