"""Is there anything to land from a layer's topic, or a changed cell to report?"""

import dagster as dg

from assets.layers import waiting_cells
from resources.project import ProjectResource
from roadlake.archive.progress import landing_is_due
from roadlake.errors import RoadlakeError
from sensors.lanes import LANE_TAG, WORK_TAG, busy_lanes, is_backing_off


def cell_keys(layer: str) -> list[dg.AssetKey]:
    return [dg.AssetKey([layer, "archive"]), dg.AssetKey([layer, "manifests"])]


def kafka_sensor(
    name: str, job: dg.JobDefinition, days: dg.DailyPartitionsDefinition
) -> dg.SensorDefinition:
    lane = f"land/{name}"
    tags = {LANE_TAG: lane, WORK_TAG: lane}

    @dg.sensor(
        name=f"{name}_kafka",
        job=job,
        minimum_interval_seconds=1,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def sensor(
        context: dg.SensorEvaluationContext, project: ProjectResource
    ) -> dg.RunRequest | dg.SkipReason:
        """Compares the topic's watermarks with the catalog. It never consumes."""
        if lane in busy_lanes(context.instance):
            return dg.SkipReason("A run is under way.")
        if is_backing_off(context.instance, lane):
            return dg.SkipReason("The last run failed; trying again shortly.")
        with project.open() as opened:
            layer = opened.layer(name)
            cells_wait = any(waiting_cells(layer, days, context.instance))
            try:
                if not opened.is_streamed(name):
                    lands = cells_wait  # Nothing is read, but imports get counted and checked.
                else:
                    lands = landing_is_due(layer, opened.kafka, wait_for_flush=True)
            except RoadlakeError:
                if not cells_wait:
                    raise
                lands = False
        if lands:
            return dg.RunRequest(tags=tags)
        if cells_wait:
            return dg.RunRequest(tags=tags, asset_selection=cell_keys(name), asset_check_keys=[])
        return dg.SkipReason("Nothing to flush.")

    return sensor
