"""Which days have windows to match, measure or load?"""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from platform_defs.assets.partitions import day_key, span_of
from platform_defs.assets.roads import SCOPE_TAG
from platform_defs.sensors.lanes import shared_days
from platform_defs.sensors.watch import Moment, Watch, Work
from roadlake.base.clock import DAY_MS, HOUR_MS

# For this long after midnight, yesterday still counts as live.
_LIVE_MS = HOUR_MS


def due_windows_watch(day_job: Any, days: dg.DailyPartitionsDefinition) -> Watch:
    def find(now: Moment) -> Iterator[Work | str]:
        """Asks for the newest day that is due. History has its own lane, apart from live days."""
        known, live_since = span_of(days), now.project.lake.catalog.now_ms() - _LIVE_MS - DAY_MS

        def lane_of(day: int) -> str:
            return "live" if day > live_since else "history"

        if now.has_workers:
            yield from shared_days(now, day_job.name, days, "live", lane_of)
        for day in now.project.result_sets.due_days("live", ready=True):
            if day < known.start:
                yield "Older days have arrived. Reload the definitions to work on them."
            elif day < known.end and not now.has_workers:
                yield Work(day_job.name, lane_of(day), day_key(day), tags=((SCOPE_TAG, "live"),))

    return Watch("due_windows", find, [day_job])
