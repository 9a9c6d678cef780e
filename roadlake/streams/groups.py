"""A consumer group's offsets.

They go through a reader's consumer. librdkafka's admin calls for them can abort the process when
the coordinator's connection breaks.
"""

import re
from contextlib import suppress
from dataclasses import replace

from confluent_kafka import KafkaException, TopicPartition

from roadlake.streams.kafka import TIMEOUT_S
from roadlake.streams.progress import Position, Progress, new_generation
from roadlake.streams.reader import Reader
from roadlake.streams.topic import describe_topic

# Kafka keeps it with the offset, until somebody else commits one.
_NOTE = re.compile(r"roadlake (?P<identity>\S* \S*) (?P<epoch>\d*)")


def progress_of_group(reader: Reader) -> Progress:
    """A partition for which the group has no offset is read from its oldest record."""
    topic = describe_topic(reader.kafka, reader.topic)
    asked = [TopicPartition(reader.topic, partition) for partition in topic.ends]
    with reader.asking_group("read") as consumer:
        places = _checked(consumer.committed(asked, TIMEOUT_S))
    progress = new_generation(None, reader.topic, topic, topic.lows)
    for at in (place for place in places if place.offset >= 0):
        epoch, told = None, _NOTE.fullmatch(at.metadata or "")
        # A mirror copies the note along with an offset that it has translated.
        if told and not topic.is_on_other_cluster(told["identity"]):
            progress.source = replace(progress.source, identity=told["identity"])
            epoch = int(told["epoch"]) if told["epoch"] else None
        progress.positions[at.partition] = Position(at.offset, at.offset, at.offset, epoch)
    return progress


def commit_to_group(reader: Reader, progress: Progress) -> None:
    """With the topic's id and the leader's epoch, by which the next reader notices a change."""
    places = []
    for partition, at in progress.positions.items():
        epoch = "" if at.leader_epoch is None else at.leader_epoch
        note = f"roadlake {progress.source.identity} {epoch}"
        places.append(TopicPartition(reader.topic, partition, at.next_offset, note))
    with reader.asking_group("commit") as consumer:
        _checked(consumer.commit(offsets=places, asynchronous=False))


def show_offsets(reader: Reader, offsets: dict[int, int]) -> None:
    """For lag monitors only, so nothing waits for the answer."""
    places = [TopicPartition(reader.topic, *place) for place in offsets.items()]
    if not reader.is_refused_by_group:
        with reader.asking_group("commit") as consumer, suppress(KafkaException):
            consumer.commit(offsets=places, asynchronous=True)


def _checked(places: list[TopicPartition]) -> list[TopicPartition]:
    for place in places:
        if place.error:
            raise KafkaException(place.error)
    return places
