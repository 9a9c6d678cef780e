"""Each kind of vehicle has results of its own, and the cars' do not change for it."""

import io
import json

import pandas as pd
import pytest

from platform_defs.instance import open_instance
from roadlake.base.clock import ALWAYS
from roadlake.codecs.gps_messages import to_messages
from roadlake.errors import InputError, SettingsError
from roadlake.maps.osm import read_osm
from roadlake.operations import promotion
from roadlake.operations.erasure import erase
from roadlake.operations.status import status
from roadlake.operations.upkeep import expire_records, retire_results
from tests.support.dagster import catch_up, newest
from tests.support.features import sql
from tests.support.herd import DAY, fetch, table_in, wanted
from tests.support.map_edits import copy_of
from tests.support.projects import LAST_WEEK, drive, import_file, import_fixes, roadlake
from tests.support.roads import START_S, Roads
from tests.support.roads import drive as along
from tests.support.service import served

LAYERS = {"gps": {}, "buses": {"profile": "bus"}, "bikes": {"profile": "bike"}}
BY_PROFILE = "SELECT profile, count(*) FROM roadlake.{}_by_profile GROUP BY 1"
OWN_ASSETS = """
import dagster as dg
from pathlib import Path

def mine(days):
    @dg.asset(deps=["road_speeds_bus"], partitions_def=days)
    def timetable(context):
        with Path(__file__).with_name("ran").open("a") as log:
            log.write(context.partition_key + "\\n")

    return [timetable]
"""


@pytest.fixture(scope="module")
def fixes(town):
    """By profile."""
    return {p: drive(read_osm(town, profile=p), 5, 4).fixes for p in ("car", "bus", "bike")}


def refresh(project):
    for view in project.by_profile():
        view.pipeline.catch_up()


def speeds(project, profile="car"):
    return project.of_profile(profile).speeds.read().to_pandas()


def vehicles(project, profile):
    return set(project.of_profile(profile).matches.read().to_pandas()["vehicle_id"])


def ids(fixes):
    return set(fixes["vehicle_id"].to_pylist())


@pytest.fixture
def fleet(new_project, town, fixes):
    def make(**settings):
        project = new_project(layers=LAYERS, **settings)
        project.maps.add(town)
        for layer, profile in zip(LAYERS, fixes, strict=True):
            import_fixes(project, fixes[profile], layer)
        refresh(project)
        return project

    return make


def test_buses_and_bicycles_that_come_later_change_no_speed_of_the_cars(
    new_project, town, fixes, postgis_url
):
    project = new_project(postgis=postgis_url)
    project.maps.add(town)
    import_fixes(project, fixes["car"])
    refresh(project)
    cars, views = speeds(project), ("road_speeds", "latest_speeds", "matched_traces")
    shown = [sql(postgis_url, f"SELECT * FROM roadlake.{view} ORDER BY id") for view in views]

    project = new_project(project.folder, layers=LAYERS, postgis=postgis_url)
    import_fixes(project, fixes["bus"], "buses")
    import_fixes(project, fixes["bike"], "bikes")
    assert project.pipeline.catch_up() == [0, 0, 0]
    refresh(project)

    pd.testing.assert_frame_equal(speeds(project), cars)
    assert [sql(postgis_url, f"SELECT * FROM roadlake.{v} ORDER BY id") for v in views] == shown
    for profile in fixes:
        assert set(speeds(project, profile)["profile"]) == {profile}
        assert vehicles(project, profile) == ids(fixes[profile])
    assert speeds(project, "bike")["speed_kmh"].median() < 0.7 * cars["speed_kmh"].median()
    counts = {profile: len(speeds(project, profile)) for profile in fixes}
    assert dict(sql(postgis_url, BY_PROFILE.format("road_speeds"))) == counts
    for view in views:
        rows = sql(postgis_url, f"SELECT id, profile FROM roadlake.{view}_by_profile")
        assert len(dict(rows)) == len(rows)
        assert set(dict(rows).values()) == fixes.keys()


