import numpy as np
import pyarrow as pa
import pytest

from roadlake.matching.matcher import match_traces
from roadlake.matching.paths import piece_nodes
from roadlake.roads.speeds import measure_speeds
from roadlake.settings.matching import MatchingSettings
from tests.support.roads import START_S, Roads, drive, street_grid
from tests.support.truth import fixes_table, match_by_window, totals

GRID = street_grid()
GRID_GRAPH = GRID.graph()
EASTWARDS = GRID.path(*((east, 200) for east in range(0, 1201, 200)))


def match(graph, fixes):
    return match_traces(graph, fixes, MatchingSettings())


def paths(graph, fixes):
    return piece_nodes(graph, match(graph, fixes).pieces).to_pylist()


def reasons(matches):
    return [reason for reason in matches.fixes["reason"].to_pylist() if reason]


@pytest.mark.parametrize("every_s", [1, 5, 15])
@pytest.mark.parametrize("seed", range(10))
def test_waiting_at_a_light_gives_one_straight_path(every_s, seed):
    waypoints = (0, 50, 200), (54, 595, 200), (144, 595, 200), (200, 1150, 200)
    fixes = GRID.fixes(drive(*waypoints, every_s=every_s, noise_m=8, seed=seed))
    assert paths(GRID_GRAPH, fixes) == [EASTWARDS]
    assert totals(match(GRID_GRAPH, fixes).pieces) == pytest.approx([1100, 200], abs=35)


def test_shuffled_and_repeated_fixes_give_the_same_tables():
    clean = GRID.fixes(drive((0, 50, 200), (55, 600, 200), (95, 600, 550), noise_m=4))
    rows = np.random.default_rng(1).permutation([*range(5, 20), 7, 8, 19])
    messy = pa.concat_tables([clean.take(rows), clean.slice(0, 5)])
    expected = match(GRID_GRAPH, clean)
    assert (len(expected.fixes), len(expected.pieces)) == (20, 1)
    assert match(GRID_GRAPH, messy) == expected


def tunnel_map(street_above):
    roads = Roads()
    roads.way((-600, 0), (0, 0), highway="primary")
    roads.way((0, 0), (750, -20), (1500, 0), highway="primary", tunnel="yes")
    roads.way((0, 0), (750, 5), (1500, 0), highway=street_above)
    roads.way((1500, 0), (2100, 0), highway="primary")
    return roads


def through_tunnel(roads, gap_s):
    before = drive((0, -500, 0), (24, -20, 0), every_s=1, noise_m=3)
    after = drive((26 + gap_s, 1520, 0), (50 + gap_s, 2000, 0), every_s=1, noise_m=3)
    return roads.fixes(np.vstack([before, after]))


@pytest.mark.parametrize("street_above", ["residential", "primary"])
def test_a_gap_at_a_tunnel_is_one_trip_through_it(street_above):
    roads = tunnel_map(street_above)
    graph, fixes = roads.graph(), through_tunnel(roads, gap_s=75)
    assert paths(graph, fixes) == [roads.path((-600, 0), (0, 0), (750, -20), (1500, 0), (2100, 0))]
    speeds = measure_speeds(match(graph, fixes).pieces).to_pylist()
    [tunnel] = [row for row in speeds if graph.road_tunnel[graph.segment_road[row["segment"]]]]
    assert 3.6 * tunnel["distance_m"] / tunnel["duration_s"] == pytest.approx(72, abs=2)


def test_a_gap_of_hours_gives_two_trips_and_no_speed_between_them():
    roads = tunnel_map("residential")
    graph, fixes = roads.graph(), through_tunnel(roads, gap_s=6 * 3600)
    assert paths(graph, fixes) == [roads.path((-600, 0), (0, 0)), roads.path((1500, 0), (2100, 0))]
    assert len(measure_speeds(match(graph, fixes).pieces)) == 2


