"""The herd part of the definitions. A layer's manifests come with the layer."""

import dagster as dg

from platform_defs.assets.herd import names_of, road_manifests_asset
from platform_defs.part import Part
from platform_defs.sensors.herd import herd_watch
from roadlake.project import Project


def add_herd(part: Part, project: Project, days: dg.DailyPartitionsDefinition) -> None:
    names_of(project)  # Wrong names are to fail now, and not in the midst of a run.
    if project.settings.matching.layer in project.settings.layers:
        asset = road_manifests_asset(days)
        job = part.add_job("register_results", "Register changed matches and speeds.", asset)
        part.watches.append(herd_watch(job, days))
