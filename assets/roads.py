"""The day assets that turn fixes into matches, speeds and PostGIS rows."""

import socket
from collections import Counter
from collections.abc import Callable
from typing import Any, cast

import dagster as dg

from platform_defs.assets.checks import plausible_speeds, share_matched
from platform_defs.assets.maps import base_map
from platform_defs.assets.partitions import day_period
from platform_defs.assets.profiles import map_metadata
from platform_defs.assets.shards import RECIPE_TAG, shard_of
from platform_defs.resources.project import ProjectResource
from roadlake.base.clock import Period, to_ms
from roadlake.errors import SettingsError
from roadlake.project import Project
from roadlake.roads.result_sets import Scope, Stage
from roadlake.roads.results import Results

#: Limits a run to live windows or to a backlog. A run started by hand does both.
SCOPE_TAG = "roadlake/scope"

Totals = Counter[str]


def day_assets(layer: str, days: dg.DailyPartitionsDefinition) -> list[dg.AssetsDefinition]:
    by_day: dict[str, Any] = {
        "group_name": "roads",
        "partitions_def": days,
        "backfill_policy": dg.BackfillPolicy.single_run(),
    }

    @dg.asset(
        deps=[dg.AssetKey([layer, "archive"]), base_map],
        kinds={"parquet"},
        check_specs=[_check_spec(share_matched, "matched_traces")],
        **by_day,
    )
    def matched_traces(
        context: dg.AssetExecutionContext, project: ProjectResource
    ) -> dg.MaterializeResult:
        """One row per unbroken path of a vehicle within a window."""
        with _open(project, context) as opened:
            opened.maps.require_active()
            windows = 0
            if shard := shard_of(context):
                opened.result_sets.shard = shard
                windows = opened.matches.refresh(_period(context))
            return _result(context, opened, "matched", windows, _of_matches, share_matched)

    @dg.asset(
        deps=[matched_traces],
        kinds={"parquet"},
        check_specs=[_check_spec(plausible_speeds, "road_speeds")],
        **by_day,
    )
    def road_speeds(
        context: dg.AssetExecutionContext, project: ProjectResource
    ) -> dg.MaterializeResult:
        """One row per directed road segment and window that a vehicle drove."""
        with _open(project, context) as opened:
            windows = opened.speeds.refresh(_period(context))
            return _result(context, opened, "measured", windows, _of_speeds, plausible_speeds)

    @dg.asset(deps=[road_speeds], kinds={"postgres"}, **by_day)
    def postgis_speeds(
        context: dg.AssetExecutionContext, project: ProjectResource
    ) -> dg.MaterializeResult:
        """Speeds and traces behind the PostGIS views; with no database, a GeoPackage."""
        with _open(project, context) as opened:
            windows = opened.loads.refresh(_period(context))
            target = "PostGIS" if opened.settings.postgis else str(opened.geopackage)
            return _result(context, opened, "loaded", windows, lambda _: {"target": target})

    return [matched_traces, road_speeds, postgis_speeds]


def _check_spec(check: Callable[..., dg.AssetCheckResult], asset: str) -> dg.AssetCheckSpec:
    return dg.AssetCheckSpec(check.__name__, asset=asset, description=check.__doc__)


def _open(resource: ProjectResource, context: dg.AssetExecutionContext) -> Project:
    project = resource.open()
    sets, tags = project.result_sets, context.run.tags
    sets.scope = cast(Scope, tags.get(SCOPE_TAG, "all"))
    # Each machine would begin a result set for its own settings, and supersede the other's.
    if tags.get(RECIPE_TAG, sets.recipe_id) != sets.recipe_id:
        raise SettingsError(
            f"The worker on {socket.gethostname()} has other `matching` settings, or another "
            "release, than `roadlake up`.\nNothing was changed. Give it the same roadlake.yaml."
        )
    return project


def _period(context: dg.AssetExecutionContext) -> Period:
    start, end = context.partition_time_window
    return Period(to_ms(start), to_ms(end))


def _result(
    context: dg.AssetExecutionContext,
    project: Project,
    stage: Stage,
    refreshed: int,
    describe: Callable[[Totals], dict[str, Any]],
    *checks: Callable[[Totals], dg.AssetCheckResult],
) -> dg.MaterializeResult:
    """Each day of a backfill gets its own counts."""
    results = Results(project.lake, project.result_sets.require_active())
    for day in context.partition_keys:
        summary = results.summary(stage, day_period(day))
        metadata = describe(summary.totals) | {"windows": summary.windows}
        if stage == "measured" and summary.totals["speeds"]:
            metadata |= map_metadata(project, day_period(day).start)
        context.add_asset_metadata(metadata, partition_key=day)
    summary = results.summary(stage, _period(context))
    return dg.MaterializeResult(
        data_version=dg.DataVersion(summary.version),
        metadata={"windows_refreshed": refreshed},
        check_results=[check(summary.totals) for check in checks],
    )


def _of_matches(totals: Totals) -> dict[str, Any]:
    return {
        "dagster/row_count": totals["pieces"],
        "fixes": totals["fixes"],
        "fixes_failed": totals["failed"],
        "percent_matched": round(100 * totals["matched"] / max(totals["fixes"], 1), 1),
        "kilometres": round(totals["distance_m"] / 1000, 1),
    }


def _of_speeds(totals: Totals) -> dict[str, Any]:
    mean_kmh = 3.6 * totals["measured_m"] / (totals["measured_s"] or 1)
    return {"dagster/row_count": totals["speeds"], "mean_speed_kmh": round(mean_kmh, 1)}