def test_one_layer_that_mixes_profiles_gives_what_a_layer_for_each_does(
    fleet, new_project, town, fixes
):
    apart, mixed = fleet(), new_project(layers={"gps": {"fields": {"profile": "kind"}}})
    mixed.maps.add(town)
    lines = [
        json.dumps(json.loads(message) | {"kind": profile})
        for profile, theirs in fixes.items()
        for message in to_messages(theirs).to_pylist()
    ]
    (path := mixed.folder / "all.jsonl").write_text("\n".join(lines))
    import_file(mixed, path)
    refresh(mixed)

    for profile in fixes:
        assert vehicles(mixed, profile) == ids(fixes[profile])
        ours, theirs = (speeds(each, profile)["distance_m"].sum() for each in (mixed, apart))
        assert ours == pytest.approx(theirs, rel=0.05)
    assert speeds(mixed, "truck").empty


def test_two_layers_of_one_profile_are_measured_together(new_project, town, fixes):
    whole = new_project()
    split = new_project(layers={"gps": {}, "hired": {"profile": "car"}})
    for project in whole, split:
        project.maps.add(town)
    import_fixes(whole, cars := fixes["car"])
    is_hired = cars["vehicle_id"].to_numpy() > "van-00002"
    import_fixes(split, cars.filter(~is_hired))
    refresh(split)
    import_fixes(split, cars.filter(is_hired), "hired")
    for project in whole, split:
        refresh(project)

    pd.testing.assert_frame_equal(speeds(split), speeds(whole))


def test_an_erasure_reaches_every_profile(fleet, fixes, postgis_url):
    project, (gone, *others) = fleet(postgis=postgis_url), sorted(ids(fixes["bus"]))
    before = speeds(project, "bus")

    assert erase(project, gone, ALWAYS)["outcome"] == "erased"

    assert vehicles(project, "bus") == set(others)
    assert speeds(project, "bus")["distance_m"].sum() < before["distance_m"].sum()
    assert (gone,) not in sql(postgis_url, "SELECT vehicle_id FROM roadlake.trace_rows")


def test_a_map_that_differs_for_buses_alone_is_new_and_switches_all_profiles(fleet, town, tmp_path):
    project = fleet()
    old, cars = project.maps.require_active(), speeds(project).drop(columns="map_id")
    street = int(speeds(project, "bus")["way_id"].mode()[0])
    edited = copy_of(town, tmp_path / "edited.osm.pbf", tags={street: {"bus": "no"}})
    assert project.maps.add(town).id == old.id

    new = project.maps.add(edited)
    assert old.id != new.id == project.maps.add(edited).id
    project.pipeline.catch_up()
    with pytest.raises(InputError, match="windows are yet to be matched"):
        promotion.promote(project, new)
    refresh(project)
    assert ["bus: fixes"] in [row[:1] for row in promotion.report(project, old, new).tables()[0]]
    promotion.promote(project, new)
    promotion.remove(project, old)

    assert {(s.profile, s.map_id, s.active) for s in project.all_result_sets()} == {
        (profile, new.id, True) for profile in ("car", "bus", "bike")
    }
    pd.testing.assert_frame_equal(speeds(project).drop(columns="map_id"), cars)
    links = sorted(link.name for link in (project.folder / "exports").glob("current*/"))
    assert links == ["current", "current_bike", "current_bus"]


def test_results_outlive_their_layer_until_a_person_lets_them_go(
    fleet, new_project, town, tmp_path, clock, postgis_url
):
    before = speeds(project := fleet(postgis=postgis_url), "bus")
    second = project.maps.add(copy_of(town, tmp_path / "second.osm.pbf", renumber=True))
    refresh(project)
    promotion.promote(project, second)
    promotion.rollback(project)
    others = {"gps": {}, "bikes": LAYERS["bikes"]}
    project = new_project(project.folder, layers=others, postgis=postgis_url)
    refresh(project)
    assert "for the profile bus" in promotion.review(project)[0]
    for switch in (promotion.rollback, lambda project: promotion.promote(project, second)):
        with pytest.raises(InputError, match="No layer has the profile bus"):
            switch(project)
    clock.skip(days=8)
    retire_results(project)
    pd.testing.assert_frame_equal(speeds(project, "bus"), before)
    assert status(project)["windows_waiting"] == 0
    assert "No layer has the profile bus" in status(project)["notices"][0]
    assert dict(sql(postgis_url, BY_PROFILE.format("trips"))).keys() == {"car", "bus", "bike"}

    first = project.maps.require_active()
    promotion.promote(project, second, force=True)
    promotion.remove(project, first)
    retire_results(project)

    assert {each.profile for each in project.all_result_sets()} == {"car", "bike"}
    assert not (project.folder / "exports/current_bus").is_symlink()
    assert dict(sql(postgis_url, BY_PROFILE.format("trips"))).keys() == {"car", "bike"}
    assert project.of_profile("bus").trip_days.within() == []
    with pytest.raises(SettingsError, match="Give a layer `profile: bus`"):
        project.of_profile("bus").speeds.at()
    refresh(project := new_project(project.folder, layers=LAYERS, postgis=postgis_url))
    assert dict(sql(postgis_url, BY_PROFILE.format("road_speeds")))["bus"] == len(before)


