import shutil
from itertools import count
from pathlib import Path

import pytest
from pyiceberg.table import StaticTable

from roadlake.archive.rewriting import reindex
from roadlake.archive.verify import verify
from roadlake.base.clock import ALWAYS
from roadlake.errors import ServiceError, SettingsError
from roadlake.lake.snapshots import take_snapshot
from roadlake.operations.erasure import erase
from roadlake.operations.promotion import promote
from roadlake.operations.status import status
from roadlake.operations.upkeep import compact_files
from roadlake.tables.listing import address_of
from tests.support.archive import before_writes, failing_writes, sweep_all
from tests.support.erasure import unpacked
from tests.support.projects import import_fixes, refresh, roadlake
from tests.support.service import served
from tests.support.two_maps import trip


def static(project, name):
    return StaticTable.from_metadata(address_of(project.lake, f"tables/{name}"))


def rows(project, name):
    return len(static(project, name).scan().to_arrow())


def manifests(project, name):
    table = static(project, name)
    return {each.manifest_path for each in table.current_snapshot().manifests(table.io)}


def late_trip(project, minutes=4):
    import_fixes(project, trip("van-0", 2, minutes=minutes))
    refresh(project)


def test_only_what_changed_is_written_and_under_up_not_at_once(three_days, clock, each_catalog):
    project, written = three_days(**each_catalog), []
    publisher = project.tables.publisher
    assert publisher.is_due(paced=True) and publisher.publish() == 7
    assert not publisher.is_due() and publisher.publish() == 0
    days = manifests(project, "gps")

    import_fixes(project, trip("late"))
    assert publisher.is_due() and not publisher.is_due(paced=True)
    clock.skip(minutes=8)
    assert publisher.is_due(paced=True)
    with before_writes(project, written.append):
        assert publisher.publish() == 1

    assert len(written) == 4 and all(path.startswith("tables/gps/") for path in written)
    assert len(days & manifests(project, "gps")) == 2
    assert rows(project, "gps") == 7 * 22 and not publisher.is_due()
    assert verify(project.lake).problems == []


def test_a_snapshot_stays_while_it_is_the_newest_and_a_day_longer(three_days, clock):
    project = three_days()
    late_trip(project)
    project.tables.publisher.publish()
    old = [static(project, name) for name in ("gps", "matched_fixes")]

    late_trip(project, minutes=8)
    assert compact_files(project)
    sweep_all(project, clock)
    project.tables.publisher.publish()
    clock.skip(hours=23)
    take_snapshot(project.lake)
    project.lake.sweep()

    assert [len(table.scan().to_arrow()) for table in old] == [7 * 22] * 2
    sweep_all(project, clock)
    assert [rows(project, name) for name in ("gps", "matched_fixes")] == [8 * 22] * 2
    live = {file for file in project.lake.storage.list("tables") if "version-hint" not in file}
    assert sum(path.endswith(".json") for path in live) == 7
    with pytest.raises(FileNotFoundError):
        old[0].scan().to_arrow()


def test_a_failure_at_any_write_leaves_readable_tables_with_unbroken_numbers(three_days, clock):
    project = three_days()
    project.tables.publisher.publish()
    late_trip(project)
    compact_files(project)

    for after in count():
        try:
            with failing_writes(project, after):
                project.tables.publisher.publish()
            break
        except ServiceError:
            assert project.tables.publisher.is_due()
        numbers = sorted(
            int(Path(path).name[1:].partition(".")[0])
            for path in project.storage.list("tables/gps")
            if path.endswith(".json")
        )
        assert numbers == list(range(numbers[0], numbers[-1] + 1))
        sweep_all(project, clock)
        assert {rows(project, name) for name in ("gps", "matched_fixes")} <= {6 * 22, 7 * 22}

    assert after > 3 and not project.tables.publisher.is_due()
    assert rows(project, "gps") == rows(project, "matched_fixes") == 7 * 22


