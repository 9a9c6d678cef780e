"""Do the Iceberg tables differ from the catalog?"""

from collections.abc import Iterator
from typing import Any

from platform_defs.sensors.watch import Moment, Watch, Work


def tables_watch(job: Any) -> Watch:
    def find(now: Moment) -> Iterator[Work | str]:
        """Publishes the tables that have changed, at most every 8 minutes."""
        if now.project.tables.publisher.is_due(paced=not now.is_last_chance):
            yield Work(job.name, job.name, until_done=True)

    return Watch("stale_tables", find, [job], interval_s=30)
