from datetime import UTC, datetime, timedelta, timezone
from itertools import compress

import numpy as np
import osmium
import pyarrow as pa
import pyproj
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from osmium.osm import mutable

from roadlake.base.fixes import FIXES
from roadlake.errors import InputError
from roadlake.maps.osm import read_osm
from roadlake.maps.segments import describe_segments
from roadlake.simulation import rough_roads
from roadlake.simulation.components import strong_components
from roadlake.simulation.fleet import TRUTH, Fleet
from roadlake.simulation.journeys import ends_at_light
from roadlake.simulation.town import write_town
from tests.support import needs

NOON = datetime(2025, 6, 3, 12, tzinfo=UTC)  # a Tuesday
HOUR = timedelta(hours=1)
EARTH = pyproj.Geod(ellps="WGS84")


@pytest.fixture(scope="module")
def town(tmp_path_factory):
    path = tmp_path_factory.mktemp("town") / "town.osm.pbf"
    write_town(path)
    return read_osm(path)


@pytest.fixture(scope="module")
def grid_map(tmp_path_factory):
    """Node 12 is at column 1, row 2 of a grid. A way is (from, to, one-way), numbered from 1."""
    path = tmp_path_factory.mktemp("grid") / "grid.osm"

    def build(ways, no_turns=(), west=0.0, highway="residential"):
        with osmium.SimpleWriter(path, overwrite=True) as writer:
            for node in sorted({node for way in ways for node in way[:2]}):
                lon = (west + node // 10 * 0.002 + 180) % 360 - 180
                writer.add_node(mutable.Node(id=node, location=(lon, node % 10 * 0.002)))
            for number, (*nodes, one_way) in enumerate(ways, start=1):
                tags = {"highway": highway, "oneway": "yes" if one_way else "no"}
                writer.add_way(mutable.Way(id=number, nodes=nodes, tags=tags))
            for number, (way, node, onto) in enumerate(no_turns, start=1):
                members = [("w", way, "from"), ("n", node, "via"), ("w", onto, "to")]
                tags = {"type": "restriction", "restriction": "no_left_turn"}
                writer.add_relation(mutable.Relation(id=number, members=members, tags=tags))
        return read_osm(path)

    return build


def drive(graph, start=NOON, duration=HOUR, **options):
    return Fleet(graph, start, **{"vehicles": 30} | options).finish(start + duration)


def by_vehicle(truth):
    frame = truth.to_pandas().sort_values(["vehicle_id", "entered"], ignore_index=True)
    frame["seconds"] = (frame["left"] - frame["entered"]).dt.total_seconds() - frame["parked_s"]
    return frame


def steps(truth):
    """Each traversal beside the same vehicle's next one."""
    frame = by_vehicle(truth)
    pairs = frame.join(frame.shift(-1).add_suffix("_next"))
    return pairs[pairs["vehicle_id"] == pairs["vehicle_id_next"]]


def assert_legal_and_unbroken(graph, truth, duration=HOUR):
    sources = np.repeat(np.arange(graph.segment_count), np.diff(graph.segment_first_turn))
    pairs = steps(truth)
    taken = set(zip(pairs["segment"], pairs["segment_next"], strict=True))
    assert taken and taken <= set(
        compress(zip(sources, graph.turn_segment, strict=True), graph.turn_is_legal)
    )
    assert (pairs["left"] == pairs["entered_next"]).all()
    vehicles = by_vehicle(truth).groupby("vehicle_id")
    assert (vehicles["left"].max() - vehicles["entered"].min() == duration).all()


def mean_speed(truth):
    frame = by_vehicle(truth)
    return frame["distance_m"].sum() / frame["seconds"].sum()


@settings(max_examples=15)
@given(
    st.lists(st.integers(0, 900_000) | st.sampled_from([120_000, 240_000]), max_size=12),
    st.sampled_from([0.5, 5, 7, 200]),
)
def test_the_outcome_does_not_depend_on_how_time_is_sliced(town, cuts_ms, interval_s):
    start, duration = NOON + timedelta(milliseconds=250), timedelta(minutes=15)
    fleet = Fleet(town, start, 30, interval_s)

    parts = [fleet.advance(start + timedelta(milliseconds=cut)) for cut in sorted(cuts_ms)]
    parts.append(fleet.finish(start + duration))

    whole = drive(town, start, duration, interval_s=interval_s)
    assert (whole.fixes.schema, whole.truth.schema) == (FIXES, TRUTH)
    assert pa.concat_tables(part.fixes for part in parts) == whole.fixes
    assert pa.concat_tables(part.truth for part in parts) == whole.truth


def test_the_seed_decides_the_driving_and_the_trackers_and_time_zone_do_not(town):
    truth = drive(town).truth
    elsewhere = NOON.astimezone(timezone(9 * HOUR))
    assert drive(town, elsewhere, interval_s=47, noise_m=30).truth == truth
    assert drive(town, seed=1).truth != truth


def test_every_fix_is_sent_once_and_a_few_come_late(town):
    fleet = Fleet(town, NOON, vehicles=200, interval_s=5)
    on_the_way, flushed = fleet.advance(NOON + HOUR).fixes, fleet.finish(NOON + HOUR).fixes

    fixes = pa.concat_tables([on_the_way, flushed]).to_pandas()
    assert len(fixes.drop_duplicates(["vehicle_id", "timestamp"])) == len(fixes) == 200 * 720
    assert fixes["timestamp"].between(NOON, NOON + HOUR, inclusive="left").all()
    assert 0.005 < (fixes["timestamp"] < fixes["timestamp"].cummax()).mean() < 0.015
    assert len(flushed) > 0
    with pytest.raises(ValueError, match="finished"):
        fleet.advance(NOON + 2 * HOUR)


def test_clean_fixes_trace_the_true_route_at_the_true_times(town):
    result = drive(town, vehicles=5, interval_s=0.2, noise_m=0)

    fixes = result.fixes.to_pandas().sort_values("timestamp")
    for vehicle, truth in by_vehicle(result.truth).groupby("vehicle_id"):
        own = fixes[fixes["vehicle_id"] == vehicle]
        roads = shapely.from_wkb(describe_segments(town, truth["segment"])["geometry"])
        current = truth["left"].searchsorted(own["timestamp"], "right")
        assert shapely.distance(roads[current], shapely.points(own[["lon", "lat"]])).max() < 2e-6
        steps_m = np.array(EARTH.line_lengths(own["lon"], own["lat"]))
        assert steps_m.sum() == pytest.approx(truth["distance_m"].sum(), rel=0.01)
        assert steps_m.max() / 0.2 * 3.6 < 110
        standing = np.diff(np.flatnonzero(np.r_[1, steps_m, 1])) * 0.2
        assert standing[standing > 120].sum() == pytest.approx(truth["parked_s"].sum(), abs=120)


def test_noise_has_the_stated_size_along_each_axis(town):
    clean, noisy = (drive(town, noise_m=noise_m).fixes for noise_m in (0, 10))

    azimuth, _, off_m = EARTH.inv(
        *(fixes[axis].to_numpy() for fixes in (clean, noisy) for axis in ("lon", "lat"))
    )

    for component in (np.sin, np.cos):
        assert np.std(off_m * component(np.radians(azimuth))) == pytest.approx(10, rel=0.05)


def test_trips_lead_somewhere_and_end_in_parking(town):
    truth = by_vehicle(drive(town).truth)
    truth["trip"] = (truth["parked_s"] > 0).groupby(truth["vehicle_id"]).cumsum()

    trips = truth.groupby(["vehicle_id", "trip"])
    assert 2000 < trips["distance_m"].sum().median() < 6000
    assert truth.duplicated(["vehicle_id", "trip", "segment"]).mean() < 0.001
    parked_s = steps(drive(town).truth)["parked_s"]
    assert parked_s[parked_s > 0].min() >= 180


def test_vehicles_wait_at_lights_and_nowhere_else(town):
    truth = steps(drive(town).truth)

    lost_s = truth["seconds"] - truth["distance_m"] / town.segment_speed_mps[truth["segment"]] * 1.5

    at_light = ends_at_light(town)[truth["segment"]]
    assert (lost_s[at_light] > 10).mean() > 0.2
    assert (lost_s[~at_light] > 10).mean() < 0.001


@pytest.mark.parametrize("west", [0, -120])
def test_rush_hour_follows_the_sun_and_spares_weekends(grid_map, west):
    graph = grid_map([(n, n + 10, False) for n in range(11, 91, 10)], west=west, highway="primary")
    local_noon = NOON - west / 15 * HOUR

    noon, morning, sunday = (
        mean_speed(drive(graph, local_noon + hours * HOUR).truth) for hours in (0, -4.5, 115.5)
    )

    assert morning < 0.75 * noon
    assert morning * 1.15 < sunday < noon


NODES = st.sampled_from([11, 12, 13, 21, 22, 23, 31, 32])
WAYS = st.lists(st.tuples(NODES, NODES, st.booleans()).filter(lambda w: w[0] != w[1]), min_size=1)


@given(WAYS)
def test_on_any_map_vehicles_keep_driving_legally_or_there_is_no_circuit(grid_map, ways):
    graph = grid_map(ways)
    reach = np.zeros((graph.segment_count,) * 2, bool)
    sources = np.repeat(np.arange(graph.segment_count), np.diff(graph.segment_first_turn))
    reach[sources, graph.turn_segment] = graph.turn_is_legal
    for via in range(graph.segment_count):
        reach |= reach[:, [via]] & reach[via]

    parts = strong_components(graph)
    assert ((parts[:, None] == parts) == (reach & reach.T) | np.eye(len(parts), dtype=bool)).all()
    if reach.diagonal().any():
        assert_legal_and_unbroken(graph, drive(graph, vehicles=5, interval_s=60).truth)
    else:
        with pytest.raises(InputError, match="two-way road or a circuit"):
            drive(graph)


def test_vehicles_obey_signs_use_both_islands_and_avoid_traps(grid_map):
    square = [(11, 21, False), (21, 22, False), (12, 22, True), (12, 11, False)]
    trap, island = (22, 33, True), (71, 72, False)
    graph = grid_map([*square, trap, island], no_turns=[(1, 21, 2)])

    pairs = steps(drive(graph).truth)

    assert set(pairs["way_id"]) == {1, 2, 3, 4, 6}
    assert set(pairs[pairs["way_id"] == 3]["from_node"]) == {12}
    assert 2 not in set(pairs[pairs["way_id"] == 1]["way_id_next"])


def test_a_motorway_across_the_antimeridian_works(grid_map):
    graph = grid_map([(11, 21, False)], west=179.997, highway="motorway")

    lon = drive(graph).fixes["lon"].to_numpy()

    assert lon.min() < 0 < lon.max()
    assert 179.998 < np.abs(lon).min() <= np.abs(lon).max() <= 180


@pytest.mark.parametrize("name", ["monaco-2021", "porto-2022"])
def test_routes_on_real_maps_are_legal(name):
    graph = read_osm(needs.shared(f"data/osm/{name}.osm.pbf"))
    assert_legal_and_unbroken(graph, drive(graph).truth)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"vehicles": 0}, "number of vehicles"),
        ({"interval_s": 0}, "interval"),
        ({"vehicles": 100_000, "interval_s": 0.1}, "divided by"),
        ({"noise_m": float("nan")}, "noise"),
        ({"seed": -1}, "seed"),
        ({"start": NOON.replace(tzinfo=None)}, "time zone"),
    ],
)
def test_unusable_arguments_are_named(town, options, cause):
    with pytest.raises(InputError, match=cause):
        drive(town, **options)


