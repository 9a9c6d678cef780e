"""The manifests of matches and speeds, and how any manifest shows in the UI."""

from typing import Any

import dagster as dg
from pydantic import Field

from platform_defs.assets.partitions import day_key, day_period, period_of
from platform_defs.assets.placeholders import placeholder
from platform_defs.resources.project import ProjectResource
from roadlake.herd.days import DayRegistrar
from roadlake.herd.manifests import Document, input_manifest
from roadlake.herd.names import Names
from roadlake.herd.registry import Registry
from roadlake.project import Project


class Pacing(dg.Config):
    paced: bool = Field(False, description="Show changes at most every ten minutes.")


def road_manifests_asset(days: dg.DailyPartitionsDefinition) -> dg.AssetsDefinition:
    @dg.asset(
        deps=["matched_traces", "road_speeds", "base_map"],
        group_name="roads",
        kinds={"json"},
        partitions_def=days,
        backfill_policy=dg.BackfillPolicy.single_run(),
    )
    def road_manifests(
        context: dg.AssetExecutionContext, config: Pacing, roadlake: ProjectResource
    ) -> None:
        """The herd versions of a day's matches and speeds, linked to its cells and the base map."""
        from roadlake.herd.base_map import register_map  # Slow to import.

        at_once, run_id = not config.paced, context.run.run_id
        with roadlake.open() as project:
            sets, catalog = project.result_sets, project.lake.catalog
            active, names = sets.require_active(), names_of(project)
            base_map = register_map(project.lake, project.maps, active.map_id, run_id)
            layer = project.layer(active.layer)
            registrar = DayRegistrar(sets, active, layer, base_map, run_id, at_once)
            known = {day_key(day.start) for day in sets.days(active, period_of(context))}
            empty = placeholder(context) if len(known) < len(context.partition_keys) else {}
            for day in context.partition_keys:
                if day not in known:
                    context.add_asset_metadata(empty, partition_key=day)
                    continue
                for version in registrar.register(day_period(day).start):
                    with catalog.read() as tx:
                        data = Registry(tx, names, catalog.now_ms()).data(version)
                    metadata = {f"{version.dataset}_{k}": v for k, v in shown(data).items()}
                    context.add_asset_metadata(metadata, partition_key=day)

    return road_manifests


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
