from datetime import timedelta

import dagster as dg

from platform_defs.instance import (
    dagster_home,
    open_instance,
)
from platform_defs.pruning import prune_runs
from tests.support.dagster import Daemon
from tests.support.projects import LAST_WEEK, drive, import_fixes


def pages_of_events(instance):
    with instance.event_log_storage.index_connection() as events:
        return events.exec_driver_sql("PRAGMA page_count").scalar()


def test_old_runs_go_but_every_partition_keeps_its_status(new_project, town, town_graph):
    project = new_project()
    project.maps.add(town)
    with open_instance(project) as instance:
        for seed, days_back in enumerate([2, 0, 0, 0]):
            start = LAST_WEEK - timedelta(days=days_back)
            import_fixes(project, drive(town_graph, 1, 1, start, seed=seed).fixes)
            Daemon(project, instance).settle("gps_kafka", "due_windows")
        assets = [dg.AssetKey(["gps", "archive"]), dg.AssetKey("road_speeds")]
        filled = [instance.get_materialized_partitions(asset) for asset in assets]
        assert prune_runs(instance, keep=timedelta(days=1)) == 0
        pages = pages_of_events(instance)

        assert prune_runs(instance, keep=timedelta(seconds=-5)) == 4

        assert pages_of_events(instance) < pages
        assert [instance.get_materialized_partitions(asset) for asset in assets] == filled
        assert [len(partitions) for partitions in filled] == [2, 2]
        kept = {run.run_id for run in instance.get_runs()}
        with instance.event_log_storage.index_connection() as events:
            assert set(events.exec_driver_sql("SELECT run_id FROM event_logs").scalars()) == kept
    home = dagster_home(project)
    assert {path.name for path in home.glob("storage/*")} <= kept