def test_a_map_without_its_source_gives_way_to_one_that_has_it(new_project, town, fixes, tmp_path):
    project = new_project(layers=LAYERS)
    old = project.maps.add(copy_of(town, tmp_path / "old.osm.pbf", renumber=True))
    with project.lake.catalog.write() as tx:  # As the first release stored it.
        project.lake.drop_all(tx, old.id, "map_source")
    import_fixes(project, fixes["bus"], "buses")
    refresh(project)
    assert "add its file again and promote it" in status(project)["retries"][0]["message"]

    new = project.maps.add(town)
    refresh(project)
    promotion.promote(project, new)

    assert vehicles(project, "bus") == ids(fixes["bus"])


def test_a_map_with_no_road_for_bicycles_holds_up_no_mixed_layer(new_project, tmp_path):
    roads = Roads()
    roads.way((0, 0), (2000, 0), highway="motorway")
    project = new_project(layers={"gps": {"fields": {"profile": "kind"}}})
    project.maps.add(roads.write(tmp_path / "motorway.osm"))
    start_s = LAST_WEEK.timestamp() - START_S
    import_fixes(project, roads.fixes(along((start_s, 0, 0), (start_s + 70, 2000, 0), every_s=5)))

    refresh(project)

    assert (status(project)["windows_waiting"], len(speeds(project))) == (0, 1)


def test_fixes_of_a_layer_that_joins_after_their_window_was_sealed_count_as_too_late(
    new_project, town, fixes, clock
):
    project = new_project(layers={"gps": {"ttl": "1 day"}})
    project.maps.add(town)
    import_fixes(project, fixes["car"])
    refresh(project)
    clock.skip(days=2)
    expire_records(project)
    project = new_project(project.folder, layers={"gps": {}, "hired": {"profile": "car"}})
    import_fixes(project, fixes["bus"], "hired")
    refresh(project)

    assert promotion.review(project)[0].endswith("Promoted.")
    refresh(project)

    assert status(project)["results"]["too_late"] == len(fixes["bus"])


def test_a_project_of_buses_alone_runs_from_fixes_to_exports(
    new_project, town, fixes, postgis_url, tmp_path
):
    own = {"assets": "assets:mine"}
    project = new_project(layers={"buses": LAYERS["buses"]}, postgis=postgis_url, dagster=own)
    (project.folder / "assets.py").write_text(OWN_ASSETS)
    project.maps.add(town)
    import_fixes(project, fixes["bus"], "buses")

    catch_up(project)

    rows = speeds(project, "bus")
    with open_instance(project) as instance:
        assert newest(instance, "road_speeds_bus", DAY)["dagster/row_count"] == len(rows) > 0
    assert (project.folder / "ran").read_text().split() == [DAY]
    exported = pd.read_parquet(project.folder / "exports/current_bus/speeds.parquet")
    assert set(exported["profile"]) == {"bus"}
    assert dict(sql(postgis_url, BY_PROFILE.format("traffic"))).keys() == {"bus"}
    assert sql(postgis_url, "SELECT id FROM roadlake.traffic") == []
    with served(project) as client:
        manifest, folder = fetch(client.base_url.port, wanted("ROAD_SPEEDS_BUS"), tmp_path / "out")
        at = {"profile": "bus", "format": "csv", "time": LAST_WEEK.isoformat()}
        assert ",bus," in client.get("/traffic", params=at).text
    assert len(table_in(manifest, folder)) == len(rows)

    assert "bus: " in roadlake(project.folder, "status").stdout
    assert "Give --profile bus" in roadlake(project.folder, "speeds").stderr
    printed = roadlake(project.folder, "speeds", "--profile", "bus").stdout
    assert len(pd.read_csv(io.StringIO(printed))) == len(rows)
