"""The OSRM engine against a real `osrm-routed`."""

import json
import logging
from itertools import pairwise

import numpy as np
import pyarrow.compute as pc
import pytest
from hypothesis import given
from hypothesis import strategies as st

from roadlake.maps.area import parse_bbox
from roadlake.maps.osm import read_osm
from roadlake.matching.engine import EngineError
from roadlake.matching.matcher import match_traces
from roadlake.matching.osrm.engine import check_server, osrm_engine
from roadlake.matching.osrm.steps import OsrmStep, append_steps, chunks_of
from roadlake.matching.paths import piece_nodes
from roadlake.settings.matching import MatchingSettings
from tests.support import roads, truth
from tests.support.map_edits import copy_of, shifting
from tests.support.osrm import running_osrm
from tests.support.osrm_faults import gateway
from tests.support.processes import free_port
from tests.support.projects import drive, roadlake, write_csv


@pytest.fixture(scope="module")
def url(town):
    with running_osrm(town) as url:
        yield url


def by_osrm(url, graph, fixes):
    settings = MatchingSettings(engine="osrm", url=url)
    with osrm_engine(settings, graph) as engine:
        return match_traces(graph, fixes, settings, engine=engine)


def mismatch(graph, trip, matches):
    routes, paths = truth.true_paths(graph, trip.truth), truth.matched_paths(graph, matches.pieces)
    wrong_m, true_m = truth.mismatch_m(truth.node_positions(graph), routes, paths)
    return wrong_m / true_m


@pytest.mark.parametrize("interval_s", [1, 15])
def test_both_engines_give_the_same_tables_and_nearly_the_same_routes(url, town_graph, interval_s):
    trip = drive(town_graph, interval_s=interval_s)
    theirs = by_osrm(url, town_graph, trip.fixes)
    ours = match_traces(town_graph, trip.fixes, MatchingSettings())

    assert [table.schema for table in theirs] == [table.schema for table in ours]
    keys = ["vehicle_id", "timestamp"]
    assert theirs.fixes.select(keys) == ours.fixes.select(keys)
    assert theirs.fixes["reason"].null_count > 0.98 * len(theirs.fixes)
    assert truth.totals(theirs.pieces) == pytest.approx(truth.totals(ours.pieces), rel=0.02)
    assert mismatch(town_graph, trip, theirs) < 0.03


@pytest.mark.parametrize("limit", [100, 13])
def test_a_long_trace_is_one_piece_whatever_the_servers_limit(tmp_path, limit):
    streets = roads.street_grid(blocks=8)
    corners = [(x, y) for y in range(0, 1601, 200) for x in (0, 1600)[:: -1 if y % 400 else 1]]
    seconds = np.cumsum([0, *(np.abs(np.diff(corners, axis=0)).sum(axis=1) / 10)])
    fixes = streets.fixes(roads.drive(*np.column_stack([seconds, corners]), noise_m=3))
    graph, options = streets.graph(), ["--max-matching-size", limit]
    with running_osrm(streets.write(tmp_path / "map.osm"), options=options) as url:
        assert f"takes {limit} fixes" in check_server(MatchingSettings(url=url), graph)
        theirs = by_osrm(url, graph, fixes).pieces

    assert len(fixes) > 300
    assert theirs["distance_m"].to_pylist() == [pytest.approx(16_000, abs=30)]
    assert theirs["segments"] == match_traces(graph, fixes, MatchingSettings()).pieces["segments"]


@given(st.integers(2, 300), st.integers(2, 100), st.booleans())
def test_chunks_are_joined_with_no_step_twice(size, limit, agree):
    def answer(chunk):
        def place(anchor):
            return [anchor, 0 if agree else chunk[0]]

        return [OsrmStep(a, b, place(a), place(b), [], [], 1) for a, b in pairwise(chunk.tolist())]

    chunks = chunks_of(0, size, limit)
    steps = answer(chunks[0])
    for before, chunk in pairwise(chunks):
        append_steps(steps, answer(chunk), range(chunk[0], before[-1] + 1))

    assert all(2 <= len(chunk) <= limit for chunk in chunks)
    assert all(a.end < b.start or a.end_at == b.start_at for a, b in pairwise(steps))
    if agree:
        assert [step.start for step in steps] == list(range(size - 1))


def test_node_ids_over_ten_billion_stay_exact(town, tmp_path):
    source = copy_of(town, tmp_path / "big.osm.pbf", renumber=True)
    graph = read_osm(source)
    trip = drive(graph, vehicles=3)
    with running_osrm(source) as url:
        matches = by_osrm(url, graph, trip.fixes)
    assert pc.min(piece_nodes(graph, matches.pieces).flatten()).as_py() > 10**10
    assert mismatch(graph, trip, matches) < 0.03


