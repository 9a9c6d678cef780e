"""Keep partitions without data from showing as filled.

A backfill fails unless it reports every partition that it was asked for. So it reports the empty
ones too, and those reports are deleted once it has ended.
"""

from typing import Any

import dagster as dg
import sqlalchemy as sa
from dagster._core.execution.backfill import BulkActionStatus
from dagster._core.storage.event_log.schema import AssetEventTagsTable, SqlEventLogStorageTable
from dagster._core.storage.event_log.sql_event_log import SqlEventLogStorage

from roadlake.lake.catalog.database import in_chunks

# Not under `roadlake/`, which would make a team's own run count as one of ours.
_TAG = "roadlake_empty_partitions"
_NOTE = "This partition has never had data."


def placeholder(context: dg.AssetExecutionContext) -> dict[str, Any]:
    """The metadata for every such partition of this run."""
    context.instance.add_run_tags(context.run.run_id, {_TAG: "shown"})
    return {"dagster/row_count": 0, "note": _NOTE}


def delete_placeholders(instance: dg.DagsterInstance) -> None:
    storage, events, tags = instance.event_log_storage, SqlEventLogStorageTable, AssetEventTagsTable
    for run in instance.get_runs(dg.RunsFilter(tags={_TAG: "shown"})):
        backfill = instance.get_backfill(run.tags.get("dagster/backfill", ""))
        if not run.is_finished or (backfill and backfill.status == BulkActionStatus.REQUESTED):
            continue
        if isinstance(storage, SqlEventLogStorage):
            of_run = sa.select(events.c.id, events.c.asset_key, events.c.event).filter_by(
                run_id=run.run_id
            )
            with storage.index_transaction() as tx:
                found = {row.id: row.asset_key for row in tx.execute(of_run) if _NOTE in row.event}
                for some in in_chunks(list(found)):
                    tx.execute(tags.delete().where(tags.c.event_id.in_(some)))
                    tx.execute(events.delete().where(events.c.id.in_(some)))
            keys = set(found.values()) - {None}
            instance.wipe_asset_cached_status([dg.AssetKey.from_db_string(key) for key in keys])  # type: ignore[misc]
        instance.add_run_tags(run.run_id, {_TAG: "deleted"})
