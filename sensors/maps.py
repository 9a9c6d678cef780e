"""Has a map arrived, does history wait to be matched on it, or is it ready to be compared?"""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from platform_defs.assets.maps import base_map, comparison_version, map_comparison, successor
from platform_defs.assets.partitions import day_key, span_of
from platform_defs.assets.roads import SCOPE_TAG
from platform_defs.sensors.lanes import shared_days
from platform_defs.sensors.watch import Moment, Watch, Work, newest_version
from roadlake.base.clock import DAY_MS

# A run shows its days as done only when it ends, so short ones show progress.
_DAYS_PER_RUN = 7


def base_map_watch(map_job: Any) -> Watch:
    def find(now: Moment) -> Iterator[Work | str]:
        """Looks for files under `maps.watch`, new `matching` settings, and an unseen switch."""
        inbox, active = now.project.map_inbox, now.project.maps.active()
        if (inbox and inbox.arrivals()) or not now.project.result_sets.follows_settings():
            yield Work(map_job.name, lane="map", until_done=True)
        elif active is None:
            yield "There is no base map. Run `roadlake map add FILE`."
        elif newest_version(now.instance, base_map.key) != active.id:
            yield Work(map_job.name, lane="map", until_done=True)

    return Watch("new_maps", find, [map_job], interval_s=10)


def rematch_watch(day_job: Any, compare_job: Any, days: dg.DailyPartitionsDefinition) -> Watch:
    def find(now: Moment) -> Iterator[Work]:
        """Backfills history for a new map or new settings, newest first, then compares."""
        project, known = now.project, span_of(days)
        if project.maps.active() is None:
            return
        due = project.result_sets.due_days("backlog", ready=True)
        waiting = [day for day in due if known.start <= day < known.end]
        if waiting and now.has_workers:
            # The comparison has no lane in common with these, so it is held back here.
            yield from shared_days(now, day_job.name, days, "backlog", lambda _: "rematch")
            return
        while waiting:
            run = [
                day for day in waiting[:_DAYS_PER_RUN] if day > waiting[0] - _DAYS_PER_RUN * DAY_MS
            ]
            waiting = waiting[len(run) :]
            first, last = day_key(run[-1]), day_key(run[0])
            yield Work(day_job.name, "rematch", first, last, tags=((SCOPE_TAG, "backlog"),))
        new = successor(project)
        if new and not project.result_sets.missing(new):
            version = comparison_version(project, new)
            if newest_version(now.instance, map_comparison.key) != version:
                yield Work(compare_job.name, lane="rematch", until_done=True)

    return Watch("rematch", find, [day_job, compare_job], interval_s=5)
