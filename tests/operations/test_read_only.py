"""A backup that cannot be written to can be queried and verified."""

import shutil
import sys
import tarfile

import pyarrow.parquet as pq
import pytest
import yaml

from roadlake.lake.snapshots import take_snapshot
from tests.support import needs
from tests.support.archive import numbered
from tests.support.disks import read_only
from tests.support.projects import import_file, write_settings

READ = """
import contextlib, sys, roadlake
from roadlake_cli.main import main

for command in ("query gps", "verify", "status", "reindex gps"):
    sys.argv[1:] = command.split()
    try:
        main()
    except SystemExit as ending:
        print(f"{command}: {ending.code}")
with roadlake.open() as project:
    print("rows:", len(project.query("gps").to_arrow()))
    print("speeds:", project.maps.active() and len(project.speeds.read().to_arrow()) > 0)
"""


def assert_readable(backup, rows, cwd=None):
    done = read_only(backup, sys.executable, "-c", READ, cwd=cwd)
    assert done.returncode == 0, done.stderr
    lines = done.stdout.splitlines()
    assert {"query gps: 0", "verify: 0", "status: 0", f"rows: {rows}"} <= set(lines), done.stdout
    (refusal,) = (line for line in lines if line.startswith("reindex gps: "))
    assert "read-only" in refusal
    return lines


@pytest.mark.parametrize("copied", ["at rest", "running", "without the log's index", "storage"])
def test_a_backup_of_any_kind_is_read(new_project, tmp_path, copied):
    project, backup = new_project(), tmp_path / "backup"
    for number in range(3):
        (path := tmp_path / f"{number}.jsonl").write_bytes(*numbered([number]))
        import_file(project, path)
        if number == 1:
            take_snapshot(project.lake)
    if copied == "at rest":
        project.lake.catalog.close()
    left_out = {"storage": ".roadlake", "without the log's index": "*-shm"}.get(copied, "")
    shutil.copytree(project.folder, backup, ignore=shutil.ignore_patterns(left_out))

    assert_readable(backup, 3)


@pytest.mark.parametrize("named", ["with its catalog", "from another folder"])
def test_a_backup_that_the_first_release_wrote_is_read(tmp_path, named):
    (pin,) = sorted(needs.REPOSITORY.glob("tests/releases/*/sqlite.tar.xz"))[:1]
    with tarfile.open(pin) as archive:
        archive.extractall(tmp_path, filter="data")
    backup = folder = tmp_path / "project"
    settings = yaml.safe_load((backup / "roadlake.yaml").read_text())
    if named == "from another folder":
        shutil.copytree(
            backup, folder := tmp_path / "other", ignore=shutil.ignore_patterns("*lake")
        )
        write_settings(folder, **settings | {"storage": str(backup / "lake")})

    rows = pq.read_metadata(tmp_path / "expected/pinned/records-gps.parquet").num_rows
    assert "speeds: True" in assert_readable(backup, rows, cwd=folder)
