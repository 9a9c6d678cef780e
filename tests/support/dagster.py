"""Tick a project's sensors and run what they ask for, as the daemon would but in this process."""

import dagster as dg

from platform_defs.catch_up import CatchUp
from platform_defs.definitions import build_definitions
from platform_defs.instance import open_instance

_SILENT = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


class Daemon:
    def __init__(self, project, instance):
        self.project, self.instance = project, instance
        self.reload()

    def reload(self):
        self.definitions = build_definitions(self.project.folder)
        self.repository = self.definitions.get_repository_def()

    def tick(self, sensor):
        with dg.build_sensor_context(
            self.instance, definitions=self.definitions, resources=self.definitions.resources
        ) as context:
            return self.repository.get_sensor_def(sensor).evaluate_tick(context)

    def launch(self, sensor):
        """The results of the runs that one tick asks for."""
        only_job = self.repository.get_sensor_def(sensor).targets[0].job_name
        return [
            self.execute(
                request.job_name or only_job,
                partition_key=request.partition_key,
                asset_selection=request.asset_selection,
                tags=request.tags,
                run_config=request.run_config,
            )
            for request in self.tick(sensor).run_requests
        ]

    def settle(self, *sensors):
        results = []
        while launched := [result for sensor in sensors for result in self.launch(sensor)]:
            assert all(result.success for result in launched)
            results += launched
        return results

    def execute(self, job, run_config=None, **what):
        definition = self.repository.get_job(job)
        run_config = (run_config or {}) | _SILENT
        return definition.execute_in_process(
            run_config, self.instance, raise_on_error=False, **what
        )


def materialized(results):
    """Each (asset, partition) that these runs reported."""
    return {
        (event.asset_key.to_user_string(), event.materialization.partition)
        for result in results
        for event in result.get_asset_materialization_events()
    }


def catch_up(project):
    """`roadlake run`, in this process."""
    with open_instance(project) as instance:
        work = CatchUp(project, instance)
        work.run()
    assert not work.problems
    return work


def newest(instance, asset, partition=None):
    """The metadata of an asset's newest materialization."""
    key = dg.AssetKey.from_user_string(asset)
    same = dg.AssetRecordsFilter(key, asset_partitions=[partition] if partition else None)
    (record,) = instance.fetch_materializations(same, limit=1).records
    return {name: each.value for name, each in record.asset_materialization.metadata.items()}


def newest_check(instance, asset, name, partition=None):
    key = dg.AssetCheckKey(dg.AssetKey.from_user_string(asset), name)
    history = instance.event_log_storage.get_asset_check_execution_history(key, 1000)
    record = next(record for record in history if record.partition == partition)
    return record.event.dagster_event.asset_check_evaluation_data
