"""A storage has one owner, and no trial, copy or old backup harms the live project."""

import shutil
import sqlite3
import subprocess
import time
from contextlib import closing
from itertools import count
from pathlib import Path
from unittest.mock import patch

import psycopg
import pytest
import yaml

from roadlake.archive.compaction import compact
from roadlake.archive.rebuild import rebuild_catalog
from roadlake.errors import DamagedFileError, ServiceError, SettingsError
from roadlake.lake.ownership.owner import as_found
from roadlake.lake.snapshots import take_snapshot
from roadlake.operations.doctor import examine
from roadlake.operations.publishing import load as load_traffic
from roadlake.roads.postgis.database import PostgisDatabase, open_database
from tests.support import needs
from tests.support.archive import assert_holds, live_paths, lose_catalog, numbered, sweep_all
from tests.support.postgres import PROGRAM_FOLDERS
from tests.support.projects import drive, import_file, import_fixes, refresh, roadlake

TAKE_OVER = "verify (--rebuild )?--take-over"


def add(project, *numbers):
    for number in numbers:
        (path := project.folder / f"{number}.jsonl").write_bytes(*numbered([number]))
        import_file(project, path)


def contents(project):
    return {path: project.storage.open(path).read() for path in project.storage.list("")}


def verdicts(project):
    return {finding.subject: finding.verdict for finding in examine(project)}


def dump_into(source, target):
    dump, psql = (needs.program(name, *PROGRAM_FOLDERS) for name in ("pg_dump", "psql"))
    script = subprocess.run([dump, "--no-owner", source], check=True, capture_output=True).stdout
    subprocess.run([psql, "-Xq", target], input=script, check=True, capture_output=True)
    return target


@pytest.fixture
def reopen(new_project, tmp_path):
    """The project's settings, with changes, in its own folder or `elsewhere`."""
    numbers = count()

    def make(project, elsewhere=False, copying=(), **changes):
        settings = yaml.safe_load((project.folder / "roadlake.yaml").read_text()) | changes
        folder = tmp_path / f"other-{next(numbers)}" if elsewhere else project.folder
        for name in copying:
            shutil.copytree(project.folder / name, folder / name)
        return new_project(folder, **settings)

    return make


@pytest.fixture(params=["folder", "bucket"])
def shared_storage(request, tmp_path):
    if request.param == "bucket":
        return request.getfixturevalue("s3_bucket").url
    return str(tmp_path / "storage")


@pytest.fixture
def live(new_project, tmp_path):
    add(project := new_project(storage=str(tmp_path / "storage")), 0, 6)
    return project


def test_a_trial_restore_that_names_the_live_storage_is_refused(
    new_project, reopen, shared_storage, clock
):
    add(live := new_project(storage=shared_storage), 0, 6)
    before = contents(live)

    trial = reopen(live, elsewhere=True)
    with pytest.raises(SettingsError, match="verify --rebuild --take-over"):
        rebuild_catalog(trial.unclaimed_lake)
    with pytest.raises(SettingsError):
        sweep_all(trial, clock)

    assert contents(live) == before
    add(live, 1)
    assert_holds(live, [0, 1, 6])


def test_taking_over_stops_the_old_owner_while_it_runs(
    new_project, reopen, shared_storage, each_catalog, clock
):
    add(old := new_project(storage=shared_storage, **each_catalog), 0, 6)
    new = reopen(old, elsewhere=True, catalog=None)

    rebuild_catalog(new.unclaimed_lake, take_over=True)

    before = contents(new)
    for project in (old, reopen(old)):
        for change in (
            lambda each: add(each, 1),
            lambda each: compact(each.layer("gps")),
            lambda each: take_snapshot(each.lake),
            lambda each: each.lake.sweep(),
            lambda each: each.lake.storage.delete(live_paths(each, "records")[0]),
        ):
            with pytest.raises(SettingsError, match=str(new.folder)):
                change(project)
    assert contents(new) == before
    add(new, 2)
    compact(new.layer("gps"))
    sweep_all(new, clock)
    assert_holds(new, [0, 2, 6])


def test_an_old_owner_that_is_writing_side_cars_stops_within_a_second(live, reopen):
    live.lake.storage.write("manifest.json", b"old")
    rebuild_catalog((new := reopen(live, elsewhere=True)).unclaimed_lake, take_over=True)
    new.lake.storage.write("manifest.json", b"new")

    with patch("time.time", return_value=time.time() + 1), pytest.raises(SettingsError):
        live.lake.storage.write("manifest.json", b"old")

    assert contents(new)["manifest.json"] == b"new"


