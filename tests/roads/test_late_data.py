"""Late data and erasure cost what their vehicles do, and give what a fresh project would."""

import threading
from collections import Counter
from datetime import timedelta
from itertools import count
from unittest.mock import patch

import numpy as np
import psycopg
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from roadlake.archive.compaction import sort_into_cells
from roadlake.archive.expiry import expire
from roadlake.archive.landing import land
from roadlake.base.clock import Period, to_ms
from roadlake.base.shards import shards_of
from roadlake.codecs.gps_messages import to_messages
from roadlake.herd.base_map import register_map
from roadlake.herd.days import DayRegistrar, days_to_register
from roadlake.herd.versions import parents_of
from roadlake.operations.erasure import clear, erase, survey
from roadlake.operations.status import status
from roadlake.operations.upkeep import compact_files, expire_matches
from roadlake.roads.due import Due
from roadlake.roads.matches import Matcher, stored_matches
from roadlake.roads.results import Results
from roadlake.roads.schema import window_changes
from tests.support.archive import before_writes, live_paths
from tests.support.projects import LAST_WEEK, drive, import_fixes, refresh

VIEWS = {
    "road_speeds": "window_start, way_id, from_node, to_node, speed_kmh, traversals, vehicles",
    "latest_speeds": "window_start, way_id, from_node, to_node, speed_kmh, traversals, vehicles",
    "matched_traces": "window_start, vehicle_id, piece, fixes, distance_m, geom::text",
}


@pytest.fixture(scope="module")
def fixes(town_graph):
    return drive(town_graph, minutes=20, vehicles=12).fixes


@pytest.fixture(scope="module")
def vans(fixes):
    return sorted(pc.unique(fixes["vehicle_id"]).to_pylist())


@pytest.fixture
def filled(new_project, town):
    def make(fixes, **settings):
        project = new_project(**settings)
        project.maps.add(town)
        import_fixes(project, fixes)
        refresh(project)
        return project

    return make


@pytest.fixture
def matched(monkeypatch):
    """How many fixes of each vehicle the matcher has placed."""
    counts, match_fixes = Counter(), Matcher.match_fixes

    def counting(*arguments):
        counts.update((matches := match_fixes(*arguments)).fixes["vehicle_id"].to_pylist())
        return matches

    monkeypatch.setattr(Matcher, "match_fixes", counting)
    return counts


def of(fixes, *vehicles):
    return fixes.filter(pc.field("vehicle_id").isin(vehicles))


def without(fixes, *vehicles):
    return fixes.filter(~pc.field("vehicle_id").isin(vehicles))


def results_of(project):
    """The tables, exactly, and the sums that the catalog keeps of them."""
    active = project.result_sets.active()
    totals = Results(project.lake, active).totals_by_window()
    placed = stored_matches(project.lake, active, list(totals)).fixes
    return (
        project.speeds.read().to_arrow(),
        project.matches.read().to_arrow(),
        placed.sort_by([("vehicle_id", "ascending"), ("timestamp", "ascending")]),
        {(s, name): round(n, 3) for s, sums in totals.items() for name, n in sums.items()},
    )


def views_of(project, columns=VIEWS):
    with psycopg.connect(project.settings.postgis.get_secret_value()) as connection:
        return {
            view: sorted(connection.execute(f"SELECT {names} FROM roadlake.{view}"))
            for view, names in columns.items()
        }


def test_a_late_vehicle_is_matched_alone_and_leaves_the_others_rows_in_postgis(
    filled, fixes, vans, matched, postgres_server, each_catalog
):
    fresh = filled(fixes, postgis=postgres_server.new_database(postgis=True))
    url = postgres_server.new_database(postgis=True)
    project = filled(without(fixes, vans[3]), postgis=url, **each_catalog)
    ids = dict.fromkeys(["road_speeds", "matched_traces"], "id")
    before = views_of(project, ids)
    matched.clear()

    import_fixes(project, of(fixes, vans[3]))
    refresh(project)

    assert matched == {vans[3]: len(of(fixes, vans[3]))}
    assert results_of(project) == results_of(fresh)
    assert views_of(project) == views_of(fresh)
    after = views_of(project, ids)
    assert set(before["matched_traces"]) < set(after["matched_traces"])
    kept = set(before["road_speeds"]) & set(after["road_speeds"])
    assert 0.8 * len(before["road_speeds"]) < len(kept) < len(before["road_speeds"])
    assert project.lake.catalog.rows(window_changes.select()) == []