def test_a_table_that_fails_is_told_of_and_an_erasure_withdraws_it(three_days):
    project = three_days()
    project.tables.publisher.publish()
    import_fixes(project, trip("late"))

    def refuse(path):
        if path.startswith("tables/gps/"):
            raise ServiceError("no access")

    with before_writes(project, refuse):
        with pytest.raises(ServiceError):
            project.tables.publisher.publish()
        assert "The Iceberg table gps is behind. no access" in status(project)["notices"]
        assert erase(project, "van-0", ALWAYS)["outcome"] == "unfinished"
    assert "gps" not in project.tables.published()
    project.tables.publisher.publish()
    assert rows(project, "gps") == 4 * 22 and project.tables.problems() == {}


def test_a_promotion_takes_the_tables_along(three_days):
    project = three_days()
    project.tables.publisher.publish()
    added = project.maps.add(project.folder / "new.osm")
    refresh(project)

    promote(project, added, force=True)

    maps = project.sql("SELECT DISTINCT map_id FROM segments JOIN speeds USING (map_id, segment)")
    assert maps.to_arrow().to_pylist() == [{"map_id": added.id}]
    assert not project.tables.publisher.is_due()


def test_no_vehicle_is_named_in_the_metadata(three_days):
    project = three_days(layers={"gps": {"index": ["time:timewindow:7h", "vehicle_id:string"]}})
    late_trip(project)
    project.tables.publisher.publish()

    paths = [Path(project.storage.uri(path)) for path in project.storage.list("tables")]

    assert {path.suffix for path in paths} == {".avro", ".json", ".parquet", ".text"}
    assert not [path for path in paths if b"van-" in unpacked(path)]
    assert rows(project, "gps") == 7 * 22


def test_a_table_is_withdrawn_while_its_layer_cannot_be_read(three_days, new_project, clock):
    (project := three_days()).tables.publisher.publish()
    project = new_project(project.folder, layers={"gps": {"index": ["time:timewindow:1d"]}})

    project.tables.publisher.publish()

    assert "gps" not in project.tables.published() and not project.tables.publisher.is_due()
    assert not [path for path in project.storage.list("tables/gps") if not path.endswith(".avro")]
    with pytest.raises(SettingsError, match="roadlake reindex gps"):
        project.tables.load("gps")
    assert any("gps is not published" in notice for notice in status(project)["notices"])
    reindex(project.layer("gps"))
    project.tables.publisher.publish()
    assert rows(project, "gps") == 6 * 22 and project.tables.problems() == {}

    project = new_project(project.folder, layers={"other": {}})
    project.tables.publisher.publish()
    sweep_all(project, clock)
    assert list(project.storage.list("tables/gps")) == []


def test_a_run_publishes_a_moved_storage_for_its_new_place(three_days, new_project):
    project = three_days()
    late_trip(project)
    project.tables.publisher.publish()
    shutil.move(project.folder / "lake", project.folder / "moved")
    project = new_project(project.folder, storage="moved")
    assert project.tables.published() == []

    roadlake(project.folder, "run")

    assert rows(project, "gps") == rows(project, "matched_fixes") == 7 * 22
    assert rows(project, "segments") and not project.tables.publisher.is_due()


def test_the_catalog_is_read_only_and_behind_the_token(three_days, monkeypatch):
    monkeypatch.setenv("ROADLAKE_TOKEN", "the-token")
    project, tables = three_days(), "/iceberg/v1/namespaces/roadlake/tables"

    def error(reply):
        return reply.status_code, reply.json()["error"]["type"]

    with served(project) as client:
        assert error(client.get("/iceberg/v1/config")) == (401, "UnauthorizedException")
        client.headers["Authorization"] = "Bearer the-token"
        assert "not published yet" in client.get(f"{tables}/gps").json()["error"]["message"]
        project.tables.publisher.publish()

        assert len(client.get(tables).json()["identifiers"]) == 7
        assert client.get(f"{tables}/gps?snapshots=all").json()["metadata"]["format-version"] == 2
        assert [client.head(f"{tables}/{name}").status_code for name in ("gps", "x")] == [204, 404]
        assert error(client.get(f"{tables}/x")) == (404, "NoSuchTableException")
        assert error(client.get("/iceberg/v1/namespaces/x")) == (404, "NoSuchNamespaceException")
        assert error(client.delete(f"{tables}/gps")) == (403, "ForbiddenException")
        assert error(client.post(f"{tables}/gps", json={})) == (403, "ForbiddenException")
