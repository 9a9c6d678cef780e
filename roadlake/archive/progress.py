"""How far a layer has got in its topic, and whether it has more to land."""

from roadlake.archive.layer import Layer
from roadlake.archive.schema import positions, sources
from roadlake.base.clock import has_passed
from roadlake.base.shards import Shard, shards_of
from roadlake.settings.base import milliseconds
from roadlake.streams.kafka import TIMEOUT_S, Kafka
from roadlake.streams.progress import STREAMED, Position, Progress, Source
from roadlake.streams.topic import TopicState, describe_topic

BATCH_ROWS = 200_000


def stored_progress(layer: Layer) -> Progress | None:
    topic = {"layer": layer.name, "name": layer.settings.topic, "closed": False}
    with layer.lake.catalog.read() as tx:
        from_kafka = sources.select().where(sources.c.source.startswith(STREAMED))
        source = tx.execute(from_kafka.filter_by(**topic)).first()
        if source is None:
            return None
        rows = tx.execute(positions.select().filter_by(layer=layer.name, source=source.source))
        at = {
            row.partition: Position.from_stored(
                row._mapping, batch=row.batch, moved_at=row.moved_at
            )
            for row in rows
        }
    return Progress(Source(source.source, source.name, source.identity), at)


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
    now, flush_ms = layer.lake.catalog.now_ms(), milliseconds(layer.settings.flush)
    flush_passed = all(has_passed(flush_ms, at.moved_at, now) for at in progress.positions.values())
    return progress.lag(topic) >= (1 if flush_passed or not wait_for_flush else BATCH_ROWS)
