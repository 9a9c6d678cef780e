"""What assets share in telling Dagster of their data."""

import uuid
from typing import Any

import dagster as dg
import pyarrow as pa
from dagster._core.definitions.asset_checks.asset_check_evaluation import (
    AssetCheckEvaluationTargetMaterializationData,
)

_INSTANCE_ID = "roadlake/instance_id"


def instance_id(instance: dg.DagsterInstance) -> str:
    """Random, and kept in the instance's own database."""
    storage = instance.daemon_cursor_storage
    if stored := storage.get_cursor_values({_INSTANCE_ID}):
        return stored[_INSTANCE_ID]
    storage.set_cursor_values({_INSTANCE_ID: uuid.uuid4().hex})
    return storage.get_cursor_values({_INSTANCE_ID})[_INSTANCE_ID]


def columns(schema: pa.Schema) -> dict[str, dg.TableSchema]:
    listed = [dg.TableColumn(field.name, str(field.type)) for field in schema]
    return {"dagster/column_schema": dg.TableSchema(listed)}


def check_spec(
    check: Any, asset: Any, days: dg.PartitionsDefinition | None = None
) -> dg.AssetCheckSpec:
    """A function's name and docstring are those of its check."""
    return dg.AssetCheckSpec(
        check.__name__, asset=asset, description=check.__doc__, partitions_def=days
    )


def evaluation(
    instance: dg.DagsterInstance,
    asset: dg.AssetKey,
    result: dg.AssetCheckResult,
    partition: str | None = None,
) -> dg.AssetCheckEvaluation:
    """For where a plain result will not do: outside a run, and for one day of a run of many."""
    same = dg.AssetRecordsFilter(asset, asset_partitions=[partition] if partition else None)
    # The UI hides a check that does not name the newest materialization.
    targets = (
        AssetCheckEvaluationTargetMaterializationData(
            storage_id=r.storage_id, run_id=r.run_id, timestamp=r.timestamp
        )
        for r in instance.fetch_materializations(same, limit=1).records
    )
    return dg.AssetCheckEvaluation(
        asset,
        str(result.check_name),
        result.passed,
        result.metadata,
        next(targets, None),
        result.severity,
        result.description,
        partition=partition,
    )
