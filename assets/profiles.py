"""Speed profiles, and the traffic graph as routers and PostGIS get it."""

from functools import partial
from typing import Any

import dagster as dg

from platform_defs.assets.reporting import columns
from platform_defs.resources.project import ProjectResource
from roadlake.base.clock import DAY_MS
from roadlake.base.failures import each_alone
from roadlake.operations import publishing
from roadlake.project import Project
from roadlake.traffic.forecast import TRAFFIC
from roadlake.traffic.model import PROFILES
from roadlake.traffic.stored import ROADS, stored_profile
from roadlake.web.address import service_url


@dg.asset(
    group_name="traffic",
    deps=["road_speeds"],
    kinds={"duckdb", "parquet"},
    metadata=columns(PROFILES),
)
def speed_profiles(roadlake: ProjectResource) -> dg.MaterializeResult:
    """One row per directed road segment that was driven: its typical week and its free flow."""
    with roadlake.open() as project:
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


@dg.asset(
    group_name="traffic",
    deps=[speed_profiles, "road_speeds"],
    kinds={"csv", "parquet"},
    metadata=columns(TRAFFIC),
    # First, so that routers get their speeds while PostGIS is down.
    op_tags={"dagster/priority": 1},
)
def speed_exports(roadlake: ProjectResource) -> dg.MaterializeResult:
    """The traffic graph of this moment as files. OSRM's has one row per pair of nodes."""
    with roadlake.open() as project:
        active = project.result_sets.require_active()
        publishing.export(project, active)
        publishing.point_at_active(project)
        others = [each for each in project.result_sets.all() if each.id != active.id]
        each_alone(others, partial(publishing.export, project))
        folder = dg.MetadataValue.path(project.folder / publishing.EXPORTS / publishing.CURRENT)
        metadata: dict[str, Any] = {"folder": folder, "map": active.map_id}
        return dg.MaterializeResult(metadata=metadata | map_metadata(project))


@dg.asset(group_name="traffic", deps=[speed_profiles, "road_speeds"], kinds={"postgres"})
def postgis_traffic(roadlake: ProjectResource) -> dg.MaterializeResult:
    """One row per driven road segment and quarter-hour, from now to an hour ahead."""
    with roadlake.open() as project:
        project.result_sets.require_active()
        rows = each_alone(project.result_sets.all(), partial(publishing.load, project))
        return dg.MaterializeResult(metadata={"dagster/row_count": rows[0]} | map_metadata(project))


def map_metadata(project: Project, day: int | None = None) -> dict[str, Any]:
    """A link to the speed map and, for a UTC day, a picture of its mean speeds."""
    link = f"{service_url(project)}/"
    if day is None:
        return {"speed_map": dg.MetadataValue.url(link)}
    from roadlake.traffic.timeline import day_picture  # Slow to import.

    picture = day_picture(project.lake, project.result_sets.require_active(), day)
    return {
        "speed_map": dg.MetadataValue.url(f"{link}#until={day + DAY_MS}"),
        "speeds_of_the_day": dg.MetadataValue.md(f"![Mean speed by quarter-hour]({picture})"),
    }
