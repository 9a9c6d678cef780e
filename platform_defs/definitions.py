"""Put together the assets, jobs and sensors that a project uses."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import dagster as dg

from platform_defs.assets.features import features_asset, table_assets
from platform_defs.assets.herd import names_of, road_manifests_asset
from platform_defs.assets.layers import cell_assets, landing_asset
from platform_defs.assets.maps import base_map, map_comparison, map_errors
from platform_defs.assets.own import PROGRESS, load_own_assets, progress_resource
from platform_defs.assets.partitions import days_of
from platform_defs.assets.profiles import traffic_assets
from platform_defs.assets.roads import day_assets
from platform_defs.assets.tables import tables_asset
from platform_defs.assets.topics import topic_asset
from platform_defs.assets.trips import trip_assets
from platform_defs.resources.project import ProjectResource
from platform_defs.sensors.alerts import alerts
from platform_defs.sensors.due_windows import due_windows_watch
from platform_defs.sensors.features import features_watch
from platform_defs.sensors.herd import herd_watch
from platform_defs.sensors.kafka import kafka_watch
from platform_defs.sensors.lookout import LOOKOUT, RESTING_S, keep_lookout
from platform_defs.sensors.maps import base_map_watch, map_errors_watch, rematch_watch
from platform_defs.sensors.own import own_assets_watch
from platform_defs.sensors.profiles import traffic_watches
from platform_defs.sensors.tables import tables_watch
from platform_defs.sensors.topics import topic_watch
from platform_defs.sensors.watch import Watch, as_schedule, as_sensor
from platform_defs.upkeep import upkeep, upkeep_watch
from roadlake.apps.lineage import LAYER, Lineage, Node, known_lineage, layer_topics
from roadlake.apps.usage import has_declarations
from roadlake.project import Project
from roadlake.settings.choices import VehicleProfile, of_profile

if TYPE_CHECKING:
    from dagster_aws.s3 import S3Resource

# These are ours to watch, and no concern of users.
warnings.filterwarnings("ignore", ".*backfill_policy", dg.BetaWarning)
warnings.filterwarnings("ignore", ".*partitions_def on an AssetCheckSpec", dg.PreviewWarning)

_EXPORTS_AWAITED = timedelta(minutes=15)


@dataclass
class Assembly:
    project: Project
    days: dg.DailyPartitionsDefinition
    assets: list[dg.AssetsDefinition] = field(default_factory=list)
    jobs: list[Any] = field(default_factory=lambda: [upkeep])
    resources: dict[str, dg.ResourceDefinition] = field(default_factory=dict)
    #: The source or processor that writes a layer's topic.
    feeders: dict[Node, list[dg.AssetKey]] = field(default_factory=dict)
    #: `roadlake run` asks them in this order.
    watches: list[Watch] = field(default_factory=list)

    def job(self, name: str, description: str, *assets: dg.AssetsDefinition) -> Any:
        """Add assets, and a job that materialises them."""
        self.assets += assets
        # A process for each step would add seconds to every live run.
        job = dg.define_asset_job(
            name, list(assets), description=description, executor_def=dg.in_process_executor
        )
        self.jobs.append(job)
        return job

    def definitions(self, s3: "S3Resource | None" = None) -> dg.Definitions:
        project = ProjectResource(folder=str(self.project.folder), s3=s3)
        sensed = [watch for watch in self.watches if not watch.cron]
        if has_lookout := os.environ.pop(LOOKOUT, None):
            instance = dg.DagsterInstance.get()
            for watch in sensed:
                keep_lookout(watch, project, instance)
        sensors = [as_sensor(w, RESTING_S if has_lookout else w.interval_s) for w in sensed]
        return dg.Definitions(
            assets=self.assets,
            jobs=self.jobs,
            sensors=[*sensors, alerts],
            schedules=[as_schedule(watch) for watch in self.watches if watch.cron],
            resources={"roadlake": project, **self.resources},
        )


def build_definitions(folder: Path, s3: "S3Resource | None" = None) -> dg.Definitions:
    resource = ProjectResource(folder=str(folder), s3=s3)
    # Only a resource that is set up has the values of its `EnvVar`s.
    with resource.process_config_and_initialize_cm() as ready, ready.open() as project:
        return assemble(project).definitions(s3)


def assemble(project: Project) -> Assembly:
    whole = Assembly(project, days_of(project))
    names_of(project)  # Wrong names are to fail now, and not in the midst of a run.
    if _uses_apps(project):  # Before the layers, so that one `roadlake run` archives the results.
        _add_apps(whole)
    archives = _add_layers(whole)
    if project.settings.matched_profiles:
        _add_roads(whole)
    tables = tables_asset(archives, project.settings.matched_profiles)
    publish = whole.job("publish_tables", "Bring the Iceberg tables up to date.", tables)
    whole.watches += [upkeep_watch(), tables_watch(publish)]
    return whole


def shape_of(project: Project) -> object:
    """All that `assemble` builds on. When it changes, loaded definitions are out of date."""
    settings = project.settings
    chosen = (
        bool(settings.postgis),
        bool(settings.kafka),
        settings.dagster.assets,
        settings.topics.named,
        _lineage(project) if _uses_apps(project) else None,
    )
    return (
        days_of(project).start,
        settings.layers,
        settings.matching,
        settings.alerts.silence,
        chosen,
    )


def _uses_apps(project: Project) -> bool:
    return "apps" in project.settings.model_fields_set or has_declarations(project.lake.catalog)


def _lineage(project: Project) -> Lineage:
    settings = project.settings
    return known_lineage(project.lake.catalog, settings.apps, layer_topics(settings.layers))


def _add_apps(whole: Assembly) -> None:
    from platform_defs.assets.apps import processed_streams, stream_applications, stream_assets
    from platform_defs.assets.streams import feeders_of
    from platform_defs.sensors.apps import embedded_watch, weaver_watch

    weave = whole.job("weave", "Make what is declared run.", stream_applications)
    process = whole.job("process_streams", "Collect, process and deliver.", processed_streams)
    whole.watches += [weaver_watch(weave), embedded_watch(process)]
    lineage = _lineage(whole.project)
    whole.assets += stream_assets(lineage)
    whole.feeders = feeders_of(lineage)


def _add_layers(whole: Assembly) -> list[dg.AssetKey]:
    """Returns the keys of their landings."""
    project, days, landings = whole.project, whole.days, []
    # One job cannot mix day × tile assets with day assets.
    for name, layer in project.settings.layers.items():
        feeders = whole.feeders.get(Node(LAYER, name), [])
        landing = landing_asset(name, layer, project.is_streamed(name), feeders)
        landings.append(landing.key)
        assets = *_fresh(project, [name], timedelta(), landing), cell_assets(name, layer, days)
        job = whole.job(f"land_{name}", "Archive what has arrived.", *assets)
        whole.watches.append(kafka_watch(name, job, days))
        if layer.postgis:
            tables = features_asset(name, layer), *table_assets(name, layer)
            job = whole.job(f"load_{name}", "Load new features.", *tables)
            whole.watches.append(features_watch(name, job))
    return landings


def _add_roads(whole: Assembly) -> None:
    project, days, profiles = whole.project, whole.days, whole.project.settings.matched_profiles
    add = whole.job("add_maps", "Add watched maps, and show the active one.", base_map)
    compare = whole.job("compare_maps", "Compare two maps' results.", map_comparison)
    matching = {profile: _add_matching(whole, profile) for profile in profiles}
    whole.watches.append(base_map_watch(add))
    whole.watches += [due_windows_watch(job, days).of_profile(p) for p, job in matching.items()]
    whole.watches.append(rematch_watch(matching, compare, days))
    for profile in profiles:
        _add_outlets(whole, profile)
    if "car" in profiles:
        check = whole.job("find_map_errors", "Report where the map is wrong.", map_errors)
        whole.watches.append(map_errors_watch(check))
    for content, name in project.settings.topics.named.items():
        asset = topic_asset(content, name, profiles)
        send = whole.job(f"send_{content}", "Update the topic.", asset)
        whole.watches.append(topic_watch(content, send))
    if own := load_own_assets(project, days):
        job = whole.job("own_assets", "Bring your own assets up to date.", *own)
        whole.resources[PROGRESS] = progress_resource(own)
        whole.watches.append(own_assets_watch(job, own, days, profiles))


def _add_matching(whole: Assembly, profile: VehicleProfile) -> Any:
    matching, layers = (
        whole.project.settings.matching,
        whole.project.settings.matched_layers(profile),
    )
    delay = matching.window + matching.parking + matching.lateness
    assets = _fresh(whole.project, layers, delay, *day_assets(profile, layers, whole.days))
    name = of_profile("match_and_load", profile)
    return whole.job(
        name, "Take days from fixes to PostGIS.", *assets, trip_assets(profile, whole.days)
    )


def _add_outlets(whole: Assembly, profile: VehicleProfile) -> None:
    project, days, named = whole.project, whole.days, partial(of_profile, profile=profile)
    weeks, exports, in_postgis = traffic_assets(profile)
    outlets = [exports, in_postgis] if project.settings.postgis else [exports]
    outlets = _fresh(project, project.settings.matched_layers(profile), _EXPORTS_AWAITED, *outlets)
    manifests = road_manifests_asset(profile, days)
    train = whole.job(named("train_profiles"), "Learn from the days that changed.", weeks)
    publish = whole.job(named("publish_traffic"), "Hand out the traffic graph.", *outlets)
    register = whole.job(named("register_results"), "Give days herd versions.", manifests)
    watches = *traffic_watches(train, publish), herd_watch(register, days)
    whole.watches += [watch.of_profile(profile) for watch in watches]


def _fresh(
    project: Project, layers: Sequence[str], delay: timedelta, *assets: dg.AssetsDefinition
) -> list[dg.AssetsDefinition]:
    """They are stale when the layers' topics have been silent for too long. Files have no pace."""
    if not any(map(project.is_streamed, layers)):
        return list(assets)
    late = max(project.settings.alerts.silence + delay, timedelta(minutes=1))
    policy = dg.FreshnessPolicy.time_window(fail_window=2 * late, warn_window=late)
    return [
        asset.map_asset_specs(lambda s: s.replace_attributes(freshness_policy=policy))
        for asset in assets
    ]
