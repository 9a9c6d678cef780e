"""On a full disk, upkeep frees what has outlived its `ttl`, and nothing else."""

import random
import shutil
import tempfile
from unittest.mock import patch

import pytest

from roadlake.archive.expiry import expire
from roadlake.archive.rebuild import rebuild_catalog
from roadlake.errors import NoSpaceError, ServiceError
from roadlake.lake.snapshots import take_snapshot
from roadlake.operations.upkeep import expire_records, free_space
from roadlake.project import Project
from tests.support.archive import assert_holds, before_writes, live_paths, lose_catalog
from tests.support.disks import fill, on_small_disk
from tests.support.projects import FakeClock, gps_message, import_file, write_settings

LAYERS = {"gps": {"ttl": "2 days"}}


def add(project, numbers, size=0):
    """A file for each."""
    for number in numbers:
        noise = random.Random(number).randbytes(size).hex()
        (path := project.folder / "sent.jsonl").write_bytes(gps_message(str(number), noise=noise))
        import_file(project, path)


def free_bytes(folder):
    return shutil.disk_usage(folder).free


def fill_and_free(disk):
    clock = FakeClock()
    for case in ("live", "dropped", "the catalog is open"):
        folder = write_settings(disk / "project", layers=LAYERS)
        with Project(folder, clock) as project:
            add(project, range(12), size=400_000)
            take_snapshot(project.lake)
            clock.skip(days=3)
            add(project, [12])
            if case == "dropped":
                expire(project.layer("gps"))
        with Project(folder, clock) as project:
            if case == "the catalog is open":
                add(project, [13])
            fill(disk)
            assert free_bytes(disk) == 0

            free_space(project)

            assert free_bytes(disk) > 4_000_000, case
            assert_holds(project, left := [12, 13] if "open" in case else [12])
            lose_catalog(project)
        with Project(folder, clock) as project:
            rebuild_catalog(project.unclaimed_lake)
            assert_holds(project, left)
        shutil.rmtree(folder)
        (disk / "filler").unlink()


def test_space_is_freed_where_neither_a_snapshot_nor_a_commit_fits(tmp_path):
    on_small_disk(tmp_path / "disk", fill_and_free)


def rebuild_with_no_temporary_space(disk, folder):
    tempfile.tempdir = str(disk)
    fill(disk)
    with Project(folder) as project, pytest.raises(ServiceError, match="set TMPDIR"):
        rebuild_catalog(project.unclaimed_lake)


def test_a_snapshot_that_cannot_be_unpacked_is_not_called_damaged(new_project, tmp_path):
    take_snapshot((project := new_project()).lake)
    lose_catalog(project)
    on_small_disk(tmp_path / "disk", rebuild_with_no_temporary_space, str(project.folder))


@pytest.fixture
def aged(new_project, clock):
    add(project := new_project(layers=LAYERS), range(3))
    take_snapshot(project.lake)
    clock.skip(days=3)
    add(project, [3])
    return project


def test_while_there_is_room_expired_files_outlive_their_readers(aged):
    stored = set(aged.storage.list(""))
    with patch("shutil.disk_usage", return_value=(100, 0, 100)):
        assert free_space(aged) == 0
    assert set(aged.storage.list("")) == stored


def test_a_store_that_stays_full_and_then_loses_its_catalog_ends_up_sound(aged, new_project):
    def refuse(_):
        raise NoSpaceError("The quota is used up.")

    with before_writes(aged, refuse), pytest.raises(NoSpaceError):
        free_space(aged)
    assert list(aged.storage.list("archive")) == live_paths(aged, "records")
    assert_holds(aged, [3])

    lose_catalog(aged)
    rebuild_catalog((rebuilt := new_project(aged.folder, layers=LAYERS)).unclaimed_lake)
    expire_records(rebuilt)
    assert_holds(rebuilt, [3])


def test_a_disk_with_nothing_to_delete_is_not_filled_with_snapshots(
    new_project, clock, monkeypatch
):
    add(project := new_project(), [0])
    monkeypatch.setattr("roadlake.operations.full_disk.has_room", lambda _: False)
    monkeypatch.setattr("roadlake.lake.files.SNAPSHOT_BYTES_AN_HOUR", 1)
    take_snapshot(project.lake)
    before = list(project.storage.list("catalog/snapshots"))

    clock.skip(hours=6)
    free_space(project)

    assert list(project.storage.list("catalog/snapshots")) == before
