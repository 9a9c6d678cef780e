"""Which days have windows to match, measure or load?"""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from assets.partitions import day_key, span_of
from assets.roads import base_map
from roadlake.clock import DAY_MS, HOUR_MS
from sensors.watch import Moment, Watch, Work

# For this long after midnight, yesterday still counts as live.
_LIVE_MS = HOUR_MS


def due_windows_watch(map_job: Any, day_job: Any, days: dg.DailyPartitionsDefinition) -> Watch:
    def find(now: Moment) -> Iterator[Work | str]:
        """Asks for the newest day that is due. History has its own lane, apart from live days."""
        project = now.project
        if (active := project.maps.active()) is None:
            yield "There is no base map. Run `roadlake map add FILE`."
            return
        if newest_version(now.instance, base_map.key) != active.id:
            yield Work(map_job.name, lane="map")
        known, live_since = span_of(days), project.lake.catalog.now_ms() - _LIVE_MS - DAY_MS
        for day in project.result_sets.due_days():
            if day < known.start:
                yield "Older days have arrived. Reload the definitions to work on them."
            elif day < known.end:
                yield Work(day_job.name, "live" if day > live_since else "history", day_key(day))

    return Watch("due_windows", find, [map_job, day_job])


def newest_version(instance: dg.DagsterInstance, asset: dg.AssetKey) -> str | None:
    event = instance.get_latest_materialization_event(asset)
    tags = event.asset_materialization.tags if event and event.asset_materialization else None
    return (tags or {}).get("dagster/data_version")
