"""The manifests of matches and speeds, and how any manifest shows in the UI."""

from typing import Any

import dagster as dg

from platform_defs.assets.partitions import day_period
from platform_defs.resources.project import ProjectResource
from roadlake.herd.days import DayRegistrar
from roadlake.herd.manifests import Document, input_manifest
from roadlake.herd.names import Names
from roadlake.herd.registry import Registry
from roadlake.project import Project

#: Marks the daemon's runs, which make a version valid at most every ten minutes.
PACED_TAG = "roadlake/paced"


def road_manifests_asset(days: dg.DailyPartitionsDefinition) -> dg.AssetsDefinition:
    @dg.asset(
        deps=["matched_traces", "road_speeds", "base_map"],
        group_name="roads",
        kinds={"json"},
        partitions_def=days,
        backfill_policy=dg.BackfillPolicy.single_run(),
    )
    def road_manifests(context: dg.AssetExecutionContext, project: ProjectResource) -> None:
        """The herd versions of a day's matches and speeds, linked to its cells and the base map."""
        from roadlake.herd.base_map import register_map  # Slow to import.

        at_once, run_id = is_at_once(context), context.run.run_id
        with project.open() as opened:
            sets, catalog = opened.result_sets, opened.lake.catalog
            active, names = sets.require_active(), names_of(opened)
            base_map = register_map(opened.lake, opened.maps, active.map_id, run_id)
            layer = opened.layer(active.layer)
            registrar = DayRegistrar(sets, active, layer, base_map, run_id, at_once)
            for day in context.partition_keys:
                for version in registrar.register(day_period(day).start):
                    with catalog.read() as tx:
                        data = Registry(tx, names, catalog.now_ms()).data(version)
                    metadata = {f"{version.dataset}_{k}": v for k, v in shown(data).items()}
                    context.add_asset_metadata(metadata, partition_key=day)

    return road_manifests


def is_at_once(context: dg.AssetExecutionContext) -> bool:
    return PACED_TAG not in context.run.tags


def names_of(project: Project) -> Names:
    return Names(project.settings.herd, project.settings.layers)


def shown(data: Document) -> dict[str, Any]:
    """The input manifest that fetches this very version. File lists would swell the event log."""
    (unit,) = data["storageUnits"]
    return {
        "version": data["version"],
        "status": data["status"],
        "rows": sum(file["rowCount"] for file in unit["storageFiles"]),
        "manifest": dg.MetadataValue.json(input_manifest(data, unit["storage"]["name"])),
    }
