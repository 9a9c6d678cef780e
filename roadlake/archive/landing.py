"""Archive a layer's topic exactly once."""

import logging
from collections import Counter
from dataclasses import dataclass, field, replace

from roadlake.archive.batch import Incident
from roadlake.archive.committing import commit, contents_of, new_batch
from roadlake.archive.layer import Layer
from roadlake.archive.placing import Placed, place
from roadlake.archive.progress import (
    BATCH_ROWS,
    Position,
    Progress,
    next_generation,
    stored_progress,
)
from roadlake.errors import ConflictError
from roadlake.streams.kafka import Kafka
from roadlake.streams.reader import Fetched, OffsetRefusedError, Reader
from roadlake.streams.topic import TopicState, describe_topic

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


def land(layer: Layer, kafka: Kafka, batch_rows: int = BATCH_ROWS) -> Landed:
    """Archive all that the topic holds now. Safe to kill, and to run twice at once."""
    with layer.lake.catalog.read() as tx:
        layer.check_writable(tx)
    landed = Landed()
    refused: list[int] = []
    while True:
        try:
            with _reader(layer, kafka) as reader:
                _land(layer, kafka, reader, batch_rows, refused[-1:], landed)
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
        fetched = next(reader.batches(progress.source.source, _starts(progress), count))
    return place(layer, fetched.take_records(), layer.lake.catalog.now_ms())


def _reader(layer: Layer, kafka: Kafka) -> Reader:
    return Reader(kafka, str(layer.settings.topic), group=f"roadlake-{layer.name}")


def _starts(progress: Progress) -> dict[int, int]:
    return {partition: at.next_offset for partition, at in progress.positions.items()}


def _land(
    layer: Layer, kafka: Kafka, reader: Reader, batch_rows: int, refused: list[int], landed: Landed
) -> None:
    progress, topic = _resume(layer, kafka, reader, refused)
    if progress.incidents or any(at.batch is None for at in progress.positions.values()):
        _commit(layer, progress, topic, Fetched(next_offsets=_starts(progress)), landed)
    for fetched in reader.batches(progress.source.source, _starts(progress), batch_rows):
        # A busy topic never ends, so stop one batch past the ends that it had at the start.
        is_last = progress.lag(topic) == 0
        _commit(layer, progress, topic, fetched, landed)
        if is_last:
            break
    reader.acknowledge(_starts(progress))


def _commit(
    layer: Layer, progress: Progress, topic: TopicState, fetched: Fetched, landed: Landed
) -> None:
    batch = new_batch(layer, source=progress.source, incidents=progress.incidents)
    for partition, offset in fetched.next_offsets.items():
        before = progress.positions[partition]
        if offset > before.next_offset or before.batch is None or batch.incidents:
            records, last = fetched.counts.get(partition, 0), fetched.last.get(partition)
            batch.moves.append(
                progress.move(partition, topic.ends[partition], offset, records, last)
            )
    if not batch.moves:
        return
    placed = place(layer, fetched.take_records(), batch.archived_at)
    commit(layer, batch, contents_of(layer, placed))

    for move in batch.moves:
        progress.positions[move.partition] = Position(
            move.next_offset, batch.id, move.seen_end, move.checkpoints
        )
    progress.incidents = []
    landed.count(placed)
    for incident in batch.incidents:
        log.warning("%s: %s", layer.name, incident.message)
    if batch.adds:
        log.info("%s: %d records archived, %d to go", layer.name, landed.rows, progress.lag(topic))


def _resume(
    layer: Layer, kafka: Kafka, reader: Reader, refused: list[int]
) -> tuple[Progress, TopicState]:
    name = str(layer.settings.topic)
    # In this order, the topic is never older than the progress that it is compared with.
    progress = stored_progress(layer)
    topic = describe_topic(kafka, name)
    if progress is None:
        starts = {partition: Position(low) for partition, low in topic.lows.items()}
        return Progress(next_generation(name, topic, None), starts), topic

    past_the_end = any(_starts(progress).get(p, 0) > topic.ends.get(p, 0) for p in refused)
    newest = {p: at.checkpoints[0] for p, at in progress.positions.items() if at.checkpoints}
    if past_the_end or progress.is_broken_by(topic) or "other" in reader.compare(newest).values():
        return _after_break(reader, progress, topic), topic

    for partition, low in topic.lows.items():
        at = progress.positions.setdefault(partition, Position(0))
        if low > at.next_offset:
            progress.positions[partition] = replace(at, next_offset=low)
            message = (
                f"offsets {at.next_offset} to {low - 1} of {name}, partition {partition}, were "
                "deleted by the broker before they were archived; raise the topic's retention"
            )
            progress.incidents.append(Incident(message, lost_offsets=low - at.next_offset))
    return progress, topic


def _after_break(reader: Reader, old: Progress, topic: TopicState) -> Progress:
    """Start a new generation, in each partition after the newest record known to be archived."""
    starts = {partition: Position(low) for partition, low in topic.lows.items()}
    untried = {
        partition: [point for point in at.checkpoints if point[0] >= topic.lows[partition]]
        for partition, at in old.positions.items()
        if partition in starts
    }
    while untried := {partition: points for partition, points in untried.items() if points}:
        verdicts = reader.compare({partition: points[0] for partition, points in untried.items()})
        for partition, verdict in verdicts.items():
            if verdict == "same":
                points = untried.pop(partition)
                starts[partition] = Position(points[0][0] + 1, checkpoints=points)
            else:
                del untried[partition][0]
    name = old.source.name
    message = f"the topic {name} was made anew, moved or cut short; reading it as a new generation"
    return Progress(next_generation(name, topic, old.source), starts, [Incident(message)])
