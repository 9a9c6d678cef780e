"""The hourly job that expires, compacts, snapshots and sweeps."""

from collections.abc import Iterator

import dagster as dg

from platform_defs.part import Part
from platform_defs.pruning import prune_runs
from resources.project import ProjectResource
from roadlake.catalog.snapshots import take_snapshot
from roadlake.project import Project
from roadlake.upkeep import compact_files, expire_records, upkeep_is_due
from sensors.watch import Moment, Watch, Work

_AFTER = {"after": dg.In(dg.Nothing)}


@dg.op
def expire(context: dg.OpExecutionContext, project: ProjectResource) -> None:
    """Drop the records that are older than their layer's `ttl`."""
    with project.open() as opened:
        context.add_output_metadata({"records": expire_records(opened)})


@dg.op(ins=_AFTER)
def finish_erasures(project: ProjectResource) -> None:
    """Go on with an erasure that was interrupted, and clear what runs wrote during one."""
    from roadlake.erasure import clear  # Slow to import.

    with project.open() as opened:
        clear(opened)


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


@dg.op(ins=_AFTER)
def prune(context: dg.OpExecutionContext, project: ProjectResource) -> None:
    """Delete the runs that are older than `dagster.keep_runs`, but no partition's status."""
    with project.open() as opened:
        keep = opened.settings.dagster.keep_runs
    context.add_output_metadata({"runs": prune_runs(context.instance, keep)})


@dg.job
def upkeep() -> None:
    """Keep the project small and restorable."""
    # The last two read files, so a damaged one could otherwise stop the others for good.
    compact(finish_erasures(prune(sweep(snapshot(expire())))))


UPKEEP = Work(upkeep.name, lane=upkeep.name)


def add_upkeep(part: Part, project: Project, days: dg.DailyPartitionsDefinition) -> None:
    def find(now: Moment) -> Iterator[Work]:
        """Expires, snapshots, sweeps and compacts."""
        if not now.is_last_chance or upkeep_is_due(now.project):
            yield UPKEEP

    part.jobs.append(upkeep)
    part.watches.append(Watch("hourly_upkeep", find, [upkeep], cron="7 * * * *"))
