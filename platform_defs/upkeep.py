"""The hourly job that expires, compacts, snapshots and sweeps."""

import dagster as dg

from resources.project import ProjectResource
from roadlake.catalog.snapshots import take_snapshot
from roadlake.upkeep import compact_files, expire_records

_AFTER = {"after": dg.In(dg.Nothing)}


@dg.op
def expire(context: dg.OpExecutionContext, project: ProjectResource) -> None:
    """Drop the records that are older than their layer's `ttl`."""
    with project.open() as opened:
        context.add_output_metadata({"records": expire_records(opened)})


@dg.op(ins=_AFTER)
def snapshot(project: ProjectResource) -> None:
    """Keep a copy of the catalog in storage, for `roadlake verify --rebuild`."""
    with project.open() as opened:
        take_snapshot(opened.lake)


@dg.op(ins=_AFTER)
def sweep(context: dg.OpExecutionContext, project: ProjectResource) -> None:
    """Delete the files that were replaced, have expired or were never committed."""
    with project.open() as opened:
        context.add_output_metadata({"files": opened.lake.sweep()})


@dg.op(ins=_AFTER)
def compact(context: dg.OpExecutionContext, project: ProjectResource) -> None:
    """Merge small archive and result files."""
    with project.open() as opened:
        context.add_output_metadata({"files_saved": compact_files(opened)})


@dg.job
def upkeep() -> None:
    """Keep the project small and restorable."""
    # Compaction is last: it reads files, so a damaged one could stop the others for good.
    compact(sweep(snapshot(expire())))


hourly_upkeep = dg.ScheduleDefinition(
    name="hourly_upkeep",
    job=upkeep,
    cron_schedule="7 * * * *",
    execution_timezone="UTC",
    default_status=dg.DefaultScheduleStatus.RUNNING,
)
