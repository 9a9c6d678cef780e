"""The day assets that say where each vehicle drove and stood."""

from collections.abc import Iterator
from typing import Any

import dagster as dg
from pydantic import Field

from platform_defs.assets.partitions import day_key, period_of
from platform_defs.assets.placeholders import placeholder
from platform_defs.assets.reporting import columns
from platform_defs.assets.roads import DayOptions
from platform_defs.resources.project import ProjectResource
from roadlake.base.failures import Failures
from roadlake.roads.trips.days import TripDay
from roadlake.roads.trips.tables import TABLES
from roadlake.settings.choices import VehicleProfile, of_profile

#: The step that makes both assets.
TRIP_STEP = "trips_and_stops"
TRIP_ASSETS = {
    "trips": "One row per drive of a vehicle from one stop to the next, on the day of its start.",
    "stops": "One row per time that a vehicle stood, on the day of its start.",
}


class TripOptions(DayOptions):
    paced: bool = Field(False, description="Leave out a large day that was done a moment ago.")


def trip_assets(profile: VehicleProfile, days: dg.DailyPartitionsDefinition) -> dg.AssetsDefinition:
    specs = [
        dg.AssetSpec(
            of_profile(kind, profile),
            deps=[of_profile("matched_traces", profile)],
            description=description,
            group_name=of_profile("roads", profile),  # A second group would fold the job's graph.
            kinds={"parquet"},
            metadata=columns(TABLES[kind]),
            partitions_def=days,
        )
        for kind, description in TRIP_ASSETS.items()
    ]

    @dg.multi_asset(
        name=of_profile(TRIP_STEP, profile),
        specs=specs,
        can_subset=True,
        backfill_policy=dg.BackfillPolicy.single_run(),
        # Last, so that a bad file of zones holds up no speeds.
        op_tags={"dagster/priority": -1},
    )
    def trips_and_stops(
        context: dg.AssetExecutionContext, config: TripOptions, roadlake: ProjectResource
    ) -> Iterator:
        period, failures = period_of(context), Failures()
        with roadlake.open() as whole:
            project = whole.of_profile(profile)
            if config.scope != "backlog":  # They follow a new map once it serves.
                with failures.noting():
                    project.pipeline.trips.run(period, config.redo, config.paced)
                with failures.noting():
                    project.pipeline.load_trips()
                with failures.noting():
                    project.trip_days.zones.read()
            failures.raise_any()
            stored = {day_key(day.start): day for day in project.trip_days.within(period)}
        empty = placeholder(context) if len(stored) < len(context.partition_keys) else {}
        version = dg.DataVersion(str(sum(day.version for day in stored.values())))
        for kind, spec in zip(TRIP_ASSETS, specs, strict=True):
            if spec.key in context.selected_asset_keys:
                for key in context.partition_keys:
                    metadata = _describe(kind, stored[key]) if key in stored else empty
                    context.add_asset_metadata(metadata, spec.key, key)
                yield dg.MaterializeResult(asset_key=spec.key, data_version=version)

    return trips_and_stops


def _describe(kind: str, day: TripDay) -> dict[str, Any]:
    metadata: dict[str, Any] = {"dagster/row_count": day.totals.get(kind, 0)}
    if kind == "trips":
        for name, total in (("kilometres", "distance_m"), ("kilometres_matched", "matched_m")):
            metadata[name] = round(day.totals.get(total, 0) / 1000, 1)
    return metadata
