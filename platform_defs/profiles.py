"""The traffic part of the definitions."""

import dagster as dg

from platform_defs.assets.profiles import postgis_traffic, speed_exports, speed_profiles
from platform_defs.part import Part
from platform_defs.sensors.profiles import traffic_watches
from roadlake.project import Project


def add_traffic(part: Part, project: Project, days: dg.DailyPartitionsDefinition) -> None:
    if project.settings.matching.layer not in project.settings.layers:
        return
    train = part.add_job("train_profiles", "Learn from the days that changed.", speed_profiles)
    outlets = [speed_exports, postgis_traffic] if project.settings.postgis else [speed_exports]
    publish = part.add_job("publish_traffic", "Hand out the traffic graph.", *outlets)
    part.watches += traffic_watches(train, publish)
