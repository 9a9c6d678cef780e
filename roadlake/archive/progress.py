"""How far a layer has read its topic, and where it goes on when the topic has changed."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from roadlake.archive.batch import Incident, Move, Source
from roadlake.archive.layer import Layer
from roadlake.catalog.schema import positions, sources
from roadlake.settings.base import milliseconds
from roadlake.shards import WHOLE, Shard, shards_of
from roadlake.streams.kafka import Kafka
from roadlake.streams.reader import Reader
from roadlake.streams.topic import TopicState, describe_topic

BATCH_ROWS = 200_000

#: Is the record with this partition, offset and fingerprint stored already?
IsStored = Callable[[int, int, str], bool]


@dataclass(frozen=True)
class Position:
    next_offset: int
    #: The batch that moved it last; None when the catalog does not hold it yet.
    batch: str | None = None
    seen_end: int = 0
    #: Some archived records as (offset, fingerprint), newest first and ever further apart.
    checkpoints: list[tuple[int, str]] = field(default_factory=list)
    moved_at: int = 0


@dataclass
class Progress:
    source: Source
    positions: dict[int, Position]
    incidents: list[Incident] = field(default_factory=list)
    shard: Shard = WHOLE

    def of(self, shard: Shard) -> "Progress":
        ours = {p: at for p, at in self.positions.items() if shard.holds(p)}
        return replace(self, positions=ours, shard=shard)

    @property
    def starts(self) -> dict[int, int]:
        return {partition: at.next_offset for partition, at in self.positions.items()}

    def lag(self, topic: TopicState) -> int:
        if self.is_broken_by(topic):
            return topic.size
        return sum(
            max(0, end - max(topic.lows[partition], self._next_offset(partition)))
            for partition, end in topic.ends.items()
            if self.shard.holds(partition)
        )

    def is_broken_by(self, topic: TopicState) -> bool:
        """Offsets no longer mean what they did: the topic was made anew, moved or cut short."""
        return topic.is_other_than(self.source.identity) or any(
            topic.ends.get(partition, -1) < position.seen_end
            for partition, position in self.positions.items()
        )

    def is_behind_retention(self, topic: TopicState) -> bool:
        return any(low > self._next_offset(partition) for partition, low in topic.lows.items())

    def move(
        self, partition: int, end: int, next_offset: int, records: int, last: tuple[int, str] | None
    ) -> Move:
        before = self.positions[partition]
        checkpoints = _thinned([last, *before.checkpoints]) if last else before.checkpoints
        return Move(partition, before.batch, next_offset, records, end, checkpoints)

    def _next_offset(self, partition: int) -> int:
        return self.positions[partition].next_offset if partition in self.positions else 0


def stored_progress(layer: Layer) -> Progress | None:
    topic = {"layer": layer.name, "name": layer.settings.topic, "closed": False}
    with layer.lake.catalog.read() as tx:
        from_kafka = sources.select().where(sources.c.source.startswith("kafka:"))
        source = tx.execute(from_kafka.filter_by(**topic)).first()
        if source is None:
            return None
        rows = tx.execute(positions.select().filter_by(layer=layer.name, source=source.source))
        return Progress(
            Source(source.source, source.name, source.identity),
            {
                row.partition: Position(
                    row.next_offset,
                    row.batch,
                    row.seen_end,
                    [(offset, mark) for offset, mark in row.checkpoints],
                    row.moved_at,
                )
                for row in rows
            },
        )


def next_generation(topic_name: str, topic: TopicState, before: Source | None) -> Source:
    generation = int(before.source.rpartition(":")[2]) + 1 if before else 1
    closes = before.source if before else None
    return Source(f"kafka:{topic_name}:{generation}", topic_name, topic.identity, closes)


def landing_is_due(layer: Layer, kafka: Kafka, wait_for_flush: bool) -> bool:
    return bool(shards_to_land(layer, kafka, wait_for_flush, 1))


def shards_to_land(layer: Layer, kafka: Kafka, wait_for_flush: bool, total: int) -> list[Shard]:
    """Compares the topic's watermarks with the catalog, and consumes nothing."""
    progress = stored_progress(layer)
    topic = describe_topic(kafka, str(layer.settings.topic))
    if progress is None or progress.is_broken_by(topic) or progress.is_behind_retention(topic):
        return shards_of(total)[: len(topic.ends)]
    shares = map(progress.of, shards_of(total))
    return [share.shard for share in shares if _has_waited(layer, share, topic, wait_for_flush)]


