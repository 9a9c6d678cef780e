"""Which days have matches or speeds that the registry has not heard of?"""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from platform_defs.assets.herd import PACED_TAG
from platform_defs.assets.partitions import day_key, span_of
from platform_defs.sensors.watch import Moment, Watch, Work
from roadlake.base.clock import DAY_MS
from roadlake.herd.days import days_to_register

_DAYS_PER_RUN = 31


def pacing(now: Moment) -> tuple[tuple[str, str], ...]:
    """The tags of a run that makes versions."""
    return () if now.is_last_chance else ((PACED_TAG, "true"),)


def herd_watch(job: Any, days: dg.DailyPartitionsDefinition) -> Watch:
    def find(now: Moment) -> Iterator[Work]:
        """Asks for days whose files have changed, at most every ten minutes for each."""
        known, due = span_of(days), days_to_register(now.project.result_sets, now.is_last_chance)
        if waiting := {day for day in due if known.start <= day < known.end}:
            first = last = max(waiting)
            while first - DAY_MS in waiting and last - first < (_DAYS_PER_RUN - 1) * DAY_MS:
                first -= DAY_MS
            keys = day_key(first), day_key(last)
            yield Work(job.name, job.name, *keys, until_done=True, tags=pacing(now))

    return Watch("new_versions", find, [job], interval_s=15)
