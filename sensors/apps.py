"""Does what runs differ from what is declared? Have records arrived for an embedded processor?"""

from collections.abc import Iterator
from typing import Any

from platform_defs.assets.apps import stream_applications, weaver_of
from platform_defs.sensors.watch import Moment, Watch, Work, newest_version
from roadlake.apps.batches import Batches
from roadlake.apps.declarations import overview, request_hash

# Most projects declare nothing, and should hardly pay for these sensors.
_INTERVAL_S = 10


def weaver_watch(job: Any) -> Watch:
    def find(now: Moment) -> Iterator[Work]:
        """Compares the NGSI-LD entities with what runs, and with what Dagster shows."""
        if now.project.lake.ownership.is_copy:
            return
        weaver = weaver_of(now.project)
        shown = newest_version(now.instance, stream_applications.key) or request_hash([])
        if weaver.has_work() or shown != request_hash(overview(weaver.site.entities)):
            yield Work(job.name, lane=job.name, until_done=True)

    return Watch("weaver", find, [job], _INTERVAL_S)


def embedded_watch(job: Any) -> Watch:
    def find(now: Moment) -> Iterator[Work]:
        """Compares the watermarks of the embedded processors' topics with the catalog."""
        project = now.project
        if not project.settings.kafka or project.lake.ownership.is_copy:
            return
        if Batches(project.lake.catalog, project.kafka).are_due():
            yield Work(job.name, lane=job.name)

    return Watch("embedded_engine", find, [job], _INTERVAL_S)
