"""Turn the question "is there work?" into a sensor or a schedule.

No run key or cursor is used, since those would treat requested work as done. The catalog says
what is due until it is done; this module only keeps requests from piling up.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import dagster as dg

from platform_defs.assets.shards import SHARD_TAG
from platform_defs.resources.project import ProjectResource
from platform_defs.sensors.dead_runs import unfinished_runs
from roadlake.project import Project

LANE_TAG = "roadlake/lane"
WORK_TAG = "roadlake/work"
#: Only runs that leave nothing on the local disk may carry it.
WORKER_TAG = "roadlake/on_worker"

_FIRST_RETRY_S = 5
_LONGEST_WAIT_S = 120
_FAILURES_COUNTED = 6


@dataclass(frozen=True)
class Work:
    job: str
    #: A lane has one run at a time.
    lane: str
    partition: str | None = None
    #: Makes it a backfill, in one run, from `partition` to this one.
    last_partition: str | None = None
    #: Left out: the whole job.
    assets: tuple[dg.AssetKey, ...] | None = None
    #: `roadlake run` does other work once, since a live topic would keep it going for ever.
    until_done: bool = False
    tags: tuple[tuple[str, str], ...] = ()
    on_worker: bool = False

    @property
    def name(self) -> str:
        shard = dict(self.tags).get(SHARD_TAG)
        return "/".join(filter(None, [self.job, self.partition, self.last_partition, shard]))

    @property
    def partition_key(self) -> str | None:
        return None if self.last_partition else self.partition

    @property
    def run_tags(self) -> dict[str, str]:
        tags = dict(self.tags) | ({WORKER_TAG: "true"} if self.on_worker else {})
        if self.partition and self.last_partition:
            tags["dagster/asset_partition_range_start"] = self.partition
            tags["dagster/asset_partition_range_end"] = self.last_partition
        return tags


@dataclass(frozen=True)
class Moment:
    project: Project
    instance: dg.DagsterInstance
    #: True under `roadlake run`, which cannot come back later.
    is_last_chance: bool

    @property
    def has_workers(self) -> bool:
        """`roadlake run` does all in its own process, whatever the settings say."""
        return bool(self.project.settings.dagster.workers) and not self.is_last_chance


@dataclass(frozen=True)
class Watch:
    """`find` yields work, most urgent first, or text that says why there is none.

    Its name and docstring are those of the sensor. With `cron`, it is a schedule of one job.
    """

    name: str
    find: Callable[[Moment], Iterator[Work | str]]
    jobs: list[Any]
    interval_s: int = 1
    cron: str | None = None


def as_sensor(watch: Watch) -> dg.SensorDefinition:
    @dg.sensor(
        name=watch.name,
        description=watch.find.__doc__,
        jobs=watch.jobs,
        minimum_interval_seconds=watch.interval_s,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def sensor(
        context: dg.SensorEvaluationContext, project: ProjectResource
    ) -> list[dg.RunRequest] | dg.SkipReason:
        return _requests(watch, project, context.instance)

    return sensor


def as_schedule(watch: Watch) -> dg.ScheduleDefinition:
    @dg.schedule(
        name=watch.name,
        description=watch.find.__doc__,
        job=watch.jobs[0],
        cron_schedule=str(watch.cron),
        execution_timezone="UTC",
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )
    def schedule(
        context: dg.ScheduleEvaluationContext, project: ProjectResource
    ) -> list[dg.RunRequest] | dg.SkipReason:
        return _requests(watch, project, context.instance)

    return schedule


def newest_version(instance: dg.DagsterInstance, asset: dg.AssetKey) -> str | None:
    event = instance.get_latest_materialization_event(asset)
    tags = event.asset_materialization.tags if event and event.asset_materialization else None
    return (tags or {}).get("dagster/data_version")


def _requests(
    watch: Watch, resource: ProjectResource, instance: dg.DagsterInstance
) -> list[dg.RunRequest] | dg.SkipReason:
    # Asked first, so that what a run finishes meanwhile is not requested again.
    busy = {run.tags.get(LANE_TAG) for run in unfinished_runs(instance)}
    requests, reason = [], "Nothing is due."
    with resource.open() as project:
        for work in watch.find(Moment(project, instance, is_last_chance=False)):
            if isinstance(work, str):
                reason = work
            elif work.lane in busy:
                reason = "A run is under way."
            elif _is_backing_off(instance, work):
                reason = "The last run failed; trying again shortly."
            else:
                busy.add(work.lane)
                requests.append(_request(work, watch))
    return requests or dg.SkipReason(reason)


def _request(work: Work, watch: Watch) -> dg.RunRequest:
    return dg.RunRequest(
        job_name=None if watch.cron else work.job,
        partition_key=work.partition_key,
        asset_selection=work.assets,
        tags=work.run_tags | {LANE_TAG: work.lane, WORK_TAG: work.name},
    )


def _is_backing_off(instance: dg.DagsterInstance, work: Work) -> bool:
    """Each failure in a row doubles the wait before the same work is asked for again."""
    same_work = dg.RunsFilter(tags={WORK_TAG: work.name})
    newest = instance.get_run_records(same_work, limit=_FAILURES_COUNTED)
    failures = [*(record.dagster_run.is_success for record in newest), True].index(True)
    if not failures:
        return False
    wait_s = min(_FIRST_RETRY_S * 2 ** (failures - 1), _LONGEST_WAIT_S)
    return time.time() < (newest[0].end_time or 0) + wait_s
