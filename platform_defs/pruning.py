"""Delete our old runs and their events, which Dagster would keep for ever."""

import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import dagster as dg
from dagster._core.storage.event_log.schema import AssetCheckExecutionsTable
from dagster._core.storage.event_log.sql_event_log import SqlEventLogStorage

from platform_defs.resources.sign_of_life import is_ours

_PRUNED_UNTIL = "roadlake/pruned_until"
# Far above an hour's runs, also with many shards.
_RUNS_AT_ONCE = 20_000


def prune_runs(instance: dg.DagsterInstance, keep: timedelta) -> int:
    """A run stays while it is the newest to have filled a partition, so no status is lost.

    Each run is looked at once, as it comes of age, so the cost does not grow with history.
    """
    cursors = instance.daemon_cursor_storage
    since = cursors.get_cursor_values({_PRUNED_UNTIL}).get(_PRUNED_UNTIL)
    of_age = dg.RunsFilter(
        created_after=datetime.fromisoformat(since) if since else None,
        created_before=datetime.now(UTC) - keep,
    )
    records = instance.get_run_records(of_age, limit=_RUNS_AT_ONCE, ascending=True)
    pruned = 0
    for run in (record.dagster_run for record in records):
        if is_ours(run) and run.is_finished and not _holds_a_status(instance, run):
            _delete(instance, run.run_id)
            pruned += 1
    if records:
        # Times are stored to the second, and more runs may share the last one.
        reached = records[-1].create_timestamp - timedelta(seconds=1)
        cursors.set_cursor_values({_PRUNED_UNTIL: reached.isoformat()})
    return pruned


def _holds_a_status(instance: dg.DagsterInstance, run: dg.DagsterRun) -> bool:
    for entry in instance.all_logs(run.run_id, dg.DagsterEventType.ASSET_MATERIALIZATION):
        if filled := entry.asset_materialization:
            partitions = [filled.partition] if filled.partition else None
            same = dg.AssetRecordsFilter(filled.asset_key, asset_partitions=partitions)
            newest = instance.fetch_materializations(same, limit=1).records
            if newest and newest[0].run_id == run.run_id:
                return True
    return False


def _delete(instance: dg.DagsterInstance, run_id: str) -> None:
    """Dagster itself leaves a run's checks, logs and SQLite file behind."""
    events = instance.event_log_storage
    instance.compute_log_manager.delete_logs(prefix=[run_id])
    shutil.rmtree(Path(instance.storage_directory(), run_id), ignore_errors=True)
    if isinstance(events, SqlEventLogStorage):
        with events.index_transaction() as tx:
            checks = AssetCheckExecutionsTable
            tx.execute(checks.delete().where(checks.c.run_id == run_id))
    instance.delete_run(run_id)
    for ending in ("db", "db-wal", "db-shm"):
        Path(instance.root_directory, "history", "runs", f"{run_id}.{ending}").unlink(
            missing_ok=True
        )