def test_turning_round_parking_and_roads_that_one_profile_lacks(tmp_path):
    streets = roads.street_grid(blocks=3, block_m=400)
    streets.way((1200, 0), (1600, 0), maxheight="1.5")  # ours only
    streets.way((0, 0), (0, -400), highway="footway", motorcar="yes")  # OSRM's only
    streets.way((0, -400), (400, -400))
    graph = streets.graph()
    trips = {
        "turns": roads.drive((0, 50, 400), (25, 300, 400), (35, 300, 400), (60, 50, 400)),
        "parks": roads.drive((0, 200, 800), (60, 200, 800)),
        "leaves": roads.drive((0, 0, 300), (70, 0, -400), (100, 300, -400)),
        "flies": roads.drive((0, 5000, 5000), (20, 5200, 5000)),
    }
    with running_osrm(streets.write(tmp_path / "map.osm")) as url:
        found = {name: by_osrm(url, graph, streets.fixes(rows)) for name, rows in trips.items()}

    assert found["turns"].pieces["distance_m"].to_pylist() == [pytest.approx(500, abs=5)]
    assert found["parks"].pieces["distance_m"].to_pylist() == [0]
    assert found["leaves"].pieces["distance_m"].to_pylist() == [pytest.approx(300, abs=55)] * 2
    assert set(found["leaves"].fixes["reason"].to_pylist()) == {None, "off_road"}
    assert set(found["flies"].fixes["reason"].to_pylist()) == {"outside_map"}


@pytest.mark.parametrize("edit", [{"renumber": True}, {"move": shifting(-180, -90, 180, 90)}])
def test_a_server_on_another_map_is_refused(url, town, tmp_path, edit):
    graph = read_osm(copy_of(town, tmp_path / "other.osm.pbf", **edit))
    with pytest.raises(EngineError, match="serves a different map"):
        check_server(MatchingSettings(url=url), graph)


def test_a_change_of_the_servers_map_in_mid_run_is_noticed(url, town_graph, tmp_path):
    with (
        running_osrm(roads.street_grid().write(tmp_path / "map.osm")) as other,
        gateway(url) as front,
    ):
        engine = osrm_engine(MatchingSettings(url=front.url), town_graph)
        with pytest.raises(EngineError, match="serves a different map"), engine:
            front.target = other


def test_one_moved_road_is_noticed_when_it_is_driven(tmp_path):
    streets = roads.street_grid()
    streets.way((0, 0), (-300, 0), highway="service")
    with running_osrm(streets.write(tmp_path / "map.osm")) as url:
        streets.nodes[-300, 12] = streets.nodes.pop((-300, 0))
        check_server(MatchingSettings(url=url), streets.graph())
        with pytest.raises(EngineError, match="a road lies elsewhere"):
            by_osrm(url, streets.graph(), streets.fixes(roads.drive((0, 0, 0), (25, -250, 0))))


def test_the_server_may_have_more_than_the_area_that_we_keep(url, town, town_graph):
    graph = read_osm(town, parse_bbox("2.195,54.797,2.205,54.803"))
    matches = by_osrm(url, graph, drive(town_graph).fixes)
    assert 0 < matches.fixes["reason"].null_count < len(matches.fixes)
    assert pc.quantile(matches.fixes["distance_m"], 0.95)[0].as_py() < 20


def test_a_busy_server_is_asked_again_and_nothing_private_is_logged(url, town_graph, caplog):
    caplog.set_level(logging.DEBUG)
    fixes = drive(town_graph, vehicles=3).fixes
    with gateway(url, login="fleet:s3cr/t") as front:
        front.refuses = lambda path: "timestamps" in path and front.matches.count(path) == 1
        matches = by_osrm(front.url.replace("//", "//fleet:s3cr%2Ft@"), town_graph, fixes)
        with pytest.raises(EngineError, match="HTTP 401") as refusal:
            by_osrm(front.url.replace("//", "//fleet:s3cond@"), town_graph, fixes)

    assert len(front.matches) == 2 * len(set(front.matches)) > 0
    assert matches == by_osrm(url, town_graph, fixes)
    for private in ("s3c", ",54.", fixes["vehicle_id"][0].as_py()):
        assert private not in caplog.text + str(refusal.value)


def test_the_match_command_takes_an_engine(url, town, town_graph, tmp_path):
    fixes = drive(town_graph, vehicles=2).fixes
    command = "match", "--map", town, write_csv(tmp_path / "fixes.csv", fixes), "--engine", "osrm"
    with gateway(url) as front:
        lines = roadlake(tmp_path, *command, "--url", front.url).stdout.splitlines()
    nodes = piece_nodes(town_graph, by_osrm(url, town_graph, fixes).pieces).to_pylist()
    assert front.matches
    assert [json.loads(line)["nodes"] for line in lines] == nodes

    assert "--url" in roadlake(tmp_path, *command, succeeds=False).stderr
    nobody = f"http://me:s3cret@127.0.0.1:{free_port()}"
    refused = roadlake(tmp_path, *command, "--url", nobody, succeeds=False)
    assert "cannot be reached" in refused.stderr
    assert "s3cret" not in refused.stderr