def test_an_old_backup_that_has_a_snapshot_is_refused_at_its_first_write(
    live, reopen, clock, tmp_path
):
    take_snapshot(live.lake)
    live.lake.catalog.close()
    shutil.copyfile(stored := live.state_folder / "catalog.sqlite", tmp_path / "backup")
    clock.skip(hours=1)
    take_snapshot(live.lake)
    live.lake.catalog.close()
    shutil.copyfile(tmp_path / "backup", stored)

    with pytest.raises(SettingsError, match="is older than what"):
        add(reopen(live), 1)


def test_a_commit_that_the_new_owner_could_not_see_is_not_reported_as_done(live, reopen):
    new, write = reopen(live, elsewhere=True), live.storage.write

    def overtaken(path, content):
        if "journal" in path:
            rebuild_catalog(new.unclaimed_lake, take_over=True)
        write(path, content)

    with patch.object(live.storage, "write", overtaken), pytest.raises(SettingsError):
        add(live, 1)

    add(new, 1)
    assert_holds(new, [0, 1, 6])


@pytest.mark.parametrize("on_postgresql", [False, True])
def test_a_copy_of_the_catalog_reads_the_live_storage_but_cannot_change_it(
    new_project, reopen, tmp_path, request, on_postgresql, clock
):
    new_url = lambda: request.getfixturevalue("postgres_server").new_database()  # noqa: E731
    url = new_url() if on_postgresql else None
    add(live := new_project(storage=str(tmp_path / "storage"), catalog=url), 0, 6)
    if url:
        copy = reopen(live, elsewhere=True, catalog=dump_into(url, new_url()))
    else:
        copy = reopen(live, elsewhere=True, copying=[".roadlake"])
    before = contents(live)

    assert_holds(copy, [0, 6])
    assert (verdicts(live)["owner"], verdicts(copy)["owner"]) == ("ok", "failed")
    for change in (lambda: add(copy, 1), lambda: sweep_all(copy, clock)):
        with pytest.raises(SettingsError, match=TAKE_OVER):
            change()
    assert contents(live) == before

    roadlake(copy.folder, "verify", "--take-over")
    add(copy, 1)
    with pytest.raises(SettingsError, match=TAKE_OVER):
        add(live, 2)


@pytest.mark.parametrize("missed", ["a snapshot", "a commit"])
def test_an_old_backup_of_the_catalog_is_sent_to_be_rebuilt(live, reopen, clock, tmp_path, missed):
    stored = live.state_folder / "catalog.sqlite"
    with closing(sqlite3.connect(stored)) as source, closing(sqlite3.connect(tmp_path / "b")) as to:
        source.backup(to)
    add(live, 1)
    live.lake.catalog.close()
    if missed == "a snapshot":
        take_snapshot(live.lake)
        live.lake.catalog.close()
        shutil.copyfile(tmp_path / "b", stored)
    else:
        (tmp_path / "b").replace(stored)

    old = reopen(live)
    for change in (lambda: add(old, 2), old.lake.sweep, lambda: old.lake.ownership.claim(True)):
        with pytest.raises(SettingsError, match="is older than what"):
            change()

    lose_catalog(old)
    rebuild_catalog((rebuilt := reopen(old)).unclaimed_lake)
    assert_holds(rebuilt, [0, 1, 6])


def test_of_two_clones_that_both_commit_neither_hides_the_others_records(live, reopen, tmp_path):
    stored = live.state_folder / "catalog.sqlite"
    live.lake.catalog.close()
    shutil.copyfile(stored, tmp_path / "clone")
    add(live, 1)
    live.lake.catalog.close()
    shutil.copyfile(tmp_path / "clone", stored)
    add(clone := reopen(live), 2)

    with pytest.raises(SettingsError, match="is older than what"):
        take_snapshot(clone.lake)

    lose_catalog(clone)
    rebuild_catalog((rebuilt := reopen(clone)).unclaimed_lake)
    assert_holds(rebuilt, [0, 1, 2, 6])


def test_a_tried_backup_that_was_brought_up_to_date_is_not_taken_over_without_the_news(
    new_project, reopen
):
    add(live := new_project(), 0)
    backup = reopen(live, elsewhere=True, copying=["lake"])
    add(live, 1)
    rebuild_catalog(backup.unclaimed_lake)
    without_marker = {"dirs_exist_ok": True, "ignore": shutil.ignore_patterns("project-id")}
    shutil.copytree(live.folder / "lake", backup.folder / "lake", **without_marker)

    refused = roadlake(backup.folder, "verify", "--take-over", succeeds=False)

    assert "verify --rebuild --take-over" in refused.stderr
    lose_catalog(backup)
    roadlake(backup.folder, "verify", "--rebuild", "--take-over")
    assert_holds(reopen(backup), [0, 1])


