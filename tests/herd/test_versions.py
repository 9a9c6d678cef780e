import json
import tempfile
from datetime import timedelta
from itertools import count, pairwise
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from roadlake.archive.compaction import compact
from roadlake.archive.expiry import expire
from roadlake.archive.importing import FileImport
from roadlake.archive.landing import land
from roadlake.archive.rewriting import reindex
from roadlake.archive.tracefiles.files import find_files
from roadlake.archive.verify import verify
from roadlake.base.clock import Period
from roadlake.base.fixes import FIXES
from roadlake.errors import NotFoundError, SettingsError
from roadlake.herd import versions
from roadlake.herd.days import days_to_register
from roadlake.herd.listing import latest_data
from roadlake.herd.names import Names
from roadlake.herd.registry import Question, Registry
from roadlake.herd.schema import herd_files, herd_formats, herd_lineage
from roadlake.maps.segments import SEGMENTS
from roadlake.operations.erasure import erase
from roadlake.operations.upkeep import compact_files
from roadlake.project import Project
from roadlake.roads.results import Results
from roadlake.settings.storage import S3Settings
from roadlake.simulation.town import write_town
from tests.support.archive import sweep_all
from tests.support.herd import DAY, TILE, register, table_in
from tests.support.projects import (
    LAST_WEEK,
    FakeClock,
    drive,
    gps_message,
    import_file,
    import_fixes,
    write_csv,
    write_settings,
)

CELL, MATCHES, SPEEDS = "archive/gps", "matched_traces", "road_speeds"
NUMBERS = count()


def add_fix(project):
    fix = {"vehicle_id": f"van-{next(NUMBERS)}", "lon": 2.2, "lat": 54.8, "timestamp": LAST_WEEK}
    return add(project, pa.Table.from_pylist([fix], FIXES))


def add(project, fixes):
    import_file(project, path := write_csv(project.folder / f"{next(NUMBERS)}.csv", fixes))
    return path


def undo(project, path):
    (file,) = find_files([str(path)], S3Settings())
    FileImport.of(project.layer("gps"), file).undo()


def measure(project):
    project.pipeline.run("matched")
    project.pipeline.run("measured")


def late_van(graph):
    fixes = drive(graph, minutes=3, vehicles=1, seed=5).fixes
    return fixes.set_column(0, "vehicle_id", pa.repeat("late", len(fixes)))


def ask(project, question):
    names, catalog = Names(project.settings), project.lake.catalog
    with catalog.read() as tx:
        return question(Registry(tx, names, catalog.now_ms()))


def history(project, dataset=CELL):
    """The registry's reply for each version."""

    def replies(registry):
        found = versions.find_versions(registry.tx)
        return [registry.data(version) for version in found if version.dataset == dataset]

    return ask(project, replies)


def files(data):
    return data["storageUnits"][0]["storageFiles"]


def states(project, dataset=CELL):
    return [
        (data["status"], sum(file["rowCount"] for file in files(data)))
        for data in history(project, dataset)
    ]


def served_path(project, data, file):
    name = file["filePath"].rpartition("/")[2]
    return ask(project, lambda registry: registry.file_path(data["id"], name))


def rows_of(project, data):
    listed = [f | {"fileName": served_path(project, data, f)} for f in files(data)]
    return table_in({"manifestFiles": listed}, project.folder / "lake")


def side_car(project):
    return project.folder / f"lake/archive/gps/{DAY}/{TILE}/manifest.json"


@pytest.fixture
def measured(new_project, town, town_graph):
    project = new_project()
    project.maps.add(town)
    import_fixes(project, drive(town_graph, vehicles=3).fixes)
    measure(project)
    register(project)
    return project


def test_changes_become_a_valid_version_at_most_every_ten_minutes(new_project, each_catalog, clock):
    project = new_project(**each_catalog)
    for _ in range(4):
        add_fix(project)
        register(project, at_once=False)
        clock.skip(minutes=3)
    assert states(project) == [("VALID", 1), ("VALID", 4)]

    for _ in range(2):
        add_fix(project)
        register(project, at_once=False)
    assert states(project) == [("VALID", 1), ("VALID", 4), ("UPLOADING", 6)]
    names = Names(project.settings)
    (latest,) = latest_data(project.lake.catalog, names, "gps", DAY, TILE)
    assert latest["version"] == 1

    register(project, at_once=True)
    assert states(project)[-1] == ("VALID", 6)


