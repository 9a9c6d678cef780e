"""Mend what `verify` finds: remove repeated records, and archive those that were passed over."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from roadlake.archive.committing import thin_out
from roadlake.archive.formats import read_checked
from roadlake.archive.landing import commit_placed
from roadlake.archive.layer import Layer
from roadlake.archive.placing import place
from roadlake.archive.progress import stored_progress
from roadlake.archive.repeats import stored_repeats
from roadlake.archive.verify import Verdict, verify
from roadlake.base.retry import despite_conflicts
from roadlake.lake.files import Lake
from roadlake.lake.snapshots import take_snapshot
from roadlake.streams.kafka import Kafka
from roadlake.streams.topic import TopicChangedError


@dataclass
class Repaired:
    removed: int = 0
    restored: int = 0


def repair(
    lake: Lake, layers: Sequence[Layer], streams: Sequence[tuple[Layer, Kafka]]
) -> tuple[Repaired, Verdict]:
    """Safe beside landing, and to kill. The verdict has what is still wrong."""
    repaired = Repaired()

    def restore(layer: Layer, source: str, partition: int, records: pa.Table) -> None:
        # Landing may move the partition meanwhile.
        despite_conflicts(lambda: _archive_missed(layer, source, partition, records))
        repaired.restored += len(records)

    with lake.catalog.turn("repair"):
        # First, since each record that is removed makes it harder to prove that one was missed.
        verdict = verify(lake, streams, restore)
        for layer in layers:  # Compaction may take a file first.
            despite_conflicts(partial(_remove_repeats, layer, repaired))
        if repaired.removed:
            take_snapshot(lake)  # The journal has only what was added.
            verdict = verify(lake, streams, restore)
    return repaired, verdict


def _remove_repeats(layer: Layer, repaired: Repaired) -> None:
    for file, is_repeat in stored_repeats(layer.lake, layer.name):
        thin_out(layer, file, read_checked(layer.lake, file), ~is_repeat)
        repaired.removed += int(is_repeat.sum())


def _archive_missed(layer: Layer, source: str, partition: int, records: pa.Table) -> None:
    now = layer.lake.catalog.now_ms()
    placed, progress = place(layer, records, now), stored_progress(layer)
    if not progress or progress.source.source != source:
        raise TopicChangedError(str(layer.settings.topic), "it has a new generation")
    commit_placed(layer, progress, {partition: len(records)}, placed, now)