@pytest.mark.parametrize("minutes", [None, (7, 12)])
def test_an_erasure_matches_nobody_else(filled, fixes, vans, matched, postgres_server, minutes):
    period = Period(*(to_ms(LAST_WEEK + timedelta(minutes=m)) for m in minutes or ()))
    times = fixes["timestamp"].cast(pa.int64()).to_numpy()
    is_gone = (times >= period.start) & (times < period.end) & (fixes[0].to_numpy() == vans[3])
    fresh = filled(fixes.filter(~is_gone), postgis=postgres_server.new_database(postgis=True))
    project = filled(fixes, postgis=postgres_server.new_database(postgis=True))
    matched.clear()

    assert erase(project, vans[3], period)["outcome"] == "erased"

    assert set(matched) == ({vans[3]} if minutes else set())
    assert results_of(project) == results_of(fresh)
    assert views_of(project) == views_of(fresh)


def test_the_path_across_a_short_erased_period_outlives_later_searches(filled, fixes, vans, clock):
    period = Period(*(to_ms(LAST_WEEK + timedelta(minutes=m)) for m in (7, 8)))
    times = fixes["timestamp"].cast(pa.int64()).to_numpy()
    is_gone = (times >= period.start) & (times < period.end) & (fixes[0].to_numpy() == vans[3])
    fresh, project = (
        filled(without(fixes.filter(~is_gone), vans[5])),
        filled(without(fixes, vans[4])),
    )
    erase(project, vans[3], period)

    clear(project)
    import_fixes(project, of(fixes, vans[4]))  # Its window is due while upkeep looks again.
    compact_files(project)
    clear(project)
    clock.skip(days=2)
    clear(project)
    erase(project, vans[5], Period())

    assert results_of(project) == results_of(fresh)


def test_a_receipt_counts_no_piece_that_late_data_had_replaced(filled, fixes, vans):
    project = filled(pa.concat_tables([without(fixes, vans[3]), of(fixes, vans[3])[::2]]))
    import_fixes(project, of(fixes, vans[3])[1::2])
    refresh(project)
    pieces = len(of(project.matches.read().to_arrow(), vans[3]))

    assert survey(project, vans[3], Period()).found["pieces"] == pieces
    assert erase(project, vans[3], Period())["removed"]["pieces"] == pieces
    for path in project.folder.glob("lake/results/*/*/*/*.parquet"):
        assert vans[3] not in str(pq.read_table(path).to_pydict().get("vehicle_id"))


def test_an_erasure_beside_late_data_that_waits_matches_only_those_two(
    filled, fixes, vans, matched
):
    fresh, project = filled(without(fixes, vans[3])), filled(without(fixes, vans[4]))
    import_fixes(project, of(fixes, vans[4]))
    matched.clear()

    erase(project, vans[3], Period())

    assert set(matched) == {vans[4]}
    assert results_of(project) == results_of(fresh)


def test_the_catalog_forgets_an_erased_vehicle_whose_load_has_to_wait(
    filled, new_project, fixes, vans
):
    project = filled(without(fixes, vans[3]))
    import_fixes(project, of(fixes, vans[3]))
    project.pipeline.run("matched")
    assert vans[3] in str(project.lake.catalog.rows(window_changes.select()))

    project.geopackage.unlink()
    project.geopackage.mkdir()
    assert erase(project, vans[3], Period())["outcome"] == "unfinished"

    assert vans[3] not in str(project.lake.catalog.rows(window_changes.select()))


STEPS = ["deliver", "deliver", "match", "measure", "load", "compact", "erase", "redo"]


@settings(max_examples=6, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.integers(0, 1000), st.lists(st.sampled_from(STEPS), min_size=8, max_size=14))
def test_any_order_of_deliveries_and_stages_gives_a_fresh_projects_results(
    filled, fixes, vans, postgres_server, seed, steps
):
    rng = np.random.default_rng(seed)
    turn = np.where(rng.random(len(fixes)) < 0.99, 0, rng.integers(1, 6, len(fixes)))
    turn[fixes[0].to_numpy() == vans[0]] = 2
    project = filled(fixes.filter(turn == 0), postgis=postgres_server.new_database(postgis=True))
    turns, erased = count(1), []
    stages = {"match": "matched", "measure": "measured", "load": "loaded"}
    for step in steps:
        if step == "deliver":
            import_fixes(project, fixes.filter(turn == next(turns)))
        elif step == "compact":
            compact_files(project)
        elif step == "erase":
            erased.append(vans[rng.integers(4)])
            erase(project, erased[-1], Period())
        else:
            project.pipeline.run(stages.get(step, "measured"), redo=step == "redo")
    import_fixes(project, fixes.filter(turn >= next(turns)))
    refresh(project)

    fresh = filled(without(fixes, "", *erased), postgis=postgres_server.new_database(postgis=True))
    assert results_of(project) == results_of(fresh)
    assert views_of(project) == views_of(fresh)


