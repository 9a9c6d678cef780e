"""Which days have changed since each of the user's own assets last ran for them?"""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import dagster as dg

from platform_defs.assets.own import VERSIONS_TAG, follower_of
from platform_defs.assets.partitions import span_of
from platform_defs.assets.roads import STAGE_OF, report_of
from platform_defs.assets.trips import TRIP_ASSETS
from platform_defs.sensors.due_windows import lane_of
from platform_defs.sensors.watch import Moment, Watch, Work
from roadlake.base.clock import DAY_MS, Period
from roadlake.roads.days import in_runs
from roadlake.settings.choices import VehicleProfile, of_profile

_DAYS_PER_RUN = 7


def own_assets_watch(
    job: Any,
    own: list[dg.AssetsDefinition],
    days: dg.DailyPartitionsDefinition,
    matched: list[VehicleProfile],
) -> Watch:
    """They follow the profiles whose assets any of them depends on, or else the first."""
    inputs = {key.to_user_string() for each in own for key in each.dependency_keys}
    profiles = [
        p for p in matched if inputs & {of_profile(name, p) for name in (*STAGE_OF, *TRIP_ASSETS)}
    ]
    policies = {each.backfill_policy for each in own}
    most = _DAYS_PER_RUN if policies == {dg.BackfillPolicy.single_run()} else 1

    def find(now: Moment) -> Iterator[Work]:
        """Runs your assets for the days whose results are new to them, newest first."""
        for profile in profiles or matched[:1]:
            yield from behind_on(now.of_profile(profile))

    def behind_on(now: Moment) -> Iterator[Work]:
        project, known, sets = now.project, span_of(days), now.project.result_sets
        is_loaded = of_profile("postgis_speeds", project.profile) in inputs
        awaited = "postgis_speeds" if is_loaded else "road_speeds"
        if (active := sets.active()) is None:
            return
        # Read first, so that a day which changes from here on is asked for again.
        behind: dict[int, set[dg.AssetKey]] = defaultdict(set)
        for each in own:
            for key in each.keys:
                for day in follower_of(project, now.instance, key).behind():
                    behind[day] |= {key} if each.can_subset else set(each.keys)
        period = Period(min(behind, default=0), max(behind, default=0) + DAY_MS)
        versions = {
            day.start: day.seen(day.versions["matched"]) for day in sets.days(active, period)
        }
        ready = versions.keys() - report_of(project, now.instance, awaited).behind()
        if inputs & {of_profile(name, project.profile) for name in TRIP_ASSETS}:
            ready -= {*project.trip_days.due(), *project.trip_days.unloaded()}
        alike: dict[tuple[str, tuple[dg.AssetKey, ...]], list[int]] = defaultdict(list)
        for day in sorted(behind.keys() & ready, reverse=True):
            if known.start <= day < known.end:
                alike[lane_of(now, day), tuple(sorted(behind[day]))].append(day)
        for (lane, keys), starts in alike.items():
            for run in in_runs(starts, most):
                seen = json.dumps([project.profile, *(versions[day] for day in run)])
                yield Work(
                    job.name,
                    f"own {lane}",
                    tuple(run),
                    keys,
                    tags=((VERSIONS_TAG, seen),),
                    is_users=True,
                    on_worker=now.has_workers and bool(project.settings.postgis),
                )

    return Watch("own_assets_due", find, [job], interval_s=5)
