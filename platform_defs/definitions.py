"""Put a project's parts together."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import dagster as dg

from platform_defs.apps import add_apps
from platform_defs.assets.layers import cell_assets, landing_asset
from platform_defs.assets.maps import base_map, map_comparison
from platform_defs.assets.partitions import days_of
from platform_defs.assets.roads import day_assets
from platform_defs.features import add_features
from platform_defs.herd import add_herd
from platform_defs.part import Part
from platform_defs.profiles import add_traffic
from platform_defs.resources.project import ProjectResource
from platform_defs.resources.sign_of_life import needs_project
from platform_defs.sensors.alerts import alerts
from platform_defs.sensors.due_windows import due_windows_watch
from platform_defs.sensors.kafka import kafka_watch
from platform_defs.sensors.maps import base_map_watch, rematch_watch
from platform_defs.sensors.watch import as_schedule, as_sensor
from platform_defs.upkeep import add_upkeep
from roadlake.errors import SettingsError
from roadlake.project import Project
from roadlake.settings.plugins import load_plugin

if TYPE_CHECKING:
    from dagster_aws.s3 import S3Resource

# Backfill policies are in beta, which is ours to watch and no concern of users.
warnings.filterwarnings("ignore", ".*backfill_policy", dg.BetaWarning)


def build_definitions(folder: Path, s3: "S3Resource | None" = None) -> dg.Definitions:
    resource = ProjectResource(folder=str(folder), s3=s3)
    # Only a resource that is set up has the values of its `EnvVar`s.
    with resource.process_config_and_initialize_cm() as ready, ready.open() as project:
        return definitions_of(project, assemble(project), s3)


def assemble(project: Project) -> Part:
    whole, days = Part(), days_of(project)
    for add in (_add_layers, _add_roads, add_traffic, add_features, add_apps, add_herd, add_upkeep):
        add(whole, project, days)
    return whole


def shape_of(project: Project) -> object:
    """All that `assemble` builds on. When it changes, loaded definitions are out of date."""
    settings = project.settings
    chosen = settings.matching.layer, bool(settings.postgis), settings.dagster.assets
    return days_of(project).start, settings.layers, chosen


def definitions_of(project: Project, whole: Part, s3: "S3Resource | None" = None) -> dg.Definitions:
    return dg.Definitions(
        assets=whole.assets,
        jobs=whole.jobs,
        sensors=[*(as_sensor(watch) for watch in whole.watches if not watch.cron), alerts],
        schedules=[as_schedule(watch) for watch in whole.watches if watch.cron],
        resources={"project": ProjectResource(folder=str(project.folder), s3=s3)},
        # A process for each step would add seconds to every live run.
        executor=dg.in_process_executor,
    )


def _add_layers(part: Part, project: Project, days: dg.DailyPartitionsDefinition) -> None:
    # One job cannot mix day × tile assets with day assets.
    for name, layer in project.settings.layers.items():
        assets = landing_asset(name, layer), cell_assets(name, layer, days)
        job = part.add_job(f"land_{name}", "Archive what has arrived.", *assets)
        part.watches.append(kafka_watch(name, job, days))


def _add_roads(part: Part, project: Project, days: dg.DailyPartitionsDefinition) -> None:
    if (layer := project.settings.matching.layer) in project.settings.layers:
        map_job = part.add_job("add_maps", "Add watched maps, and show the active one.", base_map)
        assets = [*day_assets(layer, days), *_own_assets(project, days)]
        day_job = part.add_job("match_and_load", "Bring a day's due windows up to date.", *assets)
        compare_job = part.add_job("compare_maps", "Compare two maps' results.", map_comparison)
        part.watches.append(base_map_watch(map_job))
        part.watches.append(due_windows_watch(day_job, days))
        part.watches.append(rematch_watch(day_job, compare_job, days))


def _own_assets(project: Project, days: dg.DailyPartitionsDefinition) -> list[dg.AssetsDefinition]:
    """The user's assets run with ours, for each day whose windows change."""
    if (reference := project.settings.dagster.assets) is None:
        return []
    assets = load_plugin(reference, project.folder)(days)
    if not isinstance(assets, list) or not all(
        isinstance(asset, dg.AssetsDefinition) and asset.partitions_def == days for asset in assets
    ):
        raise SettingsError(
            f"dagster.assets: {reference} must return a list of assets whose `partitions_def` is "
            "its argument."
        )
    return [asset.with_hooks({needs_project}) for asset in assets]
