"""An asset, a job and a sensor for each layer that has `postgis` handlers."""

import dagster as dg

from platform_defs.assets.features import features_asset
from platform_defs.part import Part
from platform_defs.sensors.features import features_watch
from roadlake.project import Project


def add_features(part: Part, project: Project, days: dg.DailyPartitionsDefinition) -> None:
    for name, layer in project.settings.layers.items():
        if layer.postgis:
            asset = features_asset(name, layer, days)
            job = part.add_job(f"load_{name}", "Load new features into PostGIS.", asset)
            part.watches.append(features_watch(name, job, days))
