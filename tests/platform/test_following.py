"""Whatever changes the results, Dagster and the user's own assets hear of it."""

import os
import shutil
from datetime import timedelta

import dagster as dg
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from platform_defs.assets.partitions import days_of
from platform_defs.catch_up import CatchUp
from platform_defs.instance import dagster_home, open_instance
from roadlake.base.clock import ALWAYS
from roadlake.base.fixes import FIXES
from roadlake.operations import promotion
from roadlake.operations.erasure import erase
from roadlake.operations.status import status
from roadlake.operations.upkeep import expire_records
from tests.support.dagster import Daemon, catch_up, materialized, newest, newest_check
from tests.support.map_edits import clipped
from tests.support.projects import LAST_WEEK, drive, import_fixes, roadlake

STARTS = LAST_WEEK, LAST_WEEK + timedelta(days=1)
DAYS = [start.date().isoformat() for start in STARTS]
OWN = """
from pathlib import Path
import dagster as dg
import roadlake

def mine(days):
    def make(name):
        @dg.asset(name=name, partitions_def=days, deps=["road_speeds"])
        def vehicles(context: dg.AssetExecutionContext) -> None:
            folder, day = Path(__file__).parent, context.partition_key
            with roadlake.open(folder) as project:
                pieces = project.matches.read(*days.time_window_for_partition_key(day)).to_arrow()
                seen = [project.maps.active().id, *set(pieces["vehicle_id"].to_pylist())]
            with (folder / f"{name}-{day}.txt").open("a") as log:
                print(*seen, file=log)
            if (folder / f"{name}.broken").exists():
                raise ValueError("broken")
        return vehicles
    return [make("first"), make("second")]
"""


@pytest.fixture
def project(new_project, town, town_graph):
    project = new_project()
    project.maps.add(town)
    for start in STARTS:
        import_fixes(project, drive(town_graph, minutes=5, vehicles=4, start=start).fixes)
    return project


def with_own_assets(project, new_project):
    (project.folder / "own.py").write_text(OWN)
    return new_project(project.folder, dagster={"assets": "own:mine"})


def runs_of(project, name="first"):
    """For each day, what the user's asset saw each time."""
    paths = [project.folder / f"{name}-{day}.txt" for day in DAYS]
    return [path.read_text().splitlines() if path.exists() else [] for path in paths]


def shown(project, asset, name):
    with open_instance(project) as instance:
        return [newest(instance, asset, day)[name] for day in DAYS]


def speeds_by_day(project):
    return [len(project.speeds.read(s, s + timedelta(hours=12)).to_arrow()) for s in STARTS]


def test_an_erasure_and_a_new_map_reach_past_days_and_own_assets(project, new_project, town):
    project = with_own_assets(project, new_project)
    catch_up(project)
    before = speeds_by_day(project)
    assert shown(project, "road_speeds", "dagster/row_count") == before
    assert all("van-00001" in only for (only,) in runs_of(project))

    erase(project, "van-00001", ALWAYS)
    catch_up(project)
    assert shown(project, "road_speeds", "dagster/row_count") == speeds_by_day(project) != before
    assert not any("van-00001" in second for _, second in runs_of(project))

    new = project.maps.add(clipped(town, project.folder / "half.osm.pbf"))
    catch_up(project)
    assert shown(project, "road_speeds", "map") == [f"half.osm.pbf ({new.id}), not active"] * 2
    rows_of_new_map = shown(project, "road_speeds", "dagster/row_count")
    assert [len(runs) for runs in runs_of(project)] == [2, 2]
    with open_instance(project) as instance:
        verdict = newest(instance, "map_comparison")["outcome"]
    assert "much worse" in verdict
    assert f"Keep {town.name}" in verdict

    promotion.promote(project, new, force=True)
    catch_up(project)
    assert shown(project, "road_speeds", "map") == [f"half.osm.pbf ({new.id})"] * 2
    assert shown(project, "road_speeds", "dagster/row_count") == speeds_by_day(project)
    assert rows_of_new_map == speeds_by_day(project)
    assert all(runs[-1].startswith(new.id) for runs in runs_of(project))
    with open_instance(project) as instance:
        assert newest(instance, "map_comparison")["outcome"].startswith(
            f"half.osm.pbf ({new.id}) is active"
        )
    assert not catch_up(project).done


def test_a_map_that_is_removed_unused_leaves_no_figures_on_show(project, town):
    catch_up(project)
    new = project.maps.add(clipped(town, project.folder / "half.osm.pbf"))
    catch_up(project)

    promotion.remove(project, new)
    catch_up(project)

    assert shown(project, "road_speeds", "dagster/row_count") == speeds_by_day(project)


