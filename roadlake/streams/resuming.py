"""Where reading goes on, whatever has happened to the topic, and what was lost on the way."""

import time
from dataclasses import replace

from roadlake.errors import ServiceError
from roadlake.streams.comparing import Agreement, compare
from roadlake.streams.holes import count_holes
from roadlake.streams.progress import Incident, Position, Progress, new_generation
from roadlake.streams.reader import Fetched, Reader
from roadlake.streams.topic import (
    TopicChangedError,
    TopicState,
    check_unchanged,
    describe_topic,
    topic_config,
)

# Long enough for a broker whose metadata lags to catch up.
_SECOND_LOOK_S = 1


class PlaceLostError(ServiceError):
    """Going on could repeat or skip records, so only the user can say where."""

    def __init__(self, topic: str, cause: str, remedy: str) -> None:
        super().__init__(f"The topic {topic!r} {cause}.\nNothing is lost, but it waits. {remedy}")


def resume(
    stored: Progress | None, reader: Reader, remedy: str, drops_repeats: bool = False
) -> tuple[Progress, TopicState]:
    """`remedy` tells the user how to say where to go on.

    A reader that `drops_repeats` may be given records that it has had before.
    """
    # Asked only now, the topic is never older than the progress that it is compared with.
    topic = describe_topic(reader.kafka, reader.topic)
    if stored is None:
        return new_generation(None, reader.topic, topic, topic.lows), topic
    progress = _after(stored, topic, reader, remedy, drops_repeats)
    if progress.source != stored.source:
        time.sleep(_SECOND_LOOK_S)
        topic = describe_topic(reader.kafka, reader.topic)
        suspected, progress = progress, _after(stored, topic, reader, remedy, drops_repeats)
        if progress.source not in (stored.source, suspected.source):
            raise TopicChangedError(reader.topic, "its brokers disagree on its id")
    if progress.has_news:
        check_unchanged(reader.kafka, reader.topic, topic, topic.ends)
    return progress, topic


def check_batch(reader: Reader, progress: Progress, topic: TopicState, fetched: Fetched) -> None:
    """Raises unless the batch follows on `progress`, to which it adds what compaction took."""
    starts = progress.starts
    lengths = {p: end - starts[p] for p, end in fetched.next_offsets.items()}
    gaps = {p: length - fetched.counts.get(p, 0) for p, length in lengths.items()}
    if any(gaps[partition] < 0 for partition in fetched.counts):
        raise TopicChangedError(reader.topic, "an offset came twice")
    stretches = {
        p: range(max(starts[p], progress.positions[p].seen_end), fetched.next_offsets[p])
        for p, gap in gaps.items()
        if gap > 0 and fetched.next_offsets[p] > progress.positions[p].seen_end
    }
    holes = count_holes(reader, stretches) if stretches and _may_be_compacted(reader) else {}
    if moved := [partition for partition, length in lengths.items() if length > 0]:
        check_unchanged(reader.kafka, reader.topic, topic, moved)
    if lost := sum(min(count, gaps[partition]) for partition, count in holes.items()):
        message = (
            f"up to {lost:,} records of {reader.topic} were removed by compaction before they "
            "were read; raise the topic's min.compaction.lag.ms"
        )
        progress.incidents.append(Incident(message, lost))


def _may_be_compacted(reader: Reader) -> bool:
    return "compact" in topic_config(reader.kafka, reader.topic).get("cleanup.policy", "compact")


