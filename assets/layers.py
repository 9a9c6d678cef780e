"""The assets of one layer: `landing`, `archive` and `manifests`."""

import uuid
from collections.abc import Iterator

import dagster as dg

from platform_defs.assets.checks import accounted_for, nothing_lost
from platform_defs.assets.herd import is_at_once, names_of, shown
from platform_defs.assets.partitions import add_tiles, cell_key, cell_of, cells_of, span_of
from platform_defs.assets.shards import shard_of
from platform_defs.resources.project import ProjectResource
from roadlake.archive.cells import Cell, changed_cells, mark_seen, read_cell, report_to, reports_to
from roadlake.archive.landing import Landed, land
from roadlake.archive.layer import Layer
from roadlake.archive.totals import totals
from roadlake.base.shards import WHOLE
from roadlake.herd.cells import cells_to_describe, describe_cells
from roadlake.settings.layers import LayerSettings

# A run that reported more would hold up the next landing. The sensor asks again for the rest.
_CELLS_PER_RUN = 1000
_INSTANCE_ID = "roadlake/instance_id"


def landing_asset(name: str, settings: LayerSettings) -> dg.AssetsDefinition:
    key = dg.AssetKey([name, "landing"])

    @dg.asset(
        key=key,
        group_name=name,
        kinds={"kafka"},
        description="Every record of the topic, written once to its final file or the quarantine.",
        metadata={"topic": settings.topic or "none", "codec": settings.codec},
        check_specs=[
            dg.AssetCheckSpec(check.__name__, asset=key, description=check.__doc__)
            for check in (accounted_for, nothing_lost)
        ],
    )
    def landing(
        context: dg.AssetExecutionContext, project: ProjectResource
    ) -> dg.MaterializeResult:
        with project.open() as opened:
            layer, shard = opened.layer(name), shard_of(context) or WHOLE
            landed = (
                land(layer, opened.kafka, shard=shard) if opened.is_streamed(name) else Landed()
            )
            counted, now_ms = totals(layer), layer.lake.catalog.now_ms()
        return dg.MaterializeResult(
            data_version=dg.DataVersion(f"{counted.read}-{counted.removed}"),
            metadata={
                "dagster/row_count": counted.rows,
                "new_records": landed.rows,
                "new_files": landed.files,
                "newly_quarantined": landed.quarantined,
                "quarantined": counted.quarantined,
            },
            check_results=[accounted_for(counted), nothing_lost(counted, now_ms)],
        )

    return landing


def cell_assets(
    name: str, settings: LayerSettings, days: dg.DailyPartitionsDefinition
) -> dg.AssetsDefinition:
    """They share a step, because Dagster skips a step whose upstream names its own partitions."""
    archive = dg.AssetSpec(
        [name, "archive"],
        deps=[[name, "landing"]],
        kinds={settings.format},
        description="The records of one day and tile, in immutable files that the catalog lists.",
        metadata={"index": ", ".join(map(str, settings.index))},
        skippable=True,
    )
    manifests = dg.AssetSpec(
        [name, "manifests"],
        deps=[archive],
        kinds={"json"},
        description="The herd version of each day and tile, and a manifest.json beside its files.",
        skippable=True,
    )

    @dg.multi_asset(
        name=f"{name}__cells",
        specs=[archive, manifests],
        group_name=name,
        partitions_def=cells_of(name, days),
        backfill_policy=dg.BackfillPolicy.single_run(),
        can_subset=True,
    )
    def cells(
        context: dg.AssetExecutionContext, project: ProjectResource
    ) -> Iterator[dg.AssetMaterialization]:
        has_keys = context.has_partition_key or context.has_partition_key_range
        asked = [cell_of(key) for key in context.partition_keys] if has_keys else None
        with project.open() as opened:
            layer, at_once = opened.layer(name), is_at_once(context)
            if not context.instance.is_ephemeral:
                report_to(layer.lake, instance_id(context.instance))
            unreported, undescribed = waiting_cells(layer, days, context.instance, at_once)
            add_tiles(context.instance, name, {tile for _, tile in unreported + undescribed})
            if archive.key in context.selected_asset_keys:
                seen = [read_cell(layer, *place) for place in asked or unreported]
                for cell in seen:
                    yield _report(archive, cell, {"dagster/row_count": cell.rows})
                if not context.instance.is_ephemeral:
                    mark_seen(layer, "reported", seen)
            if manifests.key in context.selected_asset_keys:
                places, run_id = asked or undescribed, context.run.run_id
                for each in describe_cells(layer, names_of(opened), places, run_id, at_once):
                    metadata = shown(each.data) | {"dagster/uri": each.address} if each.data else {}
                    yield _report(manifests, each.cell, metadata)

    return cells


def waiting_cells(
    layer: Layer, days: dg.DailyPartitionsDefinition, instance: dg.DagsterInstance, at_once: bool
) -> tuple[list[tuple[int, str]], list[tuple[int, str]]]:
    """The cells whose changes Dagster has not heard of, and those whose manifest is stale."""
    is_new = not instance.is_ephemeral and not reports_to(layer.lake, instance_id(instance))
    return (
        changed_cells(layer, None if is_new else "reported", span_of(days))[:_CELLS_PER_RUN],
        cells_to_describe(layer, span_of(days), at_once)[:_CELLS_PER_RUN],
    )


def instance_id(instance: dg.DagsterInstance) -> str:
    """Random, and kept in the instance's own database."""
    storage = instance.daemon_cursor_storage
    if not storage.get_cursor_values({_INSTANCE_ID}):
        storage.set_cursor_values({_INSTANCE_ID: uuid.uuid4().hex})
    return storage.get_cursor_values({_INSTANCE_ID})[_INSTANCE_ID]


def _report(asset: dg.AssetSpec, cell: Cell, metadata: dict) -> dg.AssetMaterialization:
    return dg.AssetMaterialization(
        asset.key,
        partition=cell_key(cell.day, cell.tile),
        metadata=metadata | {"files": len(cell.files), "bytes": cell.size},
        tags={"dagster/data_version": str(cell.version)},
    )
