"""A map change as Dagster, the commands and a PostGIS client see it."""

import json
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pandas as pd
import psycopg
import pytest

from platform_defs.instance import open_instance
from roadlake.archive.rebuild import rebuild_catalog
from roadlake.codecs.gps_messages import to_messages
from roadlake.lake.snapshots import take_snapshot
from roadlake.operations import promotion
from roadlake.operations.status import status
from tests.support.dagster import Daemon, catch_up, materialized
from tests.support.map_edits import copy_of, shifting
from tests.support.projects import (
    LAST_WEEK,
    drive,
    import_fixes,
    is_killed,
    refresh,
    roadlake,
)

RENUMBERED_FROM = 10**10
POLL = f"""
SELECT count(*), count(*) FILTER (WHERE way_id > {RENUMBERED_FROM}),
       (SELECT count(*) FILTER (WHERE way_id > {RENUMBERED_FROM}) > 0 FROM roadlake.latest_speeds),
       (SELECT count(*) FROM roadlake.matched_traces)
FROM roadlake.road_speeds
"""


@pytest.fixture(scope="module")
def edited(town, tmp_path_factory):
    target = tmp_path_factory.mktemp("maps") / "edited.osm.pbf"
    return copy_of(town, target, renumber=True, move=shifting(2.195, 54.797, 2.205, 54.803))


def with_history(project, town, town_graph, days=(0, 1, 9)):
    project.maps.add(town)
    for back in days:
        import_fixes(project, drive(town_graph, 10, start=LAST_WEEK - timedelta(days=back)).fixes)
    refresh(project)
    return project


def test_a_postgis_client_never_sees_an_empty_or_mixed_table(
    new_project, town, town_graph, edited, postgis_url, broker
):
    layers = {"gps": {"topic": broker.new_topic("gps")}}
    project = new_project(postgis=postgis_url, kafka=broker.settings, layers=layers)
    folder, done = with_history(project, town, town_graph).folder, threading.Event()

    def poll():
        seen = []
        with psycopg.connect(postgis_url, autocommit=True) as client:
            while not done.wait(0.02):
                seen.append(client.execute(POLL).fetchone())
            return [*seen, client.execute(POLL).fetchone()]

    def send_live_data(hour):
        live = drive(town_graph, 5, start=LAST_WEEK + timedelta(hours=hour), seed=hour).fixes
        broker.produce("gps", to_messages(live).to_pylist())

    with ThreadPoolExecutor(1) as pool:
        polling = pool.submit(poll)
        try:
            roadlake(folder, "map", "add", edited)
            assert is_killed(folder, "rematch", commit=9)
            assert "yet to be matched" in roadlake(folder, "map", "promote", succeeds=False).stderr
            send_live_data(1)
            roadlake(folder, "rematch")
            roadlake(folder, "map", "promote")
            send_live_data(2)
            catch_up(project)
            roadlake(folder, "map", "rollback")
        finally:
            done.set()
    seen = polling.result()

    assert all(rows and traces and new in (0, rows) for rows, new, _, traces in seen)
    assert all(bool(new) == latest_is_new for _, new, latest_is_new, _ in seen)
    shown = [bool(new) for _, new, _, _ in seen]
    assert [now for now, before in zip(shown[1:], shown, strict=False) if now != before] == [
        True,
        False,
    ]
    assert seen[-1][0] == len(project.speeds.read().to_arrow()) > seen[0][0]

    roadlake(folder, "map", "diff", town.name, edited.name, "--crosswalk", "crosswalk.csv")
    with psycopg.connect(postgis_url, autocommit=True) as client:
        count = "SELECT (SELECT count(*) FROM roadlake.crosswalk), count(*) FROM roadlake.maps"
        assert client.execute(count).fetchone() == (len(pd.read_csv(folder / "crosswalk.csv")), 2)
        roadlake(folder, "map", "remove", edited.name)
        assert client.execute(count).fetchone() == (0, 1)
    assert [m["active"] for m in json.loads(roadlake(folder, "map", "list", "--json").stdout)] == [
        True
    ]


def test_a_watched_map_is_added_backfilled_in_its_own_lane_and_promoted(
    new_project, town, town_graph, edited, monkeypatch
):
    monkeypatch.setattr("roadlake.lake.storage.local._SETTLED_S", 3600)  # However slow the test.
    project = new_project(maps={"watch": "incoming", "auto_promote": True})
    with_history(project, town, town_graph)
    (incoming := project.folder / "incoming").mkdir()
    arrived = shutil.copy(edited, incoming)

    with open_instance(project) as instance:
        daemon = Daemon(project, instance)
        daemon.settle("new_maps", "due_windows")
        assert len(project.maps.all()) == 1  # It may still be being copied.
        os.utime(arrived, (0, 0))
        daemon.settle("new_maps")

        assert not daemon.tick("due_windows").run_requests
        first = daemon.launch("rematch")
        days = {day for asset, day in materialized(first) if asset == "road_speeds"}
        assert days == {str((LAST_WEEK - timedelta(days=back)).date()) for back in (0, 1)}
        assert project.maps.active().name == town.name
        *_, compared = daemon.settle("rematch")
        after = materialized(daemon.settle("new_maps", "due_windows", "rematch"))
        assert after >= {("base_map", None), *materialized(first)}
        assert len(after) == 1 + 5 * 3, "five assets on each of the three days"

    assert project.maps.active().name == edited.name
    (event,) = compared.get_asset_materialization_events()
    assert event.materialization.metadata["outcome"].value.endswith(". Promoted.")
    assert "| km matched |" in event.materialization.metadata["report"].value

    roadlake(project.folder, "map", "rollback")
    catch_up(project)
    assert project.maps.active().name == town.name


def test_new_settings_take_over_by_themselves_once_they_have_caught_up(
    new_project, town, town_graph
):
    project = with_history(new_project(), town, town_graph, days=[0])
    project = new_project(project.folder, matching={"window": "1 min"})
    assert project.speeds.read().to_pandas()["window_start"].nunique() == 2
    assert "earlier `matching` settings" in status(project)["notices"][0]

    catch_up(project)

    assert status(project)["notices"] == []
    assert project.speeds.read().to_pandas()["window_start"].nunique() == 10
    assert [each.window_ms for each in project.result_sets.all()] == [60_000, 300_000]
    assert not catch_up(project).done


def test_postgis_follows_a_backup_from_before_a_promotion(
    new_project, town, town_graph, edited, postgis_url, tmp_path
):
    project = with_history(new_project(postgis=postgis_url), town, town_graph, days=[0, 1])
    take_snapshot(project.lake)
    shutil.copytree(project.folder / "lake", tmp_path / "backup" / "lake")
    with psycopg.connect(postgis_url, autocommit=True) as client:
        before, old = client.execute(POLL).fetchone(), project.maps.active()
        new = project.maps.add(edited)
        refresh(project)
        promotion.promote(project, new)
        promotion.remove(project, old)

        restored = new_project(tmp_path / "backup", postgis=postgis_url)
        rebuild_catalog(restored.unclaimed_lake, take_over=True)
        refresh(restored)

        assert client.execute(POLL).fetchone() == before


def test_a_map_that_is_a_little_worse_is_not_recommended(new_project, town, town_graph, tmp_path):
    project = with_history(new_project(), town, town_graph, days=[0])
    project.maps.add(copy_of(town, tmp_path / "off.osm.pbf", move=lambda _: (0.0002, 0.0001)))
    refresh(project)

    verdict, report = promotion.review(project)

    assert not report.results.fall
    assert verdict.startswith("off.osm.pbf: worse")
    assert f"Keep {town.name}" in verdict
