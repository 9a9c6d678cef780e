"""Which days have windows to match, measure or load?"""

from collections.abc import Iterator

import dagster as dg

from assets.partitions import day_key, span_of
from assets.roads import base_map
from resources.project import ProjectResource
from roadlake.clock import DAY_MS, HOUR_MS
from roadlake.project import Project
from sensors.lanes import LANE_TAG, WORK_TAG, busy_lanes, is_backing_off

# For this long after midnight, yesterday still counts as live.
_LIVE_MS = HOUR_MS


def map_is_unreported(project: Project, instance: dg.DagsterInstance) -> bool:
    active = project.maps.active()
    event = instance.get_latest_materialization_event(base_map.key)
    tags = event.asset_materialization.tags if event and event.asset_materialization else None
    return active is not None and (tags or {}).get("dagster/data_version") != active.id


def due_windows_sensor(
    map_job: dg.JobDefinition, day_job: dg.JobDefinition, days: dg.DailyPartitionsDefinition
) -> dg.SensorDefinition:
    @dg.sensor(
        jobs=[map_job, day_job],
        minimum_interval_seconds=1,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def due_windows(
        context: dg.SensorEvaluationContext, project: ProjectResource
    ) -> Iterator[dg.RunRequest | dg.SkipReason]:
        """Asks for the newest day that is due. History has its own lane, apart from live days."""
        with project.open() as opened:
            if opened.maps.active() is None:
                yield dg.SkipReason("There is no base map. Run `roadlake map add FILE`.")
                return
            due = opened.result_sets.due_days()
            live_since = opened.lake.catalog.now_ms() - _LIVE_MS - DAY_MS
            wanted: list[tuple[str, dg.JobDefinition, str | None]] = []
            if map_is_unreported(opened, context.instance):
                wanted.append(("map", map_job, None))
        known = span_of(days)
        wanted += [
            ("live" if day > live_since else "history", day_job, day_key(day))
            for day in due
            if known.start <= day < known.end
        ]
        busy, requests = busy_lanes(context.instance), []
        for lane, job, day in wanted:
            work = f"{job.name}/{day or ''}"
            if lane not in busy and not is_backing_off(context.instance, work):
                busy.add(lane)
                tags = {LANE_TAG: lane, WORK_TAG: work}
                requests.append(dg.RunRequest(job_name=job.name, partition_key=day, tags=tags))
        if requests:
            yield from requests
        elif min(due, default=known.start) < known.start:
            yield dg.SkipReason("Older days have arrived. Reload the definitions to work on them.")
        else:
            yield dg.SkipReason(f"{sum(due.values())} windows are due or under way.")

    return due_windows
