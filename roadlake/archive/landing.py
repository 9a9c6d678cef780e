"""Archive a layer's topic exactly once."""

import logging
from collections import Counter
from dataclasses import dataclass, field

from roadlake.archive.committing import commit, contents_of, new_batch
from roadlake.archive.holdings import Holdings
from roadlake.archive.layer import Layer
from roadlake.archive.placing import Placed, place, place_in_steps
from roadlake.archive.progress import (
    BATCH_ROWS,
    Position,
    Progress,
    resume,
    stored_progress,
)
from roadlake.errors import ConflictError
from roadlake.shards import WHOLE, Shard
from roadlake.streams.kafka import Kafka
from roadlake.streams.reader import Fetched, OffsetRefusedError, Reader
from roadlake.streams.topic import TopicState

log = logging.getLogger(__name__)

_MAX_REFUSALS = 5


@dataclass
class Landed:
    rows: int = 0
    quarantined: int = 0
    files: int = 0
    #: The commonest reasons for the quarantine.
    reasons: Counter[str] = field(default_factory=Counter)

    def count(self, placed: Placed) -> None:
        self.rows += sum(len(group.table) for group in placed.groups)
        self.quarantined += len(placed.quarantine)
        self.files += len(placed.groups)
        self.reasons.update(placed.quarantine["reason"].to_pylist())
        self.reasons = Counter(dict(self.reasons.most_common(100)))


def land(layer: Layer, kafka: Kafka, batch_rows: int = BATCH_ROWS, shard: Shard = WHOLE) -> Landed:
    """Archive all that the shard's partitions hold now. Safe to kill, and to run twice at once."""
    with layer.lake.catalog.read() as tx:
        layer.check_writable(tx)
    landed = Landed()
    refused: list[int] = []
    while True:
        try:
            with _reader(layer, kafka) as reader:
                progress, topic = _resume(layer, kafka, reader, refused[-1:])
                _land(layer, reader, progress, topic, shard, batch_rows, landed)
            return landed
        except ConflictError:
            log.info("%s: another writer was first; going on from where it got to", layer.name)
        except OffsetRefusedError as error:
            refused.append(error.partition)
            if len(refused) > _MAX_REFUSALS:
                raise


def preview(layer: Layer, kafka: Kafka, count: int) -> Placed:
    """How the next records would be decoded and indexed. Nothing is committed."""
    with _reader(layer, kafka) as reader:
        progress, _ = _resume(layer, kafka, reader, [])
        fetched = next(reader.batches(progress.source.source, progress.starts, count))
    return place(layer, fetched.take_records(), layer.lake.catalog.now_ms())


def _reader(layer: Layer, kafka: Kafka) -> Reader:
    return Reader(kafka, str(layer.settings.topic), group=f"roadlake-{layer.name}")


def _resume(
    layer: Layer, kafka: Kafka, reader: Reader, refused: list[int]
) -> tuple[Progress, TopicState]:
    name = str(layer.settings.topic)
    return resume(stored_progress(layer), name, kafka, reader, refused, Holdings(layer).has)


def _land(
    layer: Layer,
    reader: Reader,
    progress: Progress,
    topic: TopicState,
    shard: Shard,
    batch_rows: int,
    landed: Landed,
) -> None:
    # A beginning or an incident is committed for all partitions, by whichever shard is first.
    if progress.incidents or any(at.batch is None for at in progress.positions.values()):
        _archive(layer, progress, topic, Fetched(next_offsets=progress.starts), landed)
    progress = progress.of(shard)
    if not progress.positions:
        return
    for fetched in reader.batches(progress.source.source, progress.starts, batch_rows):
        # A busy topic never ends, so stop one batch past the ends that it had at the start.
        is_last = progress.lag(topic) == 0
        _archive(layer, progress, topic, fetched, landed)
        if is_last:
            break
    reader.acknowledge(progress.starts)


def _archive(
    layer: Layer, progress: Progress, topic: TopicState, fetched: Fetched, landed: Landed
) -> None:
    now, left = layer.lake.catalog.now_ms(), sum(fetched.counts.values())
    for records, placed in place_in_steps(layer, fetched.take_records(), now):
        step = Fetched()
        step.add(records)
        if not (left := left - len(records)):
            step.next_offsets = fetched.next_offsets
        _commit(layer, progress, topic, step, placed, now)
        landed.count(placed)
        if len(records):
            waiting = progress.lag(topic)
            log.info("%s: %d records archived, %d to go", layer.name, landed.rows, waiting)


def _commit(
    layer: Layer, progress: Progress, topic: TopicState, step: Fetched, placed: Placed, now: int
) -> None:
    batch = new_batch(layer, archived_at=now, source=progress.source, incidents=progress.incidents)
    for partition, offset in step.next_offsets.items():
        before = progress.positions[partition]
        if offset > before.next_offset or before.batch is None or batch.incidents:
            records, last = step.counts.get(partition, 0), step.last.get(partition)
            batch.moves.append(
                progress.move(partition, topic.ends[partition], offset, records, last)
            )
    if not batch.moves:
        return
    commit(layer, batch, contents_of(layer, placed))

    for move in batch.moves:
        progress.positions[move.partition] = Position(
            move.next_offset, batch.id, move.seen_end, move.checkpoints
        )
    progress.incidents = []
    for incident in batch.incidents:
        log.warning("%s: %s", layer.name, incident.message)