def test_a_backup_that_is_tried_in_the_projects_own_folder_is_a_copy(live, reopen, tmp_path):
    shutil.copytree(live.settings.storage, tmp_path / "backup")
    lose_catalog(live)

    rebuild_catalog((trial := reopen(live, storage=str(tmp_path / "backup"))).unclaimed_lake)

    assert trial.lake.ownership.is_copy


def test_two_disks_are_not_taken_for_one_because_their_roots_have_one_number(
    live, reopen, tmp_path
):
    shutil.copytree(live.settings.storage, other := tmp_path / "other disk")
    with patch("os.path.ismount", return_value=True), live.lake.catalog.read() as tx:
        storages = live.storage, reopen(live, storage=str(other)).storage
        marks = [as_found(tx, storage, tmp_path).storage_marks for storage in storages]

    assert marks == [(storage.uri("project-id"),) for storage in storages]


def test_a_catalog_moves_to_postgresql_and_back_and_the_one_left_behind_stops(
    live, reopen, postgres_url
):
    rebuild_catalog((moved := reopen(live, catalog=postgres_url)).unclaimed_lake)
    add(moved, 1)
    for left in (live, reopen(live, catalog=None)):
        with pytest.raises(SettingsError, match=TAKE_OVER):
            add(left, 2)

    lose_catalog(live)
    rebuild_catalog((back := reopen(live, catalog=None)).unclaimed_lake)

    add(back, 3)
    assert_holds(back, [0, 1, 3, 6])
    assert back.id == moved.id == live.id


def test_workers_in_other_folders_share_a_catalog_that_outlasts_a_vacuum(
    new_project, reopen, postgres_url, tmp_path
):
    add(live := new_project(storage=str(tmp_path / "storage"), catalog=postgres_url), 0)
    marker = contents(live)["project-id"]
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute("VACUUM (FULL, FREEZE) roadlake_facts")

    add(reopen(live, elsewhere=True), 1)

    add(live, 2)
    assert_holds(live, range(3))
    assert contents(live)["project-id"] == marker


def test_a_copied_storage_cannot_draw_the_live_catalog_to_itself(new_project, reopen, postgres_url):
    add(live := new_project(catalog=postgres_url), 0)
    trial = reopen(live, elsewhere=True, copying=["lake"])

    with pytest.raises(SettingsError, match=TAKE_OVER):
        add(trial, 1)

    add(live, 2)
    assert_holds(live, [0, 2])


def test_storage_moves_only_when_whole_and_is_never_split(live, reopen, tmp_path):
    old_place, new_place = live.settings.storage, tmp_path / "new"
    shutil.copytree(old_place, new_place)
    add(live, 1)
    with pytest.raises(SettingsError, match="lacks 1 of the catalog's files"):
        add(reopen(live, storage=str(new_place)), 2)

    shutil.copytree(old_place, new_place, dirs_exist_ok=True)
    add(moved := reopen(live, storage=str(new_place)), 2)

    with pytest.raises(SettingsError, match="has moved"):
        add(live, 3)
    with pytest.raises(SettingsError, match="lacks 1"):
        add(reopen(live, storage=old_place), 3)
    assert_holds(moved, [0, 1, 2, 6])
    assert moved.id == live.id


def test_a_folder_that_is_renamed_stays_the_project_and_its_old_name_does_not(
    live, new_project, tmp_path
):
    storage, first_id = live.settings.storage, live.id
    live.lake.catalog.close()
    renamed = new_project(live.folder.rename(tmp_path / "renamed"), storage=storage)

    add(renamed, 1)

    assert renamed.id == first_id
    with pytest.raises(SettingsError, match=TAKE_OVER):
        rebuild_catalog(new_project(live.folder, storage=storage).unclaimed_lake)


def test_reading_a_new_or_copied_project_writes_nothing(new_project, reopen):
    def facts(project):
        with project.lake.catalog.read() as tx:
            return tx.exec_driver_sql("SELECT * FROM roadlake_facts").all()

    roadlake((live := new_project()).folder, "status")
    assert (contents(live), facts(live)) == ({}, [])
    add(live, 0)
    copy = reopen(live, elsewhere=True, copying=["lake", ".roadlake"])

    for command in (["status"], ["query", "gps"], ["verify"]):
        roadlake(copy.folder, *command)

    assert copy.lake.ownership.is_copy
    assert (contents(copy), facts(copy)) == (contents(live), facts(live))


@pytest.mark.parametrize("marker", [b"", b"not an id"])
def test_a_damaged_marker_is_named_and_can_be_deleted(live, reopen, marker):
    live.storage.write("project-id", marker)
    with pytest.raises(DamagedFileError, match="project-id"):
        add(live, 1)

    live.storage.delete("project-id")
    add(again := reopen(live), 1)
    assert_holds(again, [0, 1, 6])


