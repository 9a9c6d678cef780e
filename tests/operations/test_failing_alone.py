"""One layer, file or upkeep step that fails does not stop the others, and is shown."""

import shutil
from datetime import UTC, datetime
from pathlib import Path
from unittest.mock import patch

import pyarrow as pa
import pytest

from platform_defs.catch_up import CatchUp
from platform_defs.instance import open_instance
from platform_defs.upkeep import UPKEEP
from roadlake.archive.compaction import compact
from roadlake.archive.importing import FileImport
from roadlake.archive.rewriting import reindex
from roadlake.archive.totals import totals
from roadlake.archive.tracefiles.files import find_files
from roadlake.base.clock import Period
from roadlake.errors import DamagedFileError, MissingFileError, RoadlakeError, SettingsError
from roadlake.lake.files import Lake
from roadlake.lake.snapshots import last_snapshot_ms
from roadlake.operations.status import status
from roadlake.operations.upkeep import compact_files
from roadlake.roads.due import Due
from roadlake.roads.results import Results
from roadlake.settings.storage import S3Settings
from tests.support.archive import live_paths
from tests.support.projects import import_fixes, refresh
from tests.support.two_maps import speeds_of, trip, with_two_maps, write_maps


def run(project, *first):
    """The problems with which `roadlake run` would end."""
    with open_instance(project) as instance:
        work = CatchUp(project, instance)
        work.run(*first)
    return "\n".join(work.problems)


def add_file(project, fixes, layer="gps"):
    before = set(live_paths(project, "records"))
    import_fixes(project, fixes, layer)
    (path,) = set(live_paths(project, "records")) - before
    return Path(project.storage.uri(path))


def lose(path):
    path.unlink()


def damage(path):
    path.write_bytes(path.read_bytes()[:-9])


@pytest.mark.usefixtures("clock_in_runs")
def test_a_layer_that_awaits_reindex_stops_no_upkeep_of_the_others(new_project, clock):
    layers = {"a": {"ttl": "2 days"}, "b": {"ttl": "2 days"}, "gps": {}}
    project = new_project(layers=layers)
    for name in ("a", "b", "gps", "gps"):
        swept = add_file(project, trip(f"van-{len(live_paths(project))}"), name)
    project = new_project(project.folder, layers=layers | {"a": layers["a"] | {"format": "avro"}})

    for _ in range(2):
        clock.skip(days=3)
        assert "roadlake reindex a" in run(project, UPKEEP)

    assert [totals(layer).rows for layer in project.layers] == [22, 0, 44]
    assert len(live_paths(project, "records")) == 2
    assert clock() - last_snapshot_ms(project.lake) < 600_000
    assert not swept.exists()
    (notice,) = status(project)["notices"]
    assert "upkeep" in notice and "roadlake reindex a" in notice

    reindex(project.layer("a"))
    assert run(project, UPKEEP) == ""
    assert status(project)["notices"] == []


@pytest.mark.usefixtures("clock_in_runs")
def test_fixes_that_outlive_their_ttl_before_any_run_still_give_speeds(new_project, clock):
    punctual, stopped = new_project(), new_project(layers={"gps": {"ttl": "2 days"}})
    for each in (punctual, stopped):
        each.maps.add(write_maps(each.folder)[0])
        import_fixes(each, trip(hours=13, minutes=58))
    refresh(punctual)
    clock.skip(days=3)

    assert run(stopped, UPKEEP) == ""

    assert totals(stopped.layer("gps")).rows == 0
    assert len(speeds_of(stopped)) and speeds_of(stopped) == speeds_of(punctual)


def test_a_step_that_crashes_stops_no_later_one_and_keeps_its_text_to_itself(new_project):
    project = new_project()
    for vehicle in ("van-0", "van-1"):
        add_file(project, trip(vehicle))

    with patch.object(Lake, "sweep", side_effect=KeyError("van-0")):
        problems = run(project, UPKEEP)

    assert "sweep" in problems and "KeyError" in problems and "van-0" not in problems
    assert len(live_paths(project, "records")) == 1


@pytest.mark.parametrize("harm", [lose, damage])
def test_compaction_merges_all_but_a_harmed_file_and_that_one_once_it_is_back(new_project, harm):
    project = new_project()
    *_, harmed = [add_file(project, trip(f"van-{n}", days=d)) for d in (0, 1) for n in range(3)]
    content = harmed.read_bytes()
    harm(harmed)

    with pytest.raises((MissingFileError, DamagedFileError), match=harmed.name):
        compact(project.layer("gps"))
    assert len(live_paths(project, "records")) == 3

    harmed.write_bytes(content)
    assert compact(project.layer("gps")) == 1


