"""Speed profiles, and the traffic graph as routers and PostGIS get it."""

from functools import partial
from typing import Any
from urllib.parse import urlencode

import dagster as dg

from platform_defs.assets.reporting import columns
from platform_defs.resources.project import ProjectResource
from roadlake.base.clock import DAY_MS, MINUTE_MS, Period, iso_time
from roadlake.base.failures import each_alone
from roadlake.operations import publishing
from roadlake.project import Project
from roadlake.roads.labels import with_labels
from roadlake.settings.choices import VehicleProfile, of_profile
from roadlake.traffic.forecast import TRAFFIC
from roadlake.traffic.model import PROFILES
from roadlake.traffic.stored import ROADS, stored_profile
from roadlake.web.address import service_url


def traffic_assets(profile: VehicleProfile) -> list[dg.AssetsDefinition]:
    """The speed profiles of this kind of vehicle, their files, and their rows in PostGIS."""
    named = partial(of_profile, profile=profile)

    @dg.asset(
        name=named("speed_profiles"),
        group_name=named("traffic"),
        deps=[named("road_speeds")],
        kinds={"duckdb", "parquet"},
        metadata=columns(with_labels(PROFILES)),
    )
    def speed_profiles(roadlake: ProjectResource) -> dg.MaterializeResult:
        """One row per directed road segment that was driven: its typical week and its free flow."""
        with roadlake.open() as project:
            return _train(project.of_profile(profile))

    @dg.asset(
        name=named("speed_exports"),
        group_name=named("traffic"),
        deps=[speed_profiles, named("road_speeds")],
        kinds={"csv", "parquet"},
        metadata=columns(with_labels(TRAFFIC)),
        # First, so that routers get their speeds while PostGIS is down.
        op_tags={"dagster/priority": 1},
    )
    def speed_exports(roadlake: ProjectResource) -> dg.MaterializeResult:
        """The traffic graph of this moment as files. OSRM's has one row per pair of nodes."""
        with roadlake.open() as project:
            return _export(project.of_profile(profile))

    @dg.asset(
        name=named("postgis_traffic"),
        group_name=named("traffic"),
        deps=[speed_profiles, named("road_speeds")],
        kinds={"postgres"},
    )
    def postgis_traffic(roadlake: ProjectResource) -> dg.MaterializeResult:
        """One row per driven road segment and quarter-hour, from now to an hour ahead."""
        with roadlake.open() as project:
            return _load(project.of_profile(profile))

    return [speed_profiles, speed_exports, postgis_traffic]


def _train(project: Project) -> dg.MaterializeResult:
    active = project.result_sets.require_active()
    days_read = sum(each_alone(project.result_sets.all(), partial(publishing.train, project)))
    stored = stored_profile(project.result_sets, active)
    metadata = {
        "dagster/row_count": stored.file(ROADS).rows if stored.id else 0,
        "days": len(stored.days),
        "days_read": days_read,
        "map": active.map_id,
    }
    return dg.MaterializeResult(
        data_version=dg.DataVersion(stored.id or active.id),
        metadata=metadata | map_metadata(project, max(stored.days, default=None)),
    )


def _export(project: Project) -> dg.MaterializeResult:
    active = project.result_sets.require_active()
    publishing.export(project, active)
    publishing.point_at_active(project)
    others = [each for each in publishing.to_publish(project) if each.id != active.id]
    each_alone(others, partial(publishing.export, project))
    folder = dg.MetadataValue.path(publishing.current_folder(project))
    metadata: dict[str, Any] = {"folder": folder, "map": active.map_id}
    return dg.MaterializeResult(metadata=metadata | map_metadata(project))


def _load(project: Project) -> dg.MaterializeResult:
    project.result_sets.require_active()
    rows = each_alone(publishing.to_publish(project), partial(publishing.load, project))
    return dg.MaterializeResult(metadata={"dagster/row_count": rows[0]} | map_metadata(project))


def map_metadata(project: Project, day: int | None = None) -> dict[str, Any]:
    """A link to the speed map and, for a UTC day, a picture of its mean speeds."""
    chosen: dict[str, str] = {} if project.profile == "car" else {"profile": project.profile}
    shown: dict[str, Any] = {}
    if day is not None:
        from roadlake.traffic.timeline import day_picture, quarters  # Slow to import.

        driven = quarters(project.result_sets, Period(day, day + DAY_MS))
        busiest = max(driven, key=lambda quarter: quarter.distance_m, default=None)
        time = busiest.start + 10 * MINUTE_MS if busiest else day + DAY_MS // 2
        chosen["time"] = iso_time(min(time, project.lake.catalog.now_ms()))
        picture = f"![Mean speed by quarter-hour]({day_picture(driven, day)})"
        shown["speeds_of_the_day"] = dg.MetadataValue.md(picture)
    link = f"{service_url(project)}/#{urlencode(chosen, safe=':')}".removesuffix("#")
    return {"speed_map": dg.MetadataValue.url(link)} | shown
