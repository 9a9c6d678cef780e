"""Archive a layer's topic exactly once."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from roadlake.archive.batch import Move
from roadlake.archive.committing import commit, new_batch
from roadlake.archive.contents import contents_of
from roadlake.archive.layer import Layer
from roadlake.archive.placing import Placed, place, place_in_steps
from roadlake.archive.progress import BATCH_ROWS, stored_progress
from roadlake.archive.repeats import without_repeats
from roadlake.archive.slow_clock import clock_problem
from roadlake.base.clock import iso_time
from roadlake.base.retry import despite_conflicts
from roadlake.base.shards import WHOLE, Shard
from roadlake.errors import InputError
from roadlake.streams.consuming import consume
from roadlake.streams.groups import show_offsets
from roadlake.streams.kafka import Kafka
from roadlake.streams.progress import Incident, Progress, new_generation
from roadlake.streams.reader import Fetched, Reader
from roadlake.streams.records import RAW
from roadlake.streams.resuming import PlaceLostError, resume
from roadlake.streams.topic import TopicState, check_unchanged, describe_topic, offsets_at

log = logging.getLogger(__name__)

_REMEDY = (
    "If that is meant, say where to go on: `roadlake stream resume {} --from earliest`, or from a "
    "time. Records that the layer has are not stored again."
)


@dataclass
class Landed:
    rows: int = 0
    quarantined: int = 0
    #: The commonest reasons for the quarantine.
    reasons: Counter[str] = field(default_factory=Counter)

    def count(self, placed: Placed) -> None:
        self.rows += sum(len(group.table) for group in placed.groups)
        self.quarantined += len(placed.quarantine)
        self.reasons.update(placed.quarantine["reason"].to_pylist())
        self.reasons = Counter(dict(self.reasons.most_common(100)))


def land(layer: Layer, kafka: Kafka, batch_rows: int = BATCH_ROWS, shard: Shard = WHOLE) -> Landed:
    """Archive all that the shard's partitions hold now. Safe to kill, and to run twice at once."""
    with layer.lake.catalog.read() as tx:
        layer.check_writable(tx)
    landed, remedy = Landed(), _REMEDY.format(layer.name)
    stored, keep = partial(stored_progress, layer), partial(_archive, layer, landed)
    with reader_of(layer, kafka) as reader:

        def batches(progress: Progress, _: TopicState) -> Iterator[Fetched]:
            return reader.batches(progress.source.source, progress.starts, batch_rows)

        progress = despite_conflicts(
            lambda: consume(reader, stored, batches, keep, remedy, drops_repeats=True, shard=shard)
        )
        if progress.positions and not layer.lake.ownership.is_copy:
            show_offsets(reader, progress.starts)
    if problem := clock_problem(layer):
        log.warning("%s", problem)
    return landed


def preview(layer: Layer, kafka: Kafka, count: int) -> Placed:
    """How the next records would be decoded and indexed. Nothing is committed."""
    with reader_of(layer, kafka) as reader:
        progress, _ = resume_layer(layer, reader)
        fetched = next(reader.batches(progress.source.source, progress.starts, count))
    return place(layer, fetched.take_records(), layer.lake.catalog.now_ms())


def go_on_from(layer: Layer, kafka: Kafka, start: str | int) -> int:
    """Give a layer that has lost its place a new one: `earliest`, `latest` or a time.

    Returns the number of offsets that then wait.
    """
    stored, name = stored_progress(layer), str(layer.settings.topic)
    with reader_of(layer, kafka) as reader:
        try:
            resume_layer(layer, reader)
        except PlaceLostError:
            topic = describe_topic(kafka, name)
        else:
            raise InputError(f"The layer {layer.name} knows where to go on. Nothing was changed.")
    if isinstance(start, int):
        starts, told = offsets_at(kafka, name, topic, start), iso_time(start)
    else:
        starts, told = topic.lows if start == "earliest" else topic.ends, f"its {start} offsets"
    check_unchanged(kafka, name, topic, topic.ends)
    progress = new_generation(stored, name, topic, starts)
    progress.incidents.append(Incident(f"the topic {name} changed; told to go on from {told}"))
    _commit_news(layer, progress)
    return progress.lag(topic)


def checked_lag(layer: Layer, kafka: Kafka) -> int:
    """Raises what the next landing would, if the layer has lost its place."""
    progress, topic = stored_progress(layer), describe_topic(kafka, str(layer.settings.topic))
    if progress and progress.needs_a_look(topic):
        with reader_of(layer, kafka) as reader:
            progress, topic = resume_layer(layer, reader)
    return progress.lag(topic) if progress else topic.size


def reader_of(layer: Layer, kafka: Kafka) -> Reader:
    return Reader(kafka, str(layer.settings.topic), group=f"roadlake-{layer.name}")


def resume_layer(layer: Layer, reader: Reader) -> tuple[Progress, TopicState]:
    """Changes nothing."""
    return resume(stored_progress(layer), reader, _REMEDY.format(layer.name), drops_repeats=True)


def _archive(layer: Layer, landed: Landed, fetched: Fetched, progress: Progress) -> None:
    if progress.has_news:
        _commit_news(layer, progress)
        return
    now, left = layer.lake.catalog.now_ms(), sum(fetched.counts.values())
    for records, placed in place_in_steps(layer, fetched.take_records(), now):
        step = Fetched()
        step.add(records)
        if not (left := left - len(records)):
            step.next_offsets = fetched.next_offsets
        if moved := progress.advance(step):
            new = without_repeats(layer, progress.source.source, placed)
            counts = Counter(step.counts)
            if new is not placed:  # A repeat was counted when it was first read.
                counts -= _records_in(placed) - _records_in(new)
            commit_placed(layer, progress, {p: counts[p] for p in moved}, new, now)
            landed.count(new)
        if len(records):
            log.info("%s: %d records archived", layer.name, landed.rows)


def _commit_news(layer: Layer, progress: Progress) -> None:
    counts, nothing = dict.fromkeys(progress.positions, 0), Placed([], RAW.empty_table())
    commit_placed(layer, progress, counts, nothing, layer.lake.catalog.now_ms())


def _records_in(placed: Placed) -> Counter[int]:
    """By partition."""
    tables = [*(group.table for group in placed.groups), placed.quarantine]
    partitions = np.concatenate([table["_partition"].to_numpy() for table in tables])
    return +Counter(dict(enumerate(np.bincount(partitions).tolist())))


def commit_placed(
    layer: Layer, progress: Progress, counts: dict[int, int], placed: Placed, now: int
) -> None:
    """Store the records, the incidents, and the position of each partition in `counts`."""
    at = progress.positions
    moves = [Move(p, at[p].batch, records=count, **at[p].stored()) for p, count in counts.items()]
    news = {"source": progress.source, "moves": moves, "incidents": progress.incidents}
    batch = new_batch(layer, archived_at=now, **news)
    commit(layer, batch, contents_of(layer, placed), may_mix=True)
    at.update({partition: replace(at[partition], batch=batch.id) for partition in counts})
    progress.note_kept(layer.name)
