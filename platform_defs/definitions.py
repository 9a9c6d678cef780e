"""Wire a project's assets, jobs, sensors and schedule together."""

import warnings
from pathlib import Path
from typing import Any

import dagster as dg

from assets.layers import cell_assets, landing_asset
from assets.partitions import days_of
from assets.roads import base_map, day_assets
from platform_defs.upkeep import hourly_upkeep, upkeep
from resources.project import ProjectResource
from sensors.due_windows import due_windows_sensor
from sensors.kafka import kafka_sensor

# Backfill policies are in beta, which is ours to watch and no concern of users.
warnings.filterwarnings("ignore", ".*backfill_policy", dg.BetaWarning)

MAP_JOB = "report_map"
DAY_JOB = "match_and_load"


def landing_job_name(layer: str) -> str:
    return f"land_{layer}"


def build_definitions(folder: Path) -> dg.Definitions:
    resource = ProjectResource(folder=str(folder))
    with resource.open() as project:
        settings, days = project.settings, days_of(project)
    assets: list[dg.AssetsDefinition] = []
    jobs: list[Any] = [upkeep]
    sensors = []

    def job_of(name: str, description: str, *members: dg.AssetsDefinition) -> Any:
        assets.extend(members)
        jobs.append(dg.define_asset_job(name, list(members), description=description))
        return jobs[-1]

    # One job cannot mix day × tile assets with day assets.
    for name, layer in settings.layers.items():
        members = landing_asset(name, layer), cell_assets(name, layer, days)
        job = job_of(landing_job_name(name), "Archive what has arrived.", *members)
        sensors.append(kafka_sensor(name, job, days))
    if (matched := settings.matching.layer) in settings.layers:
        map_job = job_of(MAP_JOB, "Show the active base map.", base_map)
        day_job = job_of(
            DAY_JOB, "Bring a day's due windows up to date.", *day_assets(matched, days)
        )
        sensors.append(due_windows_sensor(map_job, day_job, days))

    return dg.Definitions(
        assets=assets,
        jobs=jobs,
        sensors=sensors,
        schedules=[hourly_upkeep],
        resources={"project": resource},
        # A process for each step would add seconds to every live run.
        executor=dg.in_process_executor,
    )
