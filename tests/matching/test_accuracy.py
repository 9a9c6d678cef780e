from datetime import UTC, datetime, timedelta
from functools import cache

import numpy as np
import pytest

from roadlake.maps.osm import read_osm
from roadlake.matching.matcher import match_traces
from roadlake.roads.speeds import measure_speeds
from roadlake.settings.matching import MatchingSettings
from roadlake.simulation.fleet import Fleet
from roadlake.simulation.town import write_town
from tests.support import needs, truth


@cache
def map_of(path):
    graph = read_osm(path)
    return graph, truth.node_positions(graph)


def mismatch(all_drives):
    metres = 0
    for source, fixes, routes in all_drives:
        graph, positions = map_of(source)
        pieces = match_traces(graph, fixes, MatchingSettings()).pieces
        metres += truth.mismatch_m(positions, routes, truth.matched_paths(graph, pieces))
    return metres[0] / metres[1]


def test_mismatch_counts_what_is_added_and_missed_but_not_the_ends():
    positions = {node: (100 * node, 0, 0) for node in range(1, 8)}
    route = [(1, 2), (2, 3), (3, 4), (4, 5)]
    assert truth.mismatch_m(positions, {"a": route}, {"a": [[2, 3, 4, 5]]}).tolist() == [0, 200]
    assert truth.mismatch_m(positions, {"a": route}, {"a": [[1, 2, 3, 6]]}).tolist() == [400, 200]


@pytest.mark.parametrize(
    ("interval_s", "most"), [(1, 0.0085), (5, 0.0065), (15, 0.016), (60, 0.055)]
)
def test_routes_through_baltimore_are_found(interval_s, most):
    assert mismatch(truth.baltimore(needs.shared("data"), interval_s)) <= most


@pytest.mark.parametrize(("interval_s", "most"), [(1, 0.017), (15, 0.02), (60, 0.028)])
def test_routes_of_real_tracks_are_found(interval_s, most):
    assert mismatch(truth.kubicka(needs.shared("data"), interval_s)) <= most


@pytest.fixture(scope="module")
def town(tmp_path_factory):
    source = tmp_path_factory.mktemp("town") / "town.osm.pbf"
    write_town(source, seed=3)
    graph, start = map_of(source)[0], datetime(2025, 9, 2, 7, 20, tzinfo=UTC)
    fleet = Fleet(graph, start, vehicles=80, interval_s=15, noise_m=10, seed=3)
    return source, graph, fleet.finish(start + timedelta(hours=1))


def test_routes_of_a_simulated_fleet_are_found(town):
    source, graph, drive = town
    assert mismatch([(source, drive.fixes, truth.true_paths(graph, drive.truth))]) < 0.016


def test_speeds_agree_with_the_simulator_lights_included(town):
    _, graph, drive = town
    speeds = measure_speeds(truth.match_by_window(graph, drive.fixes, minutes=5).pieces)
    errors, length_m, traversals = truth.speed_errors(graph, drive.truth, speeds)
    well_seen = errors[(length_m >= 200) & (traversals >= 5)]
    assert len(well_seen) > 100
    assert np.median(np.abs(well_seen)) < 0.05
    assert np.median(np.abs(errors)) < 0.08


def test_the_length_of_windows_hardly_moves_distance_and_time(town):
    _, graph, drive = town
    short, long = (truth.match_by_window(graph, drive.fixes, minutes).pieces for minutes in (1, 60))
    assert truth.totals(short) == pytest.approx(truth.totals(long), rel=0.005)