def test_a_new_asset_runs_for_the_days_that_exist_and_a_broken_one_alone_runs_again(
    project, new_project
):
    catch_up(project)
    project = with_own_assets(project, new_project)
    (broken := project.folder / "second.broken").touch()

    with open_instance(project) as instance:
        daemon = Daemon(project, instance)
        assert [run.success for run in daemon.launch("own_assets_due")] == [False]
    broken.unlink()
    catch_up(project)

    assert [len(runs) for runs in runs_of(project) + runs_of(project, "second")] == [1, 1, 1, 2]


def test_an_asset_that_fails_holds_up_no_other_and_is_mended_after_a_rollback(
    project, new_project, town
):
    project, old = with_own_assets(project, new_project), project.maps.active()
    new = project.maps.add(clipped(town, project.folder / "half.osm.pbf"))
    catch_up(project)
    promotion.promote(project, new, force=True)
    (broken := project.folder / "first.broken").touch()

    failed = roadlake(project.folder, "run", succeeds=False)

    assert failed.stderr.count("Your asset first failed: ValueError: broken") == 1
    assert all(
        runs[-1].startswith(new.id) for runs in runs_of(project) + runs_of(project, "second")
    )
    broken.unlink()
    promotion.rollback(project)
    catch_up(project)
    assert all(runs[-1].startswith(old.id) for runs in runs_of(project))


def test_an_erasure_in_another_layer_makes_own_assets_run_again(project, new_project, town_graph):
    (project.folder / "own.py").write_text(OWN)
    layers = {"gps": {}, "bikes": {}}
    project = new_project(project.folder, dagster={"assets": "own:mine"}, layers=layers)
    fixes = drive(town_graph, minutes=1, vehicles=1).fixes
    import_fixes(project, fixes.set_column(0, "vehicle_id", pa.repeat("anna", len(fixes))), "bikes")
    catch_up(project)

    receipt = erase(project, "anna", ALWAYS)
    catch_up(project)

    assert [len(runs) for runs in runs_of(project)] == [2, 1]
    assert any("your own assets" in line for line in receipt["out_of_reach"])


SKIPPING = """
import dagster as dg

@dg.op(out=dg.Out(is_required=False))
def nothing_new():
    yield from []

@dg.op
def upload(rows):
    return rows

def mine(days):
    @dg.graph_asset(partitions_def=days)
    def uploaded():
        return upload(nothing_new())
    return [uploaded]
"""


def test_an_asset_whose_last_step_is_skipped_has_seen_its_day(project, new_project):
    (project.folder / "own.py").write_text(SKIPPING)
    project = new_project(project.folder, dagster={"assets": "own:mine"})

    assert sum(work.job == "own_assets" for work in catch_up(project).done) == 2
    assert not catch_up(project).done


def test_a_new_instance_is_told_of_every_day(project):
    catch_up(project)
    shutil.rmtree(dagster_home(project))

    catch_up(project)

    assert shown(project, "road_speeds", "dagster/row_count") == speeds_by_day(project)


@pytest.mark.parametrize("asset", ["matched_traces", "road_speeds", "postgis_speeds"])
def test_a_run_that_a_person_launches_does_its_day_again(project, asset):
    catch_up(project)
    speeds = project.speeds.read().to_arrow()
    with open_instance(project) as instance:
        daemon, chosen = Daemon(project, instance), {"asset_selection": [dg.AssetKey(asset)]}
        windows = newest(instance, asset, DAYS[0])["windows"]

        daemon.execute("match_and_load", partition_key=DAYS[0], **chosen)
        assert newest(instance, asset, DAYS[0])["windows_refreshed"] == windows > 0
        only_due = {"ops": {asset: {"config": {"redo": False}}}}
        daemon.execute("match_and_load", only_due, partition_key=DAYS[0], **chosen)
        assert newest(instance, asset, DAYS[0])["windows_refreshed"] == 0

        assert {day for _, day in materialized(daemon.settle("due_windows"))} <= {DAYS[0]}
    assert project.speeds.read().to_arrow().sort_by("window_start") == speeds.sort_by(
        "window_start"
    )