def test_a_rough_fleet_breaks_rules_queues_leaves_the_roads_and_lies(town, monkeypatch):
    monkeypatch.setattr(rough_roads, "_SHARE_OF_WAYS_MISTAGGED", 0.5)  # The town has few one-ways.
    graph, start = town, datetime(2025, 6, 3, 10, tzinfo=UTC)
    whole = Fleet(graph, start, 150, seed=4, rough=True).finish(start + HOUR)
    in_parts = Fleet(graph, start, 150, seed=4, rough=True)
    parts = [in_parts.advance(start + timedelta(seconds=777)), in_parts.finish(start + HOUR)]
    assert pa.concat_tables([part.fixes for part in parts]) == whole.fixes

    truth, fixes = whole.truth.to_pandas(), whole.fixes.to_pandas()
    waits_s = (truth["resumed"] - truth["stopped"]).dt.total_seconds() - truth["parked_s"]
    assert not graph.segment_is_open[truth["segment"]].all()
    assert waits_s.max() > 120
    assert 140 < fixes["vehicle_id"].nunique() < 150
    assert fixes.duplicated(["vehicle_id", "lon", "lat"]).sum() > 100
    assert fixes.duplicated(["vehicle_id", "timestamp"]).sum() > 100
    roads = shapely.from_wkb(describe_segments(graph, graph.road_first_segment[:-1])["geometry"])
    near = shapely.STRtree(roads).query(shapely.points(fixes["lon"], fixes["lat"]), "dwithin", 3e-4)
    assert 0.9 < len(set(near[0])) / len(fixes) < 0.995
