"""How far a reader has got in its topic, and whether a layer has more to land."""

from dataclasses import dataclass, field, replace

from roadlake.archive.batch import Incident, Move, Source
from roadlake.archive.layer import Layer
from roadlake.archive.schema import positions, sources
from roadlake.base.shards import WHOLE, Shard, shards_of
from roadlake.settings.base import milliseconds
from roadlake.streams.kafka import TIMEOUT_S, Kafka
from roadlake.streams.reader import Fetched
from roadlake.streams.topic import TopicState, describe_topic

BATCH_ROWS = 200_000
#: Sources that start with this are generations of a topic.
STREAMED = "kafka:"


@dataclass(frozen=True)
class Position:
    next_offset: int
    #: The batch that moved it last; None when the catalog does not hold it yet.
    batch: str | None = None
    #: Where reading began. Earlier offsets are nobody's loss.
    first_offset: int = 0
    #: The partition's end when reading began. Holes before it are nobody's loss either.
    seen_end: int = 0
    #: The leader under which the log was last known to hold all that was read.
    leader_epoch: int | None = None
    #: Some records that were read, as (offset, fingerprint), newest first and ever further apart.
    checkpoints: list[tuple[int, str]] = field(default_factory=list)
    moved_at: int = 0

    def move(self, partition: int, records: int) -> Move:
        return Move(
            partition,
            self.batch,
            self.next_offset,
            records,
            self.seen_end,
            self.checkpoints,
            self.first_offset,
            self.leader_epoch,
        )


@dataclass
class Progress:
    source: Source
    positions: dict[int, Position]
    incidents: list[Incident] = field(default_factory=list)
    #: It differs from what is stored, even if no record is read.
    has_news: bool = False
    shard: Shard = WHOLE

    def of(self, shard: Shard) -> "Progress":
        ours = {p: at for p, at in self.positions.items() if shard.holds(p)}
        return replace(self, positions=ours, shard=shard)

    @property
    def starts(self) -> dict[int, int]:
        return {partition: at.next_offset for partition, at in self.positions.items()}

    def lag(self, topic: TopicState) -> int:
        if topic.is_other_than(self.source.identity):
            return topic.size
        starts = self.starts
        return sum(
            max(0, end - max(topic.lows[partition], starts.get(partition, 0)))
            for partition, end in topic.ends.items()
            if self.shard.holds(partition)
        )

    def needs_a_look(self, topic: TopicState) -> bool:
        """The topic may have been made anew, moved or cut. One reply cannot show that it was."""
        return (
            topic.is_other_than(self.source.identity)
            or set(topic.ends) != set(self.positions)
            or any(
                not topic.lows[partition] <= at.next_offset <= topic.ends[partition]
                or topic.leader_epochs[partition] != at.leader_epoch
                for partition, at in self.positions.items()
            )
        )

    def advance(self, fetched: Fetched) -> list[int]:
        """Returns the partitions that moved. None ever moves back."""
        starts = self.starts
        moved = [p for p, offset in fetched.next_offsets.items() if offset > starts[p]]
        for partition in moved:
            at, last = self.positions[partition], fetched.last.get(partition)
            self.positions[partition] = replace(
                at,
                next_offset=fetched.next_offsets[partition],
                checkpoints=_thinned([last, *at.checkpoints]) if last else at.checkpoints,
            )
        return moved


def stored_progress(layer: Layer) -> Progress | None:
    topic = {"layer": layer.name, "name": layer.settings.topic, "closed": False}
    with layer.lake.catalog.read() as tx:
        from_kafka = sources.select().where(sources.c.source.startswith(STREAMED))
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
                    row.first_offset,
                    row.seen_end,
                    row.leader_epoch,
                    [(offset, mark) for offset, mark in row.checkpoints],
                    row.moved_at,
                )
                for row in rows
            },
        )


def lag_of(layer: Layer, kafka: Kafka, timeout_s: float = TIMEOUT_S) -> tuple[int, TopicState]:
    progress = stored_progress(layer)
    topic = describe_topic(kafka, str(layer.settings.topic), timeout_s)
    return progress.lag(topic) if progress else topic.size, topic


def landing_is_due(layer: Layer, kafka: Kafka, wait_for_flush: bool) -> bool:
    return bool(shards_to_land(layer, kafka, wait_for_flush, 1))


def shards_to_land(layer: Layer, kafka: Kafka, wait_for_flush: bool, total: int) -> list[Shard]:
    """Compares the topic's watermarks with the catalog, and consumes nothing."""
    progress = stored_progress(layer)
    topic = describe_topic(kafka, str(layer.settings.topic))
    if progress is None or progress.needs_a_look(topic):
        return shards_of(total)[: len(topic.ends)]
    shares = map(progress.of, shards_of(total))
    return [share.shard for share in shares if _has_waited(layer, share, topic, wait_for_flush)]


def _has_waited(layer: Layer, progress: Progress, topic: TopicState, wait_for_flush: bool) -> bool:
    last_flush = max((position.moved_at for position in progress.positions.values()), default=0)
    flush_passed = layer.lake.catalog.now_ms() - last_flush >= milliseconds(layer.settings.flush)
    return progress.lag(topic) >= (1 if flush_passed or not wait_for_flush else BATCH_ROWS)


def _thinned(checkpoints: list[tuple[int, str]]) -> list[tuple[int, str]]:
    """Keep the oldest checkpoint for each doubling of the distance from the newest."""
    newest = checkpoints[0][0]
    return list({(newest - point[0]).bit_length(): point for point in checkpoints}.values())