@pytest.mark.parametrize("meanwhile", ["compaction", "the same run", "more late data"])
def test_what_happens_while_late_data_is_stored_changes_no_result(
    filled, new_project, fixes, vans, meanwhile
):
    project = filled(without(fixes, *vans[:3]))
    import_fixes(project, of(fixes, vans[0]))
    refresh(project)
    import_fixes(project, of(fixes, vans[1])[::2])
    other, once = new_project(project.folder), threading.Semaphore()

    def interfere(_):
        if once.acquire(blocking=False):
            if meanwhile == "more late data":
                import_fixes(other, of(fixes, vans[1], vans[2]))
            (compact_files if meanwhile == "compaction" else refresh)(other)

    with before_writes(project, interfere):
        refresh(project)
    import_fixes(project, of(fixes, vans[2], vans[1]).sort_by("lon"))
    refresh(project)

    assert not once.acquire(blocking=False)
    assert results_of(project) == results_of(filled(fixes))


def test_late_data_during_compaction_is_neither_lost_nor_doubled(filled, new_project, fixes, vans):
    project = filled(pa.concat_tables([without(fixes, *vans[:2]), of(fixes, vans[1])[::2]]))
    import_fixes(project, of(fixes, vans[0]))
    refresh(project)
    other, once = new_project(project.folder), threading.Semaphore()

    def interfere(path):
        if "/pieces/" in path and once.acquire(blocking=False):
            import_fixes(other, of(fixes, vans[1]))
            refresh(other)

    with before_writes(project, interfere):
        compact_files(project)

    assert not once.acquire(blocking=False)
    assert results_of(project) == results_of(filled(fixes))


@pytest.mark.parametrize(
    ("minutes_old", "late_fixes", "waits"),
    [(30, 1, []), (120, 1, [15]), (10_000, 1, [15, 50]), (10_000, 400, [])],
)
def test_older_windows_wait_longer_for_more_late_data_unless_much_has_come(
    filled, fixes, broker, clock, minutes_old, late_fixes, waits
):
    clock.set(LAST_WEEK + timedelta(minutes=minutes_old))
    last = fixes.sort_by([("timestamp", "descending")])
    layers = {"gps": {"topic": (topic := broker.new_topic())}}
    project = filled(last[late_fixes:], kafka=broker.settings, layers=layers)
    broker.produce(topic, to_messages(last[:late_fixes]).to_pylist())
    land(project.layer("gps"), project.kafka)

    passed = 0
    assert Due(project.result_sets).days_to_match()
    for minutes in waits:
        clock.skip(minutes=minutes - passed)
        assert project.pipeline.run("matched", paced=True) == 0
        assert "wait for more late data" in status(project)["notices"][0]
        passed = minutes
    clock.skip(minutes=11 * bool(waits))
    assert project.pipeline.run("matched", paced=True) > 0


@pytest.mark.parametrize("held_before", [False, True])
@pytest.mark.parametrize(("pause_minutes", "waits"), [(1, False), (10, True)])
def test_the_last_fixes_of_a_backlog_do_not_wait(
    new_project, town, fixes, broker, clock, held_before, pause_minutes, waits
):
    project = new_project(kafka=broker.settings, layers={"gps": {"topic": broker.new_topic("gps")}})
    project.maps.add(town)
    fixes = fixes.take(np.random.default_rng(0).permutation(len(fixes)))

    def arrive(some):
        broker.produce("gps", to_messages(some).to_pylist())
        land(project.layer("gps"), project.kafka)
        return project.pipeline.run("matched", paced=True)

    if held_before:
        arrive(fixes[10:][::2])
        clock.skip(minutes=60)
    assert arrive(fixes[10:][1::2] if held_before else fixes[10:])
    clock.skip(minutes=pause_minutes)

    assert bool(arrive(fixes[:10])) != waits