def _after(
    stored: Progress, topic: TopicState, reader: Reader, remedy: str, drops_repeats: bool
) -> Progress:
    name, identity = reader.topic, stored.source.identity
    has_fewer = bool(set(stored.positions) - set(topic.ends))
    if has_fewer and topic.is_surely(identity):
        raise TopicChangedError(name, "a broker does not know all its partitions yet")
    # Added partitions are read from their start. A negative offset was never true.
    known = {p: Position(0) for p in topic.ends} | {
        p: at if at.next_offset >= 0 else replace(at, next_offset=topic.lows.get(p, 0))
        for p, at in stored.positions.items()
    }
    agreements = compare(reader, topic, identity, known)
    is_other = topic.is_other_than(identity)
    if not has_fewer and not is_other and all(a.is_intact for a in agreements.values()):
        progress = Progress(
            stored.source,
            {p: replace(at, leader_epoch=topic.leader_epochs[p]) for p, at in known.items()},
        )
    else:
        if cause := _why_lost(known, topic, identity, agreements, drops_repeats):
            raise PlaceLostError(name, cause, remedy)
        progress = _after_break(stored, known, topic, agreements, drops_repeats)
    for partition, at in progress.positions.items():
        if (low := topic.lows[partition]) > at.next_offset:
            progress.positions[partition] = replace(at, next_offset=low)
            progress.incidents.append(_loss(name, partition, at.next_offset, low))
    has_moved = progress.positions != stored.positions
    progress.has_news = stored.has_news or has_moved or bool(progress.incidents)
    return progress


def _why_lost(
    known: dict[int, Position],
    topic: TopicState,
    identity: str,
    agreements: dict[int, Agreement],
    drops_repeats: bool,
) -> str | None:
    recognised = {agreement.is_recognised for agreement in agreements.values()}
    has_read = any(at.next_offset for at in known.values())
    if topic.is_on_other_cluster(identity) and has_read and recognised - {None} != {True}:
        return "is on another cluster, whose offsets are not those that were read"
    for partition, agreement in agreements.items():
        if agreement.is_intact:
            continue
        before, now = known[partition].leader_epoch, topic.leader_epochs[partition]
        if topic.is_surely(identity) and before is not None and now is not None and now < before:
            return "has gone back in time: a broker is out of touch, or was restored from a backup"
        is_unread = _is_new_log(topic, identity, agreement) or not known[partition].next_offset
        if agreement.parts_at is None and not drops_repeats and not is_unread:
            return "holds other records than those that were read, and it is unclear from where on"
    return None


def _after_break(
    stored: Progress,
    known: dict[int, Position],
    topic: TopicState,
    agreements: dict[int, Agreement],
    drops_repeats: bool,
) -> Progress:
    """Offsets no longer mean what they did, so the records that follow get a new generation."""
    name = stored.source.name
    progress = new_generation(stored, name, topic, topic.lows)
    for partition, agreement in agreements.items():
        at = known[partition]
        start = unread = agreement.known_until if agreement.parts_at is None else agreement.parts_at
        if _is_new_log(topic, stored.source.identity, agreement):
            start = unread = 0
        elif agreement.is_intact or at.next_offset < topic.lows[partition]:
            start = unread = at.next_offset
        elif drops_repeats:  # Two unclean elections can bring back records of an old leader.
            start, unread = agreement.known_until, min(at.next_offset, topic.ends[partition])
        progress.positions[partition] = replace(
            progress.positions[partition],
            next_offset=start,
            first_offset=start,
            seen_end=unread,
            checkpoints=agreement.checkpoints,
        )
    what = "was cut short"
    if topic.is_other_than(stored.source.identity):
        is_moved = topic.is_on_other_cluster(stored.source.identity)
        what = "is on another cluster" if is_moved else "was made anew"
    progress.incidents.append(Incident(f"the topic {name} {what}; reading it as a new generation"))
    return progress


def _is_new_log(topic: TopicState, identity: str, agreement: Agreement) -> bool:
    is_made_anew = topic.is_other_than(identity) and not topic.is_on_other_cluster(identity)
    return is_made_anew and not agreement.is_recognised


def _loss(name: str, partition: int, first: int, end: int) -> Incident:
    message = (
        f"offsets {first} to {end - 1} of {name}, partition {partition}, were "
        "deleted by the broker before they were archived; raise the topic's retention"
    )
    return Incident(message, lost_offsets=end - first)
