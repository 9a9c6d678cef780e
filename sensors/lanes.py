"""Share out the due days among workers. More work at a time is simply more lanes."""

from collections.abc import Callable, Iterator

import dagster as dg

from platform_defs.assets.partitions import day_key, span_of
from platform_defs.assets.roads import SCOPE_TAG
from platform_defs.assets.shards import NO_SHARD, RECIPE_TAG, SHARD_TAG
from platform_defs.sensors.watch import Moment, Work
from roadlake.base.clock import DAY_MS
from roadlake.base.shards import WHOLE, shards_of
from roadlake.roads.result_sets import Scope

_MATCHING = (dg.AssetKey("matched_traces"),)


def shared_days(
    now: Moment,
    job: str,
    days: dg.DailyPartitionsDefinition,
    scope: Scope,
    lane_of: Callable[[int], str],
) -> Iterator[Work]:
    """Live days are split by vehicle, the others by day. Speeds follow in runs of their own."""
    sets, settings, known = now.project.result_sets, now.project.settings, span_of(days)

    def work(day: int, shard: str) -> Work:
        is_matching, lane = shard != NO_SHARD, lane_of(day)
        turn = "" if lane == "live" else day // DAY_MS % settings.dagster.lanes
        return Work(
            job,
            f"{lane}{turn} {shard if is_matching else 'speeds'}",
            day_key(day),
            assets=_MATCHING if is_matching else None,
            tags=((SCOPE_TAG, scope), (SHARD_TAG, shard), (RECIPE_TAG, sets.recipe_id)),
            # The GeoPackage belongs in the project's folder.
            on_worker=is_matching or bool(settings.postgis),
        )

    due = [(day, NO_SHARD) for day in sets.days_to_finish(scope)]
    for shard in shards_of(settings.dagster.shards) if scope == "live" else []:
        days_due = sets.days_to_match(scope, shard)
        due += [(day, str(shard)) for day in days_due if lane_of(day) == "live"]
    due += [(day, str(WHOLE)) for day in sets.days_to_match(scope, WHOLE) if lane_of(day) != "live"]
    return (work(day, shard) for day, shard in due if known.start <= day < known.end)
