"""What a release stored opens in every later one. `pin.py` wrote the projects."""

import json
import shutil
import subprocess
import tarfile
from dataclasses import dataclass
from pathlib import Path

import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

import roadlake as api
from roadlake.base.clock import ALWAYS
from roadlake.lake.merging import due_for_rewrite
from roadlake.roads.result_files import by_window
from roadlake.roads.results import Results
from tests.releases import readings
from tests.releases.readings import ERASED, assert_as_saved, assert_matched_again
from tests.support import needs
from tests.support.postgres import PROGRAM_FOLDERS
from tests.support.projects import roadlake

PINS = sorted(Path(__file__).parent.glob("*/*.tar.xz"))


@dataclass
class Pinned:
    place: Path

    @property
    def folder(self):
        return self.place / "project"

    def expected(self, moment):
        return self.place / "expected" / moment

    @property
    def settings(self):
        return yaml.safe_load((self.folder / "roadlake.yaml").read_text())

    def set(self, **settings):
        (self.folder / "roadlake.yaml").write_text(yaml.safe_dump(self.settings | settings))

    def restore(self, name, url):
        psql = needs.program("psql", *PROGRAM_FOLDERS)
        script = ["--set=ON_ERROR_STOP=1", "--no-psqlrc", "--file", self.place / f"{name}.sql"]
        subprocess.run([psql, *script, url], check=True, stdout=subprocess.DEVNULL)
        self.set(**{name: url})

    def stored_results(self):
        """Each result set's tables, whichever is active."""
        with api.open(self.folder) as project:
            return {
                (each.id, kind): by_window(kind, pa.concat_tables(tables))
                for each in project.result_sets.all()
                for results in [Results(project.lake, each)]
                for kind in ("pieces", "fixes", "speeds")
                if (tables := list(results.read_each(results.parts(kind, ALWAYS))))
            }

    def files_to_sort(self):
        with api.open(self.folder) as project:
            owners = ["gps", *(each.id for each in project.result_sets.all())]
            kinds = "records", "pieces", "fixes", "speeds"
            return [
                f for owner in owners for f in due_for_rewrite(project.lake, owner, kinds, True)
            ]


@pytest.fixture(params=PINS, ids=lambda path: f"{path.parent.name}-{path.name.split('.')[0]}")
def pinned(request, tmp_path, postgres_server):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    pinned = Pinned(tmp_path)
    pinned.restore("postgis", postgres_server.new_database(postgis=True))
    if (tmp_path / "catalog.sql").exists():
        pinned.restore("catalog", postgres_server.new_database())
    return pinned


def everything(folder):
    return readings.records(folder) | readings.results(folder) | readings.herd_versions(folder)


def test_each_release_is_pinned_with_both_kinds_of_catalog():
    assert PINS
    for folder in {path.parent for path in PINS}:
        assert {path.name for path in folder.iterdir()} == {"sqlite.tar.xz", "postgresql.tar.xz"}


def test_a_released_project_opens_runs_and_takes_more_data(pinned):
    folder, stored = pinned.folder, pinned.stored_results()
    assert_as_saved(everything(folder), pinned.expected("pinned"))
    status = json.loads(roadlake(folder, "status", "--json").stdout)
    (notice,) = status["notices"]
    assert status["windows_waiting"] == 0 and "earlier `matching` settings or release" in notice
    assert [layer["problems"] for layer in status["layers"].values()] == [[], [], []]

    assert pinned.files_to_sort()

    roadlake(folder, "run", "--upkeep")
    assert json.loads(roadlake(folder, "status", "--json").stdout)["notices"] == []
    now_stored = pinned.stored_results()
    assert {key: now_stored[key] for key in stored} == stored
    assert pinned.files_to_sort() == []
    assert_as_saved(readings.records(folder), pinned.expected("pinned"))
    assert_matched_again(readings.results(folder), pinned.expected("pinned"))
    # As after any compaction, herd's partitions that have other files have another version.
    versions, saved = (
        table.to_pandas()
        for table in (
            readings.herd_versions(folder)["herd"],
            pq.read_table(pinned.expected("pinned") / "herd.parquet"),
        )
    )
    is_rewritten = versions["files"] != saved["files"]
    assert is_rewritten[versions["name"].str.contains("MATCHED_TRACES|ROAD_SPEEDS")].all()
    assert versions[~is_rewritten].equals(saved[~is_rewritten])
    assert (versions["version"] > saved["version"])[is_rewritten].all()

    with psycopg.connect(pinned.settings["postgis"]) as database:
        traffic = database.execute("SELECT * FROM roadlake.traffic")
        assert "speed_limit_kmh" in [column.name for column in traffic.description]

    roadlake(folder, "import", "gps", pinned.place / "more.csv")
    roadlake(folder, "run")
    assert_matched_again(readings.results(folder), pinned.expected("more"))
    assert ERASED in (pinned.place / "more.csv").read_text()
    with api.open(folder) as project:
        assert len(project.query("gps", "vehicle_id==van-more").to_arrow()) == 22
        assert len(project.query("gps", f"vehicle_id=={ERASED}").to_arrow()) == 0

    roadlake(folder, "map", "rollback")
    assert_matched_again(readings.results(folder), pinned.expected("rolled-back"))
    roadlake(folder, "verify")


def test_a_released_project_is_rebuilt_from_its_storage(pinned, postgres_server):
    folder = pinned.folder
    shutil.rmtree(folder / ".roadlake")
    if (pinned.place / "catalog.sql").exists():
        pinned.set(catalog=postgres_server.new_database())

    assert "; 1 commit" in roadlake(folder, "verify", "--rebuild").stdout
    assert_as_saved(readings.records(folder), pinned.expected("pinned"))
    roadlake(folder, "run")
    assert_matched_again(readings.results(folder), pinned.expected("pinned"))

    roadlake(folder, "import", "gps", pinned.place / "more.csv")
    roadlake(folder, "map", "rollback")
    assert_matched_again(readings.results(folder), pinned.expected("rolled-back"))
