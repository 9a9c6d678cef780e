"""Fixes and matches in, trips and stops out."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tests.support.projects import LAST_WEEK
from tests.support.roads import START_S, Roads, drive, street_grid
from tests.support.stops import WholeTruth, against_simulator, pieces_of, trips_and_stops

GRID = street_grid(blocks=6)
HOUR, DAY = 3600, 86_400
THERE = [(0, 0, 0), (100, 1000, 0), (180, 1000, 800)]


def back(at_s):
    return [(at_s, 1000, 800), (at_s + 100, 0, 800), (at_s + 180, 0, 0)]


@pytest.fixture(scope="module")
def graph():
    return GRID.graph()


def found(graph, *parts, roads=GRID):
    fixes = roads.fixes(np.concatenate(parts))
    return trips_and_stops(fixes, graph and pieces_of(graph, fixes))


def seconds(rows):
    return [
        (row.start.timestamp() - START_S, row.end.timestamp() - START_S)
        for row in rows.itertuples()
    ]


def near(spans, by_s=10):
    return [pytest.approx(span, abs=by_s) for span in spans]


@pytest.mark.parametrize("every_s", [1, 5, 30])
def test_a_parked_van_and_its_jumps_add_nothing(graph, every_s):
    rows = drive(*THERE, *back(3 * HOUR), every_s=every_s, noise_m=6)
    parked = np.flatnonzero((rows[:, 0] > 600) & (rows[:, 0] < 3 * HOUR - 600))
    rng = np.random.default_rng(0)
    jumps = rng.choice(parked, 12, replace=False)
    rows[jumps, 1:] += rng.choice([150, 900, 40_000], (12, 1)) * rng.normal(size=(12, 2))

    trips, stops = found(graph, rows)

    assert seconds(stops) == near([(180, 3 * HOUR)])
    assert list(trips["distance_m"]) == pytest.approx([1800, 1800], abs=40)
    assert np.allclose(stops[["lon", "lat"]], np.ravel(GRID.lon_lat([(1000, 800)])), atol=5e-5)


@pytest.mark.parametrize("silent_s", [1200, 3 * DAY])
@pytest.mark.parametrize("heartbeats", [0, 3])
def test_a_tracker_that_is_silent_while_parked_gives_one_stop(graph, silent_s, heartbeats):
    beats = [(180 + silent_s * (n + 1) / 4, 1000, 790 + 10 * n) for n in range(heartbeats)]
    woken = drive(*back(180 + silent_s))[4:]

    trips, stops = found(graph, drive(*THERE), np.reshape(beats, (-1, 3)), woken)

    assert seconds(stops) == near([(180, 200 + silent_s)])
    assert list(trips["distance_m"]) == pytest.approx([1800, 1800], abs=20)
    assert list(trips.loc[1, ["start_lon", "start_lat"]]) == list(stops.loc[0, ["lon", "lat"]])


@pytest.mark.parametrize(
    ("silent_s", "moved_m", "trips_m"),
    [(400, 9000, [12_000]), (HOUR, 9000, [1500, 1500]), (15 * DAY, 0, [1500, 1500])],
)
def test_a_silence_is_a_drive_only_if_it_leaves_no_time_for_a_stop(silent_s, moved_m, trips_m):
    after = (100 + silent_s, 1500 + moved_m, 0), (200 + silent_s, 3000 + moved_m, 0)

    trips, stops = found(None, drive((0, 0, 0), (100, 1500, 0)), drive(*after))

    assert list(trips["distance_m"]) == pytest.approx(trips_m, rel=0.01)
    assert stops.empty


def test_a_trip_is_whole_across_a_gap_in_the_map_and_follows_the_bends_of_its_roads():
    roads = Roads()
    bends = [(0, 0), (300, 0), (300, 300), (600, 300), (600, 0), (900, 0)]
    roads.way(*bends)
    roads.way((2700, 0), (3600, 0))
    route = [(30 * n, *place) for n, place in enumerate(bends)] + [(420, 3600, 0)]

    trips, _ = found(roads.graph(), drive(*route, every_s=20), roads=roads)

    assert list(trips["distance_m"]) == pytest.approx([4200], rel=0.01)
    assert 2000 < trips["matched_m"][0] <= 2400


@pytest.mark.parametrize(
    "queue",
    [
        [(100, 1000, 0), (1300, 1600, 0)],
        [(100 + 110 * n + wait, 1000 + 80 * n, 0) for n in range(8) for wait in (0, 100)],
    ],
    ids=["creeping", "moving up"],
)
def test_a_slow_queue_is_no_stop(queue):
    end = queue[-1][0] + 100, queue[-1][1] + 1000, 0

    trips, stops = found(None, drive((0, 0, 0), *queue, end, noise_m=2))

    assert stops.empty
    assert list(trips["distance_m"]) == pytest.approx([end[1]], rel=0.03)


def test_two_trackers_with_one_id_each_have_their_trips_and_stops(graph):
    one = drive(*THERE, *back(HOUR), (2 * HOUR, 0, 0), noise_m=3)
    other = drive((2, 400, 1200), (1502, 400, 1200), (1582, 1200, 1200), (7202, 1200, 1200))

    trips, stops = found(graph, one, other)

    assert sorted(trips["distance_m"]) == pytest.approx([800, 1800, 1800], abs=40)
    expected = [(2, 1502), (180, HOUR), (1582, 7202), (HOUR + 180, 2 * HOUR)]
    assert sorted(seconds(stops)) == near(expected)


def test_fixes_with_no_position_and_a_lone_fix_give_nothing(graph):
    nowhere = pa.table(GRID.fixes(drive(*THERE), "lost").to_pandas().assign(lon=0.0, lat=0.0))
    fixes = pa.concat_tables([lone := GRID.fixes([(5, 0, 0)]), nowhere.cast(lone.schema)])

    assert [len(rows) for rows in trips_and_stops(fixes, pieces_of(graph, fixes))] == [0, 0]


def test_a_trip_crosses_the_antimeridian():
    trips, _ = found(None, drive((0, 0, 0), (300, 3000, 0)), roads=Roads((179.99, -16.8)))

    assert list(trips["distance_m"]) == pytest.approx([3000], abs=5)


@pytest.fixture(scope="module")
def rough(town_graph):
    night = LAST_WEEK.replace(hour=0)
    fleet = WholeTruth(town_graph, night, vehicles=25, interval_s=10, seed=3, rough=True)
    return fleet.finish(night + timedelta(hours=3))


def test_a_rough_fleets_stops_and_distances_are_found(town_graph, rough):
    rows = trips_and_stops(rough.fixes, pieces_of(town_graph, rough.fixes))

    scores = against_simulator(*rows, rough.truth)

    assert scores["long_stops"] > 100
    assert scores["found"] >= 0.98
    assert scores["false"] < 0.02
    fixes = rough.fixes["vehicle_id"].to_pandas().value_counts()
    is_shared, errors = fixes > 1.5 * fixes.median(), scores["distance_errors"].abs()
    assert errors[~is_shared].max() < 0.02
    assert errors[is_shared].max() < 0.05  # Two trackers that come close are taken for one.


def test_the_window_the_order_and_repeats_change_no_time_or_place(town_graph, rough):
    fixes = rough.fixes.filter(np.isin(rough.fixes[0], rough.fixes[0][:8]))
    shuffled = fixes.take(np.random.default_rng(0).permutation(len(fixes) + 500) % len(fixes))
    distances = ["distance_m", "matched_m"]

    (trips, stops), (others, other_stops) = (
        trips_and_stops(rows, pieces_of(town_graph, rows, window), window)
        for rows, window in ((fixes, timedelta(minutes=1)), (shuffled, timedelta(days=1)))
    )

    pd.testing.assert_frame_equal(stops, other_stops, check_exact=True)
    pd.testing.assert_frame_equal(trips.drop(columns=distances), others.drop(columns=distances))
    assert trips["distance_m"].sum() == pytest.approx(others["distance_m"].sum(), rel=0.005)
