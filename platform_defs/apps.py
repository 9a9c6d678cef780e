"""The weaver and the embedded engine."""

import dagster as dg

from platform_defs.assets.apps import processed_streams, stream_applications
from platform_defs.part import Part
from platform_defs.sensors.apps import embedded_watch, weaver_watch
from roadlake.project import Project


def add_apps(part: Part, project: Project, days: dg.DailyPartitionsDefinition) -> None:
    weave = part.add_job("weave", "Make what is declared run.", stream_applications)
    process = part.add_job("process_streams", "Run the embedded processors.", processed_streams)
    # Before the layers, so that one `roadlake run` archives the results too.
    part.watches[:0] = [weaver_watch(weave), embedded_watch(process)]