def test_a_days_version_is_followed_by_one_whose_parents_hold_all_its_fixes(
    new_project, town, fixes, broker, clock
):
    layer = {"topic": (topic := broker.new_topic()), "index": ["time:timewindow:1min"]}
    project = new_project(kafka=broker.settings, layers={"gps": layer})
    project.maps.add(town)
    broker.produce(topic, to_messages(fixes).to_pylist())
    land(project.layer("gps"), project.kafka)
    refresh(project)
    sets, active = project.result_sets, project.result_sets.active()
    base_map = register_map(project.lake, project.maps, active.map_id, None)
    registrar = DayRegistrar(sets, active, project.layer("gps"), base_map, None, at_once=False)

    def parents():
        (day,) = days_to_register(sets, at_once=False)
        matches, _ = registrar.register(day)
        clock.skip(minutes=10)
        with project.lake.catalog.read() as tx:
            return matches.version, [parent.dataset for parent in parents_of(tx, matches)]

    assert parents() == (0, ["base_map"])
    sort_into_cells(project.layer("gps"))
    assert parents() == (1, ["archive/gps", "base_map"])
    assert days_to_register(sets, at_once=False) == []


def test_the_first_shard_takes_late_data(filled, fixes, vans, matched):
    fresh, project = filled(fixes), filled(without(fixes, *vans[:4]))
    import_fixes(project, of(fixes, *vans[:4]))
    matched.clear()

    done = [project.pipeline.run("matched", shard=shard) for shard in reversed(shards_of(3))]

    assert (done, set(matched)) == ([0, 0, 4], set(vans[:4]))
    assert results_of(project) == results_of(fresh)


@pytest.mark.parametrize("shards", [1, 2])
def test_a_large_window_is_matched_in_parts_with_the_same_results(
    filled, new_project, town, fixes, postgres_server, shards
):
    fresh = filled(fixes, postgis=postgres_server.new_database(postgis=True))
    project = new_project(postgis=postgres_server.new_database(postgis=True))
    project.maps.add(town)
    import_fixes(project, fixes)
    match_fixes, vehicles = Matcher.match_fixes, []

    def counting(matcher, given, *others):
        vehicles.append(len(pc.unique(given["vehicle_id"])))
        return match_fixes(matcher, given, *others)

    with (
        patch("roadlake.roads.matches.FIXES_AT_ONCE", 100),
        patch.object(Matcher, "match_fixes", counting),
    ):
        for shard in shards_of(shards):
            project.pipeline.run("matched", shard=shard)
    refresh(project)

    assert max(vehicles) <= 4
    assert results_of(project) == results_of(fresh)
    assert views_of(project) == views_of(fresh)


def test_postgis_holds_the_segments_that_were_driven(filled, fixes, vans, postgis_url, town_graph):
    project = filled(of(fixes, vans[0]), postgis=postgis_url)

    stored = [segment for (segment,) in views_of(project, {"segments": "segment"})["segments"]]

    assert stored == sorted(set(project.speeds.read().to_arrow()["segment"].to_pylist()))
    assert 0 < len(stored) < town_graph.segment_count / 2


def test_traces_expire_after_their_fixes_and_speeds_stay(filled, fixes, vans, clock, postgis_url):
    limits = {"layers": {"gps": {"ttl": "2 days"}}, "matching": {"ttl": "3 days"}}
    project = filled(fixes, postgis=postgis_url, **limits)
    speeds, views = project.speeds.read().to_arrow(), views_of(project)
    assert expire_matches(project) == 0  # A week old, but their fixes were archived today.

    clock.skip(days=3)
    expire(project.layer("gps"))
    assert expire_matches(project) == 4
    project.pipeline.run("measured", redo=True)
    erase(project, vans[0], Period())

    assert live_paths(project, "pieces", "fixes") == []
    assert project.speeds.read().to_arrow() == speeds
    assert views_of(project) == views | {"matched_traces": []}
    assert expire_matches(project) == 0


def test_traces_stay_until_their_own_ttl(filled, fixes, clock):
    project = filled(fixes, layers={"gps": {"ttl": "2 days"}}, matching={"ttl": "30 days"})
    clock.skip(days=3)
    expire(project.layer("gps"))

    assert expire_matches(project) == 0
    clock.skip(days=21)
    assert expire_matches(project) == 4
