"""Does a partition's log still hold what was read from it, and if not, where do the two part?"""

from dataclasses import dataclass

from roadlake.streams.progress import Position
from roadlake.streams.reader import Peeked, Reader
from roadlake.streams.topic import TopicState, describe_topic


@dataclass(frozen=True)
class Agreement:
    #: Reading can go on where it was.
    is_intact: bool
    #: The checkpoints that the log still holds, or that retention has taken.
    checkpoints: list[tuple[int, str]]
    #: All records before it have surely been read.
    known_until: int
    #: The first offset that has not been read, where that can be told.
    parts_at: int | None
    #: One of the checkpoints was found. None: the log has none of their offsets.
    is_recognised: bool | None


def compare(
    reader: Reader, topic: TopicState, identity: str, positions: dict[int, Position]
) -> dict[int, Agreement]:
    """`identity` is that of the topic that was read. Partitions that it lacks now are left out."""
    agreements = {}
    doubtful = {}
    for partition, at in positions.items():
        if partition not in topic.ends:
            continue
        epoch = topic.leader_epochs[partition]
        has_same_leader = topic.is_surely(identity) and epoch == at.leader_epoch is not None
        if has_same_leader and at.next_offset <= topic.ends[partition]:
            agreements[partition] = _intact(at, True)
        else:
            doubtful[partition] = at
    ends = topic.ends
    if any(at.next_offset > ends[partition] for partition, at in doubtful.items()):
        # A group's offset can lie inside a transaction that is still open.
        ends = ends | describe_topic(reader.kafka, reader.topic, with_open_transactions=True).ends
    logs = {p: _Log(reader, p, range(topic.lows[p], ends[p])) for p in doubtful}
    newest = {
        partition: at.checkpoints[0][0]
        for partition, at in doubtful.items()
        if at.checkpoints and at.checkpoints[0][0] in logs[partition].offsets
    }
    found = reader.peek(newest) if newest else {}  # In one go, since it mostly settles the matter.
    for partition, at in doubtful.items():
        log = logs[partition]
        if partition in newest:
            log.peeked[newest[partition]] = found.get(partition)
        has_epochs = topic.is_surely(identity) and topic.leader_epochs[partition] is not None
        epoch = at.leader_epoch if has_epochs else None
        agreements[partition] = _agreement(log, at, epoch, topic.is_other_than(identity))
    return agreements


class _Log:
    def __init__(self, reader: Reader, partition: int, offsets: range) -> None:
        self._reader, self._partition, self.offsets = reader, partition, offsets
        self.peeked: dict[int, Peeked | None] = {}

    def first_from(self, offset: int) -> Peeked | None:
        if offset not in self.peeked:
            self.peeked[offset] = self._reader.peek({self._partition: offset}).get(self._partition)
        return self.peeked[offset]


def _agreement(log: _Log, at: Position, epoch: int | None, is_other_topic: bool) -> Agreement:
    """Retention and compaction remove a record, but never put another one at its offset."""
    held = [point for point in at.checkpoints if point[0] in log.offsets]
    others: list[Peeked] = []
    match = None
    for offset, mark in held:
        if (found := log.first_from(offset)) and found.offset == offset:
            if found.fingerprint == mark:
                match = offset
                break
            others.append(found)
    is_recognised = match is not None if held else None
    known_until = log.offsets.start if match is None else match + 1
    read_until = min(at.next_offset, log.offsets.stop)

    parts_at = None
    if epoch is not None and all(_is_newer(other, epoch) for other in others):
        parts_at = _first_newer(log, range(known_until, read_until), epoch)
    elif at.checkpoints and match == at.checkpoints[0][0]:
        # Only markers and aborted records were read after it.
        following = log.first_from(known_until) if known_until < read_until else None
        parts_at = min(following.offset, read_until) if following else read_until
    elif not others and not is_other_topic and at.next_offset == read_until:
        parts_at = read_until
    if parts_at == at.next_offset and not is_other_topic:
        return _intact(at, is_recognised)
    kept = [point for point in at.checkpoints if point[0] < known_until and match is not None]
    return Agreement(False, kept, known_until, parts_at, is_recognised)


def _intact(at: Position, is_recognised: bool | None) -> Agreement:
    return Agreement(True, at.checkpoints, at.next_offset, at.next_offset, is_recognised)


def _first_newer(log: _Log, offsets: range, epoch: int) -> int:
    """A record that a later leader appended cannot have been read. Without one: the range's end."""
    start, stop, first = offsets.start, offsets.stop, offsets.stop
    probe = start
    while start < stop:
        found = log.first_from(probe)
        if found and found.offset < stop and not _is_newer(found, epoch):
            start = found.offset + 1
        else:
            first = min(first, found.offset) if found and _is_newer(found, epoch) else first
            stop = probe
        probe = (start + stop) // 2
    return first


def _is_newer(record: Peeked, epoch: int) -> bool:
    return record.leader_epoch is not None and record.leader_epoch > epoch
