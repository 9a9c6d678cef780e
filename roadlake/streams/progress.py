"""How far a reader has got in its topic. Every reader keeps this record, beside its results."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

from roadlake.base.shards import WHOLE, Shard

if TYPE_CHECKING:  # Every command reads this file, and Kafka's client is slow to import.
    from roadlake.streams.reader import Fetched
    from roadlake.streams.topic import TopicState

log = logging.getLogger(__name__)

#: Sources that start with this are generations of a topic.
STREAMED = "kafka:"

# The keys of a bookmark, the catalog's columns and the journal's fields. Only add to them.
_STORED = ("next_offset", "first_offset", "seen_end", "leader_epoch", "checkpoints")


@dataclass(frozen=True)
class Source:
    """What offsets count in. The archive's journal stores its fields, and an `Incident`'s."""

    source: str
    name: str
    identity: str = ""
    #: The generation of the topic that this one follows.
    closes: str | None = None
    #: The batch that last moved each partition of that generation.
    closes_after: dict[int, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Incident:
    message: str
    lost_offsets: int = 0


@dataclass(frozen=True)
class Position:
    next_offset: int
    #: Where reading began. Earlier offsets are nobody's loss.
    first_offset: int = 0
    #: The partition's end when reading began. Holes before it are nobody's loss either.
    seen_end: int = 0
    #: The leader under which the log was last known to hold all that was read.
    leader_epoch: int | None = None
    #: Some records that were read, as (offset, fingerprint), newest first and ever further apart.
    checkpoints: list[tuple[int, str]] = field(default_factory=list)
    #: For a reader that moves each partition alone: the batch that did so last, and when.
    batch: str | None = None
    moved_at: int = 0

    def stored(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _STORED}

    @classmethod
    def from_stored(cls, stored: Mapping[Any, Any], **more: Any) -> Self:
        known = {name: stored[name] for name in _STORED if name in stored}
        known["checkpoints"] = list(map(tuple, known["checkpoints"]))
        return cls(**known, **more)


@dataclass
class Progress:
    source: Source
    positions: dict[int, Position]
    incidents: list[Incident] = field(default_factory=list)
    #: It differs from what is stored, even if no record is read.
    has_news: bool = False
    shard: Shard = WHOLE

    def bookmark(self) -> dict[str, Any]:
        """As JSON, for a reader that moves all partitions at once."""
        partitions = {partition: at.stored() for partition, at in self.positions.items()}
        source = self.source
        return {"source": source.source, "identity": source.identity, "partitions": partitions}

    @classmethod
    def from_bookmark(cls, bookmark: dict[str, Any] | None, topic: str) -> Self | None:
        if not bookmark:
            return None
        positions = {int(p): Position.from_stored(at) for p, at in bookmark["partitions"].items()}
        return cls(Source(bookmark["source"], topic, bookmark["identity"]), positions)

    def of(self, shard: Shard) -> "Progress":
        ours = {p: at for p, at in self.positions.items() if shard.holds(p)}
        return replace(self, positions=ours, shard=shard)

    @property
    def starts(self) -> dict[int, int]:
        return {partition: at.next_offset for partition, at in self.positions.items()}

    def lag(self, topic: "TopicState") -> int:
        if topic.is_other_than(self.source.identity):
            return topic.size
        starts = self.starts
        return sum(
            max(0, end - max(topic.lows[partition], starts.get(partition, 0)))
            for partition, end in topic.ends.items()
            if self.shard.holds(partition)
        )

    def needs_a_look(self, topic: "TopicState") -> bool:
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

    def is_behind(self, topic: "TopicState") -> bool:
        return self.needs_a_look(topic) or self.lag(topic) > 0

    def advance(self, fetched: "Fetched") -> list[int]:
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

    def note_kept(self, who: str) -> None:
        """Once it is stored, it is no news, and its incidents are told."""
        incidents, self.incidents, self.has_news = self.incidents, [], False
        for incident in incidents:
            log.warning("%s: %s", who, incident.message)


def new_generation(
    before: Progress | None, name: str, topic: "TopicState", starts: dict[int, int]
) -> Progress:
    source = Source(f"{STREAMED}{name}:1", name, topic.identity)
    if before:
        number = int(before.source.source.rpartition(":")[2]) + 1
        source = replace(
            source,
            source=f"{STREAMED}{name}:{number}",
            closes=before.source.source,
            closes_after={p: at.batch for p, at in before.positions.items() if at.batch},
        )
    positions = {
        p: Position(start, start, topic.ends[p], topic.leader_epochs[p])
        for p, start in starts.items()
    }
    return Progress(source, positions, has_news=True)


def _thinned(checkpoints: list[tuple[int, str]]) -> list[tuple[int, str]]:
    """Keep the oldest checkpoint for each doubling of the distance from the newest."""
    newest = checkpoints[0][0]
    return list({(newest - point[0]).bit_length(): point for point in checkpoints}.values())