def test_compaction_makes_the_next_version_and_the_old_ones_stay_for_a_week(new_project, clock):
    project = new_project()
    for _ in range(3):
        add_fix(project)
        register(project)
    before = history(project)[-1]

    assert compact(project.layer("gps")) == 2
    assert history(project)[-1] == before
    register(project)

    sweep_all(project, clock)
    assert states(project) == [("VALID", 1), ("VALID", 2), ("VALID", 3), ("VALID", 3)]
    assert [files(data) for data in history(project)].index(files(before)) == 2
    assert (len(rows_of(project, before)), len(files(history(project)[-1]))) == (3, 1)

    sweep_all(project, clock)
    assert states(project) == [("DELETED", 0)] * 3 + [("VALID", 3)]
    add_fix(project)
    register(project)
    with project.lake.catalog.read() as tx:
        assert len(tx.execute(herd_files.select()).all()) == 2


@settings(max_examples=8)
@example(["add", "compact", "wait", "add", "undo", "sweep"])
@given(st.lists(st.sampled_from(["add", "add", "undo", "compact", "wait", "sweep"]), max_size=7))
def test_whatever_happens_the_latest_version_is_whole_and_no_valid_one_has_removed_records(steps):
    clock, imports = FakeClock(), []
    with (
        tempfile.TemporaryDirectory() as folder,
        Project(write_settings(Path(folder)), clock) as project,
    ):
        handed_out = {}
        for step in ["add", *steps]:
            if step == "add":
                imports.append(add_fix(project))
            elif step == "undo" and imports:
                undo(project, imports.pop(0))
            elif step == "compact":
                compact(project.layer("gps"))
            elif step == "wait":
                clock.skip(minutes=6)
            elif step == "sweep":
                sweep_all(project, clock)
            register(project, at_once=False)
            assert side_car(project).exists() == bool(imports)
            for data in history(project):
                if files(data) and data["status"] != "UPLOADING":
                    assert handed_out.setdefault(data["version"], files(data)) == files(data)

        held = set(project.query("gps").to_arrow()["vehicle_id"].to_pylist())
        given_out = [
            set(rows_of(project, data)["vehicle_id"].to_pylist())
            for data in history(project)
            if data["status"] in ("VALID", "UPLOADING")
        ]
        assert all(older <= newer for older, newer in pairwise(given_out))
        assert given_out[-1:] == ([held] if held else [])
        if held:
            assert "VALID" in dict(states(project))
            listed = table_in(json.loads(side_car(project).read_bytes()), side_car(project).parent)
            assert len(listed) == len(held)


def test_expired_records_are_given_by_no_version_but_their_speeds_stay(
    measured, new_project, clock
):
    project = new_project(measured.folder, layers={"gps": {"ttl": "1 day"}})
    (before,) = history(project)
    clock.skip(days=2)

    expire(project.layer("gps"))

    assert states(project) == [("EXPIRED", 0)]
    with pytest.raises(NotFoundError):
        served_path(project, before, files(before)[0])
    register(project)
    assert not side_car(project).exists()
    assert [status for status, _ in states(project, SPEEDS)] == ["VALID"]


def test_an_undone_import_makes_the_versions_of_matches_and_speeds_invalid(measured, town_graph):
    first = {dataset: states(measured, dataset)[0] for dataset in (CELL, MATCHES, SPEEDS)}
    late = add(measured, late_van(town_graph))
    measure(measured)
    register(measured)
    assert "late" in rows_of(measured, history(measured, MATCHES)[-1])["vehicle_id"].to_pylist()

    invalid = {name: [("INVALID", rows) for _, rows in states(measured, name)] for name in first}

    undo(measured, late)
    register(measured, at_once=False)
    assert [states(measured, name) for name in (MATCHES, SPEEDS)] == [
        invalid[MATCHES],
        invalid[SPEEDS],
    ]

    measure(measured)
    register(measured, at_once=False)
    for dataset, state in first.items():
        assert states(measured, dataset) == [*invalid[dataset], state]


