"""Does a layer's archive hold features that its tables lack?"""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from platform_defs.assets.features import ONLY_NEW_TAG, tables_of
from platform_defs.sensors.watch import Moment, Watch, Work

# Each tick connects to PostGIS.
_INTERVAL_S = 5


def features_watch(name: str, job: Any, days: dg.DailyPartitionsDefinition) -> Watch:
    def find(now: Moment) -> Iterator[Work]:
        """Compares the archive's offsets with those that are stored beside the tables."""
        if tables_of(now.project, name).is_due():
            today = days.get_last_partition_key()
            yield Work(
                job.name,
                lane=job.name,
                partition=today,
                until_done=True,
                tags=((ONLY_NEW_TAG, "true"),),
            )

    return Watch(f"{name}_features", find, [job], _INTERVAL_S)
