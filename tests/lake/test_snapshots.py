"""A large catalog is copied whole less often, and a rebuild loses nothing that users made."""

import shutil
import zipfile
from io import BytesIO

import pytest
import sqlalchemy as sa

from platform_defs.catch_up import CatchUp
from platform_defs.instance import open_instance
from platform_defs.upkeep import UPKEEP
from roadlake.apps.schema import entities
from roadlake.archive import rebuild
from roadlake.archive.compaction import compact
from roadlake.base.clock import Period
from roadlake.lake import files
from roadlake.lake.catalog.migrations import all_tables
from roadlake.lake.snapshots import restore_snapshot, take_snapshot
from roadlake.operations import erasure
from roadlake.operations.upkeep import copy_catalog, upkeep_is_due
from tests.support.archive import assert_holds, live_paths, lose_catalog, numbered
from tests.support.erasure import traces_of
from tests.support.projects import drive, gps_message, import_file, import_fixes, refresh


def add(project, *numbers):
    for number in numbers:
        (path := project.folder.parent / f"{number}.jsonl").write_bytes(*numbered([number]))
        import_file(project, path)


@pytest.fixture
def large(new_project, monkeypatch):
    """Its catalog counts as one that is copied once a day."""
    monkeypatch.setattr(files, "SNAPSHOT_BYTES_AN_HOUR", 1)
    add(project := new_project(), 0, 6)
    take_snapshot(project.lake)
    return project


def after_an_hour(project, clock):
    """Returns whether upkeep took a whole snapshot."""
    clock.skip(hours=1)
    assert upkeep_is_due(project)
    is_whole = copy_catalog(project, paced=True)
    project.lake.sweep()
    assert not upkeep_is_due(project)
    return is_whole


def rebuilt(project, new_project):
    lose_catalog(project)
    rebuild.rebuild_catalog((project := new_project(project.folder)).unclaimed_lake)
    return project


def test_every_row_comes_back_as_it_was(new_project, each_catalog, town, town_graph):
    project, empty = new_project(**each_catalog), new_project().unclaimed_lake.catalog
    project.maps.add(town)
    import_fixes(project, drive(town_graph, minutes=2, vehicles=2).fixes)
    refresh(project)
    take_snapshot(project.lake)

    def rows(tx):
        found = {t.name: sorted(map(repr, tx.execute(t.select()))) for t in all_tables()}
        ours = "snapshot", "saved_at", "catalog_id'"
        return {
            name: [r for r in each if not any(map(r.count, ours))] for name, each in found.items()
        }

    with empty.write() as target, project.lake.catalog.read() as source:
        restore_snapshot(project.lake, target)
        assert rows(target) == rows(source)
        assert rows(source)["roadlake_results"]


def test_a_small_catalog_is_copied_whole_each_hour(new_project, clock):
    add(project := new_project(), 0)
    assert [after_an_hour(project, clock) for _ in range(3)] == [True] * 3


def test_a_backup_that_takes_most_of_a_day_is_sound_though_its_snapshot_was_a_day_old(
    large, new_project, clock, tmp_path
):
    compact(large.layer("gps"))
    add(large, 1)
    taken = [after_an_hour(large, clock) for _ in range(23)]
    backup = tmp_path / "backup"
    shutil.copytree(large.folder / "lake/catalog", backup / "lake/catalog")
    taken += [after_an_hour(large, clock) for _ in range(23)]
    shutil.copytree(
        large.folder / "lake",
        backup / "lake",
        ignore=shutil.ignore_patterns("catalog"),
        dirs_exist_ok=True,
    )

    rebuild.rebuild_catalog((restored := new_project(backup)).unclaimed_lake)
    assert_holds(restored, [0, 1, 6])
    taken += [after_an_hour(large, clock) for _ in range(4)]
    assert [hour for hour, is_whole in enumerate(taken, 1) if is_whole] == [24, 48]
    assert sorted(large.storage.list("archive")) == live_paths(large, "records")


def test_what_users_declared_in_the_hours_between_survives_a_rebuild(large, new_project, clock):
    with zipfile.ZipFile(jar := BytesIO(), "w") as content:
        content.writestr("App.class", "")
    large.jars.add("app.jar", jar.getvalue())
    assert after_an_hour(large, clock)
    for name in ("ended", "kept"):
        large.lake.catalog.change(entities.delete())
        large.lake.catalog.change(entities.insert().values(id=name, type="T", document={"a": 1}))
        assert not after_an_hour(large, clock)
    add(large, 1)

    project = rebuilt(large, new_project)

    assert_holds(project, [0, 1, 6])
    assert project.lake.catalog.rows(sa.select(entities)) == [("kept", "T", {"a": 1})]
    assert project.jars.read("app.jar") == jar.getvalue()


def test_no_snapshot_of_either_kind_outlives_an_erasure(large, new_project, clock):
    (path := large.folder.parent / "van-4711.jsonl").write_bytes(gps_message("van-4711"))
    import_file(large, path)
    take_snapshot(large.lake)
    after_an_hour(large, clock)
    earlier = set(large.storage.list("catalog/snapshots"))

    erasure.erase(large, "van-4711", Period())

    assert earlier.isdisjoint(large.storage.list("catalog/snapshots"))
    assert traces_of("van-4711", large) == []
    assert_holds(rebuilt(large, new_project), [0, 6])


@pytest.mark.usefixtures("clock_in_runs")
def test_only_the_upkeep_that_nobody_asked_for_is_paced(large, clock):
    def snapshots_after(*first):
        clock.skip(hours=1)
        with open_instance(large) as instance:
            CatchUp(large, instance).run(*first)
        return sorted(path.partition(".")[2] for path in live_paths(large, "snapshot"))

    assert snapshots_after() == ["partial.sqlite.zst", "sqlite.zst"]
    assert snapshots_after(UPKEEP) == ["sqlite.zst"]
