"""Is there anything to land from a layer's topic, or a changed cell to report?"""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from platform_defs.assets.herd import Pacing
from platform_defs.assets.layers import LandingOptions, waiting_cells
from platform_defs.sensors.watch import Moment, Watch, Work
from roadlake.archive.cells import were_shown_lately
from roadlake.archive.compaction import sorting_is_due
from roadlake.archive.progress import landing_is_due, shards_to_land
from roadlake.errors import RoadlakeError


def kafka_watch(name: str, job: Any, days: dg.DailyPartitionsDefinition) -> Watch:
    cell_assets = dg.AssetKey([name, "archive"]), dg.AssetKey([name, "manifests"])
    landing = (dg.AssetKey([name, "landing"]),)

    def find(now: Moment) -> Iterator[Work]:
        """Compares the topic's watermarks with the catalog. It never consumes."""
        layer, is_streamed = now.project.layer(name), now.project.is_streamed(name)
        cells_wait = sorting_is_due(layer, now.is_last_chance) or any(
            waiting_cells(layer, days, now.instance, now.is_last_chance)
        )
        pacing = {f"{name}__cells": Pacing(paced=not now.is_last_chance)}
        try:
            if is_streamed and now.has_workers:
                total = now.project.settings.dagster.shards
                for shard in shards_to_land(layer, now.project.kafka, True, total):
                    share = {f"{name}__landing": LandingOptions(shard=str(shard))}
                    yield Work(job.name, f"{job.name} {shard}", (), landing, share, on_worker=True)
            elif is_streamed and landing_is_due(layer, now.project.kafka, not now.is_last_chance):
                if cells_wait or now.is_last_chance or not were_shown_lately(layer):
                    yield Work(job.name, job.name, options=pacing)
                else:
                    yield Work(job.name, job.name, assets=landing)
                return
        except RoadlakeError:
            if not cells_wait:  # Otherwise the broker's turn to fail comes after the cells'.
                raise
        if cells_wait:
            # With no topic, `landing` only counts and checks what was imported.
            assets = cell_assets if is_streamed else None
            yield Work(job.name, job.name, assets=assets, options=pacing, until_done=True)

    return Watch(f"{name}_kafka", find, [job])
