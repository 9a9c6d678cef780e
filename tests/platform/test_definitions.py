"""What the definitions bring into a team's own Dagster."""

from datetime import timedelta

import dagster as dg

from platform_defs.definitions import build_definitions, shape_of
from platform_defs.instance import open_instance
from platform_defs.pruning import prune_runs
from platform_defs.sensors.failures import has_recovered, recent_failures
from platform_defs.sensors.watch import LANE_TAG
from roadlake.apps.ngsi.store import EntityStore


def sensors_of(project):
    return {sensor.name for sensor in build_definitions(project.folder).sensors}


def test_they_merge_with_a_teams_own_executor_and_resources(new_project):
    @dg.asset(required_resource_keys={"project"})
    def theirs():
        return 1

    executor = dg.multiprocess_executor.configured({"max_concurrent": 3})
    own = dg.Definitions([theirs], resources={"project": "their own"}, executor=executor)

    merged = dg.Definitions.merge(own, build_definitions(new_project().folder))

    dg.Definitions.validate_loadable(merged)
    assert merged.executor is executor
    assert merged.resolve_job_def("match_and_load").executor_def is dg.in_process_executor
    assert build_definitions(new_project().folder).executor is None


def test_a_project_has_the_sensors_of_what_it_uses(new_project):
    assert sensors_of(new_project(layers={"boxes": {"codec": "json"}})) == {
        "boxes_kafka",
        "stale_tables",
        "alerts",
    }
    assert "weaver" in sensors_of(new_project(apps={}))
    project = new_project()
    shape = shape_of(project)
    assert not {"weaver", "embedded_engine"} & sensors_of(project)

    with EntityStore(project.lake.catalog).changing() as changes:
        changes.create({"id": "urn:ngsi-ld:Bus:1", "type": "Bus"})

    assert {"weaver", "embedded_engine"} <= sensors_of(project)
    assert shape_of(project) != shape, "`up` would not reload"


def test_streamed_assets_have_freshness_and_tables_have_columns(new_project):
    kafka, layers = {"bootstrap.servers": "127.0.0.1:1"}, {"gps": {"topic": "gps"}, "files": {}}
    project = new_project(kafka=kafka, layers=layers, alerts={"silence": "20 min"})

    specs = build_definitions(project.folder).resolve_all_asset_specs()

    specs = {spec.key.to_user_string(): spec for spec in specs}
    warnings = {
        name: s.freshness_policy.warn_window for name, s in specs.items() if s.freshness_policy
    }
    assert warnings.keys() == {
        *("gps/landing", "matched_traces", "road_speeds", "postgis_speeds", "speed_exports")
    }
    assert warnings["gps/landing"].to_timedelta() == timedelta(minutes=20)
    for name, rows in {"matched_traces": project.matches, "road_speeds": project.speeds}.items():
        columns = specs[name].metadata["dagster/column_schema"].columns
        assert [column.name for column in columns] == rows.read().to_arrow().column_names


def test_a_teams_own_runs_are_neither_deleted_nor_reported(new_project):
    with open_instance(new_project()) as instance:
        for job, tags in {"payroll": {}, "land_gps": {LANE_TAG: "land_gps"}}.items():
            instance.add_run(dg.DagsterRun(job, status=dg.DagsterRunStatus.FAILURE, tags=tags))

        assert list(failed := recent_failures(instance)) == ["land_gps"]
        assert not has_recovered(instance, failed["land_gps"])
        assert prune_runs(instance, keep=timedelta(days=-1)) == 1
        assert has_recovered(instance, failed["land_gps"])
        assert [run.job_name for run in instance.get_runs()] == ["payroll"]