def _has_waited(layer: Layer, progress: Progress, topic: TopicState, wait_for_flush: bool) -> bool:
    last_flush = max((position.moved_at for position in progress.positions.values()), default=0)
    flush_passed = layer.lake.catalog.now_ms() - last_flush >= milliseconds(layer.settings.flush)
    return progress.lag(topic) >= (1 if flush_passed or not wait_for_flush else BATCH_ROWS)


def resume(
    progress: Progress | None,
    name: str,
    kafka: Kafka,
    reader: Reader,
    refused: list[int],
    is_stored: IsStored | None = None,
) -> tuple[Progress, TopicState]:
    """Where reading goes on. `refused` names partitions whose next offset the broker refused.

    Without `is_stored`, some records before the cut of a shortened log are read again.
    """
    # Asked only now, the topic is never older than the progress that it is compared with.
    topic = describe_topic(kafka, name)
    if progress is None:
        starts = {partition: Position(low) for partition, low in topic.lows.items()}
        return Progress(next_generation(name, topic, None), starts), topic

    past_the_end = any(progress.starts.get(p, 0) > topic.ends.get(p, 0) for p in refused)
    if past_the_end or progress.is_broken_by(topic) or _holds_other_records(reader, progress):
        return _after_break(reader, progress, topic, is_stored), topic

    for partition, low in topic.lows.items():
        at = progress.positions.setdefault(partition, Position(0))
        if low > at.next_offset:
            progress.positions[partition] = replace(at, next_offset=low)
            progress.incidents.append(_loss(name, partition, at.next_offset, low))
    return progress, topic


def _loss(name: str, partition: int, first: int, end: int) -> Incident:
    message = (
        f"offsets {first} to {end - 1} of {name}, partition {partition}, were "
        "deleted by the broker before they were archived; raise the topic's retention"
    )
    return Incident(message, lost_offsets=end - first)


def _holds_other_records(reader: Reader, progress: Progress) -> bool:
    """Retention and compaction remove a record, but never put another one at its offset."""
    newest = {p: at.checkpoints[0] for p, at in progress.positions.items() if at.checkpoints}
    found = reader.peek({partition: offset for partition, (offset, _) in newest.items()})
    return any(now[0] == newest[p][0] and now[1] != newest[p][1] for p, now in found.items())


def _after_break(
    reader: Reader, old: Progress, topic: TopicState, is_stored: IsStored | None
) -> Progress:
    """Start a new generation, in each partition after the records that are stored already."""
    starts = {}
    for partition, low in topic.lows.items():
        at = old.positions.get(partition, Position(0))
        end = min(at.next_offset, topic.ends[partition])
        points = [point for point in at.checkpoints if low <= point[0] < end]
        while points and reader.peek({partition: points[0][0]}).get(partition) != points[0]:
            end = points.pop(0)[0]
        # The logs part somewhere between two checkpoints. A topic made anew differs at once.
        start = probe = points[0][0] + 1 if points else low
        while is_stored and start < end:
            found = reader.peek({partition: probe}).get(partition)
            if found and is_stored(partition, *found):
                start, points = found[0] + 1, _thinned([found, *points])
            else:
                end = probe
            probe = (start + end) // 2
        starts[partition] = Position(start, checkpoints=points)
    name = old.source.name
    heads = {partition: at.batch for partition, at in old.positions.items() if at.batch}
    source = replace(next_generation(name, topic, old.source), closes_after=heads)
    message = f"the topic {name} was made anew, moved or cut short; reading it as a new generation"
    return Progress(source, starts, [Incident(message)])


def _thinned(checkpoints: list[tuple[int, str]]) -> list[tuple[int, str]]:
    """Keep the oldest checkpoint for each doubling of the distance from the newest."""
    newest = checkpoints[0][0]
    return list({(newest - point[0]).bit_length(): point for point in checkpoints}.values())