def test_a_storage_that_is_not_mounted_is_not_begun_anew(live, reopen, tmp_path):
    Path(live.settings.storage).rename(tmp_path / "unmounted")

    with pytest.raises(SettingsError, match="lacks 2"):
        add(reopen(live), 1)


def as_first_release(project):
    """Version 0.1 recorded the project's id and the marker's address, and no owner."""
    project.storage.write("project-id", project.id.encode())
    with project.lake.catalog.write() as tx:
        tx.exec_driver_sql("DELETE FROM roadlake_facts WHERE name IN ('owner', 'catalog_id')")


def test_a_storage_of_the_first_release_is_kept_from_a_trial_and_owned_at_its_first_write(
    live, reopen
):
    take_snapshot(live.lake)
    as_first_release(live)
    with pytest.raises(SettingsError, match=TAKE_OVER):
        rebuild_catalog(reopen(live, elsewhere=True).unclaimed_lake)
    copy = reopen(live, elsewhere=True, copying=[".roadlake"])

    add(upgraded := reopen(live), 1)

    assert_holds(upgraded, [0, 1, 6])
    with pytest.raises(SettingsError, match=TAKE_OVER):
        add(copy, 2)


@pytest.fixture
def loading(new_project, postgis_url, town, town_graph):
    project = new_project(postgis=postgis_url)
    project.maps.add(town)
    drive_and_load(project, town_graph, seed=1)
    return project


def drive_and_load(project, graph, seed):
    import_fixes(project, drive(graph, minutes=5, vehicles=seed + 2, seed=seed).fixes)
    refresh(project)


def traversals(url):
    with psycopg.connect(url) as database:
        return database.execute("SELECT sum(traversals) FROM roadlake.road_speeds").fetchone()[0]


def own_traversals(project):
    return project.speeds.read().to_pandas()["traversals"].sum()


@pytest.mark.parametrize("way", ["restored", "copied", "copied before the upgrade"])
def test_a_copy_leaves_the_live_postgis_alone_and_can_fill_its_own(
    loading, reopen, town_graph, postgis_url, postgres_server, way
):
    take_snapshot(loading.lake)
    if "upgrade" in way:
        as_first_release(loading)
    copied = ["lake"] if way == "restored" else ["lake", ".roadlake"]
    trial, before = reopen(loading, elsewhere=True, copying=copied), traversals(postgis_url)
    if way == "restored":
        rebuild_catalog(trial.unclaimed_lake)

    for load in (
        lambda: drive_and_load(trial, town_graph, seed=2),
        lambda: load_traffic(trial, trial.result_sets.require_active()),
    ):
        with pytest.raises(SettingsError, match="filled by another copy"):
            load()
    assert traversals(postgis_url) == before
    assert verdicts(trial).items() >= {("owner", "warning"), ("postgis", "failed")}

    refresh(trial := reopen(trial, postgis=(own := postgres_server.new_database(postgis=True))))
    assert traversals(own) == own_traversals(trial) != before
    drive_and_load(live := reopen(loading), town_graph, seed=3)
    assert traversals(postgis_url) == own_traversals(live) != before


def test_a_copy_that_takes_over_gets_postgis_from_an_owner_that_is_ahead_and_connected(
    loading, reopen, town_graph, postgis_url
):
    copy = reopen(loading, elsewhere=True, copying=["lake", ".roadlake"])
    drive_and_load(loading, town_graph, seed=2)

    with PostgisDatabase(postgis_url, loading.id) as connected:
        copy.lake.ownership.claim(take_over=True)
        refresh(copy)
        with pytest.raises(SettingsError, match="filled by another copy"):
            connected.keep_only({})

    with pytest.raises(SettingsError, match="filled by another copy"):
        drive_and_load(loading, town_graph, seed=3)
    assert traversals(postgis_url) == own_traversals(copy)


def test_a_catalog_that_lost_its_storage_stops_loading_at_once(loading, reopen, postgis_url):
    new = reopen(loading, elsewhere=True, storage=str(loading.folder / "lake"))

    with open_database(postgis_url, loading.lake.ownership) as connected:
        rebuild_catalog(new.unclaimed_lake, take_over=True)
        for load in (lambda: connected.keep_only({}), loading.loads.tidy):
            with pytest.raises(SettingsError, match=str(new.folder)):
                load()


def test_a_file_that_cannot_be_deleted_is_named_and_holds_up_no_other(live, clock):
    stuck, other = (Path(live.storage.uri(path)) for path in live_paths(live, "records"))
    compact(live.layer("gps"))
    stuck.unlink()
    stuck.mkdir()

    with pytest.raises(ServiceError, match=f"Cannot delete {stuck}"):
        sweep_all(live, clock)
    assert not other.exists()

    stuck.rmdir()
    assert live.lake.sweep() == 1