@pytest.mark.parametrize("every_s", [1, 5, 15, 60])
@pytest.mark.parametrize("where", [0, 0.5, 1])
def test_jumps_are_rejected_and_change_nothing_else(every_s, where):
    roads = street_grid()
    roads.way((5500, 200), (5700, 200))
    graph = roads.graph()
    rows = drive((0, 50, 200), (420, 1150, 200), every_s=every_s, noise_m=3)
    clean = roads.fixes(rows)
    at_s = where * 480 - 30 + np.array([0.25, 0.5, 0.75])
    jumps = [
        roads.fixes([(seconds, 5600, 200) for seconds in at_s]),
        fixes_table(["van"], [0.0], [0.0], [START_S + 100.5]),
    ]

    matches = match(graph, pa.concat_tables([clean, *jumps]))

    assert sorted(reasons(matches)) == ["jump", "jump", "jump", "no_position"]
    assert matches.pieces == match(graph, clean).pieces


@pytest.mark.parametrize("every_s", [1, 3])
def test_a_reflection_into_a_side_street_is_no_visit_to_it(every_s):
    rows = drive((0, 50, 200), (110, 1150, 200), every_s=every_s, noise_m=3)
    rows[54 // every_s, 1:] = 600, 265
    assert paths(GRID_GRAPH, GRID.fixes(rows)) == [EASTWARDS]
    assert reasons(match(GRID_GRAPH, GRID.fixes(rows))) == ["jump"]


def test_a_fix_thrown_onto_the_next_street_is_an_outlier():
    rows = drive((0, 50, 200), (110, 1150, 200), every_s=12)
    rows[4, 1:] = 500, 400
    fixes = GRID.fixes(rows)
    assert paths(GRID_GRAPH, fixes) == [EASTWARDS]
    assert reasons(match(GRID_GRAPH, fixes)) == ["outlier"]


def test_sparse_fast_fixes_join_up_with_dense_ones():
    roads = street_grid()
    motorway = [(east, 200) for east in range(-11_000, 1, 500)]
    roads.way(*motorway, highway="motorway")
    for place in motorway[1:-1]:
        roads.way(place, (place[0], 400))
    sparse = drive((0, -10_900, 200), (300, -67, 200), every_s=60, noise_m=5)
    dense = drive((310, 50, 200), (420, 1150, 200), every_s=1, noise_m=5)
    fixes = roads.fixes(np.vstack([sparse, dense]))
    assert paths(roads.graph(), fixes) == [roads.path(*motorway) + EASTWARDS[1:]]


def test_a_road_that_the_map_lacks_breaks_the_path_instead_of_adding_a_detour():
    roads = Roads()
    roads.way((0, 0), (500, 0), (500, 1500), (900, 1500), (900, 0), (1400, 0))
    graph, fixes = roads.graph(), roads.fixes(drive((0, 50, 0), (130, 1350, 0)))
    matches = match(graph, fixes)
    assert len(matches.pieces) == 2
    assert totals(matches.pieces)[0] == pytest.approx(900, abs=30)
    assert set(reasons(matches)) == {"off_road"}


def test_hours_in_a_yard_beside_the_road_do_not_blur_the_drive_that_follows():
    parked = drive((0, 100, 240), (7200, 100, 240), noise_m=2)
    driving = drive((7205, 120, 200), (7253, 600, 200), (7273, 600, 400), every_s=1, noise_m=2)
    pieces, places = match(GRID_GRAPH, GRID.fixes(np.vstack([parked, driving])))
    assert max(places["distance_m"].to_pylist()[len(parked) + 3 :]) < 10
    assert pieces["distance_m"].to_pylist() == pytest.approx([700], abs=25)


def test_a_lone_fix_is_isolated():
    matches = match(GRID_GRAPH, GRID.fixes([(0, 100, 200)]))
    assert (len(matches.pieces), reasons(matches)) == (0, ["isolated"])


@pytest.mark.parametrize("every_s", [1, 10])
def test_turning_round_in_mid_street_adds_no_drive_to_the_next_junction(every_s):
    roads = Roads()
    roads.way((0, 0), (300, 0), (3000, 0))
    fixes = roads.fixes(drive((0, 100, 0), (50, 600, 0), (100, 100, 0), every_s=every_s))
    pieces = match(roads.graph(), fixes).pieces
    assert len(pieces) == 1
    assert totals(pieces)[0] == pytest.approx(1000, abs=40)


def test_a_forbidden_turn_is_not_taken():
    roads = Roads()
    arriving, leaving = roads.way((-400, 0), (0, 0)), roads.way((0, 0), (0, 100), (0, 400))
    roads.way((0, 0), (30, 0), (30, 100), (0, 100))
    fixes = roads.fixes([(0, -300, 0), (60, 0, 300)])
    assert paths(roads.graph(), fixes) == [roads.path((-400, 0), (0, 0), (0, 100), (0, 400))]
    roads.restrict(arriving, (0, 0), leaving, "no_left_turn")
    around = roads.path((-400, 0), (0, 0), (30, 0), (30, 100), (0, 100), (0, 400))
    assert paths(roads.graph(), fixes) == [around]


def test_traffic_keeps_to_its_side_of_a_dual_carriageway():
    roads = Roads()
    roads.way((0, 0), (1000, 0), oneway="yes")
    roads.way((1000, 15), (0, 15), oneway="yes")
    fixes = roads.fixes(drive((0, 100, 11), (80, 900, 11)))
    assert paths(roads.graph(), fixes) == [[1, 2]]


@pytest.mark.parametrize(("heading_deg", "via"), [(135, (100, 50)), (45, (100, -50))])
def test_headings_decide_between_roads_that_fit_equally(heading_deg, via):
    roads = Roads()
    for side in (1, -1):
        roads.way((0, 0), (100, 50 * side), (200, -50 * side), (300, 0))
    roads.way((-200, 0), (0, 0))
    roads.way((300, 0), (500, 0))
    rows = [(0, -100, 0), (30, 150, 0), (60, 400, 0)]
    [path] = paths(roads.graph(), roads.fixes(rows, heading_deg=[90, heading_deg, 90]))
    assert roads.nodes[via] in path


def test_a_heading_that_never_changes_is_ignored():
    rows = drive((0, 1150, 200), (110, 50, 200), every_s=15, noise_m=5)
    stuck = GRID.fixes(rows, heading_deg=[0] * len(rows))
    assert match(GRID_GRAPH, stuck) == match(GRID_GRAPH, GRID.fixes(rows))


def test_a_fix_that_admits_poor_accuracy_is_searched_further_from_the_road():
    rows = drive((0, 50, 200), (110, 1150, 200), every_s=15)
    rows[3, 2] += 80
    accuracy_m = np.where(np.arange(len(rows)) == 3, 90, 5)
    assert reasons(match(GRID_GRAPH, GRID.fixes(rows))) == ["off_road"]
    assert reasons(match(GRID_GRAPH, GRID.fixes(rows, accuracy_m=accuracy_m))) == []


def test_confidence_falls_when_two_roads_fit_or_none_fits_well():
    def confidence(north_m, rival):
        roads = Roads()
        roads.way((0, 0), (2000, 0))
        roads.way((0, rival), (2000, rival))
        fixes = roads.fixes(drive((0, 100, north_m), (180, 1900, north_m)))
        return match(roads.graph(), fixes).pieces["confidence"][0].as_py()

    assert confidence(0, rival=500) > 0.95
    assert confidence(5, rival=10) < 0.7
    assert confidence(22, rival=500) < 0.7


@pytest.mark.parametrize(
    "origin", [(179.995, -16.8), (-0.004, 51.5), (15.6, 78.2), (0, -89.997), (-78.5, -0.002)]
)
def test_the_same_drive_matches_the_same_anywhere_on_earth(origin):
    roads = street_grid(origin=origin)
    graph, fixes = roads.graph(), roads.fixes(drive((0, 50, 200), (110, 1150, 200)))
    matches = match_by_window(graph, fixes, minutes=5)
    assert piece_nodes(graph, matches.pieces).to_pylist() == [EASTWARDS]
    assert totals(matches.pieces) == pytest.approx([1100, 110], abs=0.2)
    assert max(matches.fixes["distance_m"].to_pylist()) < 0.2


def test_a_route_of_very_many_segments_between_two_fixes_is_found():
    roads = Roads()
    for east in range(0, 2000, 2):
        roads.way((east, 0), (east + 2, 0), highway="primary")
    [path] = paths(roads.graph(), roads.fixes([(0, 1, 0), (120, 1999, 0)]))
    assert path == list(range(path[0], path[-1] + 1))
    assert len(path) > 970