def test_a_version_of_results_has_no_replaced_rows_and_outlives_compaction(
    measured, town_graph, clock
):
    (old,) = history(measured, SPEEDS)
    add(measured, late_van(town_graph))
    measure(measured)
    parts = Results(measured.lake, measured.result_sets.active()).parts("speeds", Period())
    assert any(part.rows < part.stored_rows for part in parts)
    assert not days_to_register(measured.result_sets, at_once=False)
    clock.skip(minutes=10)

    register(measured, at_once=False)

    columns = ["window_start", "segment", "distance_m"]
    order = [(name, "ascending") for name in columns]
    expected = measured.speeds.read().to_arrow().select(columns).sort_by(order)
    handed_out = rows_of(measured, history(measured, SPEEDS)[1]).select(columns)
    assert handed_out.cast(expected.schema).sort_by(order) == expected  # Files have microseconds.
    assert rows_of(measured, old).num_rows == states(measured, SPEEDS)[0][1] < len(expected)

    assert compact_files(measured)
    register(measured)
    clock.skip(days=7)
    sweep_all(measured, clock)
    assert states(measured, SPEEDS) == [("DELETED", 0)] * 2 + [("VALID", len(expected))]
    assert not days_to_register(measured.result_sets, at_once=True)
    assert verify(measured.lake).problems == []


def test_versions_with_no_files_are_forgotten_after_a_week_unless_they_are_parents(
    measured, new_project, town_graph, clock
):
    measured = new_project(measured.folder, herd={"keep": "1 day"})

    def numbers(dataset):
        return [data["version"] for data in history(measured, dataset)]

    def wait_and_add_a_fix(**duration):
        clock.skip(**duration)
        add_fix(measured)
        register(measured)

    add(measured, late_van(town_graph))
    measure(measured)
    register(measured)
    for _ in range(2):
        wait_and_add_a_fix(minutes=1)
    compact_files(measured)
    register(measured)
    sweep_all(measured, clock)
    wait_and_add_a_fix(days=1)
    assert numbers(CELL) == [0, 1, 2, 3, 4, 5]

    wait_and_add_a_fix(days=3)

    (speeds,), (uncompacted, matches) = history(measured, SPEEDS), history(measured, MATCHES)
    assert [each["status"] for each in (speeds, uncompacted, matches)] == [
        "VALID",
        "DELETED",
        "VALID",
    ]
    assert speeds["businessObjectDataParents"][1]["businessObjectDataVersion"] == matches["version"]
    assert matches["businessObjectDataParents"][0]["businessObjectDataVersion"] == 1
    assert numbers(CELL) == [1, 4, 5, 6]
    assert [status for status, _ in states(measured)] == ["DELETED", "VALID", "VALID", "VALID"]
    with measured.lake.catalog.read() as tx:
        assert {row.child for row in tx.execute(herd_lineage.select())} == {
            speeds["id"],
            uncompacted["id"],
            matches["id"],
        }


def test_an_old_version_that_is_whole_is_kept(new_project, each_catalog, clock):
    project = new_project(**each_catalog)
    for _ in range(3):
        add_fix(project)
        register(project)
        clock.skip(days=30)

    assert states(project) == [("VALID", 1), ("VALID", 2), ("VALID", 3)]


@pytest.mark.parametrize("has_expired", [False, True])
def test_no_version_gives_an_erased_vehicle_and_the_latest_is_whole(
    measured, new_project, town_graph, clock, has_expired
):
    project, datasets = measured, [MATCHES] if has_expired else [CELL, MATCHES]
    add(project, late_van(town_graph))
    for _ in range(2):
        measure(project)
        register(project)
        compact_files(project)
    if has_expired:
        project = new_project(project.folder, layers={"gps": {"ttl": "1 day"}})
        clock.skip(days=2)
        expire(project.layer("gps"))

    def vehicles(dataset):
        return [
            set(rows_of(project, data)["vehicle_id"].to_pylist())
            for data in history(project, dataset)
            if files(data)
        ]

    others = {dataset: vehicles(dataset)[0] - {"late"} for dataset in datasets}
    assert all("late" in vehicles(dataset)[-1] for dataset in datasets)

    erase(project, "late", Period())

    assert not any("late" in given for dataset in datasets for given in vehicles(dataset))
    register(project)
    for dataset in datasets:
        assert not any("late" in given for given in vehicles(dataset))
        assert (states(project, dataset)[-1][0], vehicles(dataset)[-1]) == (
            "VALID",
            others[dataset],
        )
    assert len(rows_of(project, history(project, SPEEDS)[-1])) == len(
        project.speeds.read().to_arrow()
    )


def test_a_promotion_and_a_rollback_make_versions_whose_parent_is_their_map(measured, tmp_path):
    write_town(path := tmp_path / "other.osm.pbf", seed=9)
    sets, old = measured.result_sets, measured.result_sets.active()
    new = sets.of_map(measured.maps.add(path).id)
    measure(measured)
    register(measured)
    assert len(history(measured, SPEEDS)) == 1

    for result_set in (new, old):
        sets.activate(result_set)
        register(measured)

    parents = [data["businessObjectDataParents"] for data in history(measured, SPEEDS)]
    assert [[key["partitionValue"] for key in keys] for keys in parents] == [
        [each.map_id, DAY] for each in (old, new, old)
    ]
    for data in history(measured, "base_map"):
        segments = rows_of(measured, data)
        assert segments.schema.names == SEGMENTS.names
        assert len(segments) == measured.maps.graph(data["partitionValue"]).segment_count