def test_a_damaged_result_file_stops_no_other_compaction(new_project):
    project = new_project()
    project.maps.add(write_maps(project.folder)[0])
    for minutes in (0, 20, 40):
        import_fixes(project, trip(minutes=minutes))
        refresh(project)
    results = Results(project.lake, project.result_sets.active())
    damage(harmed := Path(project.storage.uri(results.parts("fixes", Period())[0].path)))

    with pytest.raises(DamagedFileError, match=harmed.name):
        compact_files(project)

    assert [len(results.parts(kind, Period())) for kind in ("fixes", "speeds")] == [2, 1]
    assert len(live_paths(project, "records")) == 1


def test_reindex_and_undo_do_all_that_a_damaged_file_leaves_possible(new_project):
    project = new_project()
    first = add_file(project, trip("van-0"))
    add_file(project, trip("van-1"))
    content = first.read_bytes()
    damage(first)
    project = new_project(project.folder, layers={"gps": {"format": "avro"}})

    with pytest.raises(DamagedFileError, match=first.name):
        reindex(project.layer("gps"))
    assert {Path(path).suffix for path in live_paths(project, "records")} == {".avro", ".parquet"}
    first.write_bytes(content)
    reindex(project.layer("gps"))

    import_fixes(project, pa.concat_tables(trip("van-2", hours=hour) for hour in (0, 1, 2)))
    compact(project.layer("gps"))
    with project.lake.catalog.read() as tx:
        shared = max(tx.execute(project.layer("gps").live_files("records")), key=lambda f: f.rows)
    damage(Path(project.storage.uri(shared.path)))
    (file,) = find_files([str(project.folder / "fixes.csv")], S3Settings())
    with pytest.raises(DamagedFileError):
        FileImport.of(project.layer("gps"), file).undo()
    assert live_paths(project, "records") == [shared.path]


@pytest.mark.parametrize("harm", [lose, damage])
def test_only_the_windows_of_a_harmed_file_wait_and_status_says_why(new_project, harm, clock):
    sound, project = new_project(), new_project()
    for each in (sound, project):
        each.maps.add(write_maps(each.folder)[0])
        _, harmed, _ = [add_file(each, trip(hours=hour)) for hour in (-6, 0, 6)]
    refresh(sound)
    content = harmed.read_bytes()
    harm(harmed)
    began = datetime.now(UTC)

    assert harmed.name in run(project)

    assert {start.hour for start in speeds_of(project)["window_start"].to_pylist()} == {4, 16}
    (wait,) = status(project)["retries"]
    assert wait["windows"] == 1 and harmed.name in wait["message"] and "backup" in wait["message"]
    clock.set(began)  # However long that took.
    due = Due(project.result_sets)
    assert not due.days_to_match() + due.days_to_finish(), "the daemon would try without a pause"

    harmed.write_bytes(content)
    assert run(project) == ""
    assert speeds_of(project) == speeds_of(sound)
    assert status(project)["retries"] == []


def test_a_lost_rollback_map_stops_no_speeds_and_can_be_added_again(new_project):
    folder = with_two_maps(new_project()).folder
    project = new_project(folder)
    old, before = project.maps.find("old.osm"), len(speeds_of(project))
    shutil.rmtree(folder / "lake" / "maps" / old.id)
    import_fixes(project, trip(hours=1))

    assert old.id in run(project)

    assert len(speeds_of(project)) > before
    assert (folder / "exports" / "current" / "osrm-speeds.csv").exists()
    (wait,) = status(project)["retries"]
    assert "Add the map again" in wait["message"]

    project.maps.add(folder / "old.osm")
    assert run(project) == ""
    assert status(project)["retries"] == []


def test_a_lost_file_of_matches_holds_up_only_its_own_speeds(new_project):
    project = new_project()
    project.maps.add(write_maps(project.folder)[0])
    for hour in (0, 1):
        import_fixes(project, trip(hours=hour))
        project.pipeline.run("matched")
    newest = Results(project.lake, project.result_sets.active()).parts("pieces", Period())[-1]
    project.storage.delete(newest.path)

    with pytest.raises(RoadlakeError, match=newest.path):
        project.pipeline.run("measured")

    assert {start.hour for start in speeds_of(project)["window_start"].to_pylist()} == {10}


def test_a_comment_in_a_key_functions_file_changes_nothing_but_new_code_does(new_project):
    layers = {"gps": {"index": ["time:timewindow:1h", "depot:string"], "keys": {"depot": "f:of"}}}
    project = new_project(layers=layers)
    (code := project.folder / "f.py").write_text("def of(record):\n    return 'north'\n")
    import_fixes(project, trip("van-0"))

    code.write_text('# Ask Operations.\n\ndef of(record):\n    return "north"  # for now\n')
    import_fixes(project := new_project(project.folder, layers=layers), trip("van-1"))
    assert compact(project.layer("gps")) == 1
    assert reindex(project.layer("gps")).rows == 0

    code.write_text("def of(record):\n    return 'south'\n")
    with pytest.raises(SettingsError, match="roadlake reindex gps"):
        import_fixes(new_project(project.folder, layers=layers), trip("van-2"))