def test_each_day_of_a_run_has_its_own_check_and_keeps_it(project, town_graph):
    fixes = drive(town_graph, minutes=20, start=STARTS[0] + timedelta(hours=2)).fixes
    import_fixes(project, fixes.set_column(1, "lon", pc.add(fixes["lon"], 5)))
    with open_instance(project) as instance:
        ends = dict(zip(("start", "end"), DAYS, strict=True))
        tags = {f"dagster/asset_partition_range_{end}": day for end, day in ends.items()}
        Daemon(project, instance).execute("match_and_load", tags=tags)
        import_fixes(project, drive(town_graph, 5, start=STARTS[1] + timedelta(hours=2)).fixes)
        CatchUp(project, instance).run()

        bad, good = (newest_check(instance, "matched_traces", "share_matched", d) for d in DAYS)
        key = dg.AssetCheckKey(dg.AssetKey("matched_traces"), "share_matched")
        history = instance.event_log_storage.get_asset_check_execution_history(key, 100)

    assert (bad.passed, good.passed) == (False, True)
    assert f"On {DAYS[0]}" in bad.description
    assert {record.status.value for record in history} == {"FAILED", "SUCCEEDED"}


def test_the_days_shrink_again_when_an_old_import_is_taken_back(project, town):
    catch_up(project)
    old = {"vehicle_id": "old", "lon": 2.2, "lat": 54.8, "timestamp": LAST_WEEK.replace(2010, 1, 1)}
    import_fixes(project, pa.Table.from_pylist([old], FIXES))
    catch_up(project)
    assert days_of(project).start.year == 2010

    roadlake(project.folder, "import", "gps", "fixes.csv", "--undo")
    assert days_of(project).start.year == 2010, "Dagster has yet to hear of it"
    catch_up(project)

    assert days_of(project).start.date() == LAST_WEEK.date()
    new = project.maps.add(clipped(town, project.folder / "half.osm.pbf"))
    catch_up(project)
    shutil.rmtree(dagster_home(project))
    for switch in (
        lambda: promotion.promote(project, new, True),
        lambda: promotion.rollback(project),
    ):
        switch()
        assert days_of(project).start.date() == LAST_WEEK.date()
        catch_up(project)


def test_fixes_that_come_after_their_window_was_sealed_are_counted_and_shown(
    new_project, town, town_graph, clock, clock_in_runs
):
    project = new_project(layers={"gps": {"ttl": "1 d"}})
    project.maps.add(town)
    fixes = drive(town_graph, minutes=5).fixes
    first = pc.equal(fixes["vehicle_id"], "van-00001")
    import_fixes(project, fixes.filter(first))
    clock.skip(days=2)
    assert expire_records(project) == 60

    import_fixes(project, fixes)
    catch_up(project)

    report, late = status(project), len(fixes) - 60
    assert report["results"]["too_late"] == late
    assert any(f"{late} fixes are archived but not matched" in text for text in report["notices"])
    with open_instance(project) as instance:
        check = newest_check(instance, "matched_traces", "share_matched", DAYS[0])
    assert not check.passed
    assert check.metadata["too_late"].value == late

    roadlake(project.folder, "import", "gps", "fixes.csv", "--undo")
    catch_up(project)
    assert status(project)["results"]["too_late"] == 0


def test_a_backfill_reports_empty_cells_and_days_but_leaves_none_of_them_filled(project):
    catch_up(project)
    empty = (LAST_WEEK + timedelta(days=2)).date().isoformat()
    ends = {"start": DAYS[1], "end": empty}
    tags = {f"dagster/asset_partition_range_{end}": day for end, day in ends.items()}
    with open_instance(project) as instance:
        daemon, (tile,) = Daemon(project, instance), instance.get_dynamic_partitions("gps_tiles")
        runs = [daemon.execute(job, tags=tags) for job in ("match_and_load", "register_results")]
        runs.append(daemon.execute("land_gps", partition_key=f"{empty}|{tile}"))
        assert materialized(runs) >= {("road_speeds", empty), ("gps/archive", f"{empty}|{tile}")}
        assert "windows_refreshed" not in newest(instance, "road_speeds", DAYS[1])

        daemon.tick("alerts")

        for asset in ("gps/archive", "gps/manifests", "road_speeds", "road_manifests"):
            filled = instance.get_materialized_partitions(dg.AssetKey.from_user_string(asset))
            assert sorted(key[:10] for key in filled) == DAYS


def test_a_watched_file_that_is_no_map_is_a_warning_until_it_is_removed(project, new_project):
    project = new_project(project.folder, maps={"watch": "incoming"})
    (bad := project.folder / "incoming/roads.osm.pbf").parent.mkdir()
    bad.write_text("no map")
    os.utime(bad, (0, 0))

    (warning,) = catch_up(project).failed_checks.values()
    assert "roads.osm.pbf" in warning
    bad.unlink()
    catch_up(project)

    with open_instance(project) as instance:
        assert newest_check(instance, "base_map", "files_are_maps").passed