def test_matches_at_midnight_have_the_cells_of_both_days_as_parents(new_project, town, town_graph):
    project = new_project()
    project.maps.add(town)
    before_midnight = LAST_WEEK.replace(hour=0) - timedelta(minutes=2)
    import_fixes(project, drive(town_graph, 4, vehicles=1, start=before_midnight).fixes)
    measure(project)
    register(project)

    parents = history(project, MATCHES)[-1]["businessObjectDataParents"]
    days = [key["partitionValue"] for key in parents if key["subPartitionValues"]]
    assert days == [before_midnight.date().isoformat(), DAY]


def test_attributes_carry_offsets_and_the_run_and_a_new_schema_raises_the_format(
    new_project, broker
):
    index = {"index": ["ingestionTime:timewindow:86400000"], "codec": "json"}
    layers = {"gps": {"topic": (topic := broker.new_topic()), **index}}
    project = new_project(kafka=broker.settings, layers=layers)
    for message in (gps_message(), gps_message(), gps_message(colour="red")):
        broker.produce(topic, [message], partition=0)
        land(project.layer("gps"), project.kafka)
        register(project)

    found = history(project)
    assert [data["businessObjectFormatVersion"] for data in found] == [0, 0, 1]
    attributes = {each["name"]: each["value"] for each in found[-1]["attributes"]}
    assert [v for name, v in attributes.items() if name.startswith(f"kafka:{topic}:")] == ["0-2"]
    assert attributes["dagsterRunId"] == "a-run"


def test_a_reindexed_layer_is_registered_under_its_new_file_type(new_project):
    project = new_project()
    add_fix(project)
    register(project)
    project = new_project(project.folder, layers={"gps": {"format": "avro"}})

    reindex(project.layer("gps"))
    register(project)

    def find(registry):
        gps = registry.names.find("roadlake", "gps", "raw")
        return registry.find(Question(gps, "avro", DAY, [TILE]))

    assert ask(project, find).version == 1
    assert states(project) == [("INVALID", 1), ("VALID", 1)]


@pytest.mark.parametrize(
    ("definitions", "message"),
    [({"gsp": "FIXES"}, "did you mean 'gps'"), ({"road_speeds": "base_map"}, "Two datasets")],
)
def test_names_that_cannot_work_are_refused(new_project, definitions, message):
    settings = new_project(herd={"definitions": definitions}).settings
    with pytest.raises(SettingsError, match=message):
        Names(settings)


def test_a_file_that_was_written_again_does_not_raise_the_format(new_project):
    project = new_project()
    for _ in range(3):
        add_fix(project)
        compact(project.layer("gps"))
        register(project)

    assert [data["businessObjectFormatVersion"] for data in history(project)] == [0, 0, 0]


def test_ids_stay_those_that_catalogs_hold():
    cell = versions.Partition("archive-gps", "2024-05-01", "8-137-83")
    base_map = versions.Partition("base_map", "abc")

    assert (cell.id, cell.version_id(3)) == (1641754156753923366, 6901116535824388334)
    assert (base_map.id, base_map.version_id(3)) == (6942565560117949416, 7521782748685596259)


def test_the_format_of_a_base_map_is_spelled_as_catalogs_hold_it(measured):
    with measured.lake.catalog.read() as tx:
        stored = tx.execute(herd_formats.select().filter_by(dataset="base_map")).one()

    assert stored.schema_hash == (
        "[('segment', 'int32'), ('way_id', 'int64'), ('from_node', 'int64'), "
        "('to_node', 'int64'), ('length_m', 'double'), ('highway', 'string'), "
        "('name', 'string'), ('geometry', 'binary'), ('speed_limit_kmh', 'double'), "
        "('forbidden', 'string')]"
    )


def test_a_valid_version_keeps_its_rows_when_the_clock_is_set_back(new_project, clock):
    add_fix(project := new_project())
    register(project, at_once=False)

    clock.skip(hours=-2)
    add_fix(project)
    register(project, at_once=False)

    assert states(project, CELL) == [("VALID", 1), ("VALID", 2)]
