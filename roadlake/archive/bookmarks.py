"""The progress of a reader that is no layer, and keeps it as JSON beside its results."""

from typing import Any

from roadlake.archive.batch import Source
from roadlake.archive.progress import Position, Progress


def bookmark_of(progress: Progress) -> dict[str, Any]:
    """Spelled out, so that what is stored does not change with the classes."""
    partitions = {
        partition: {
            "next_offset": at.next_offset,
            "seen_end": at.seen_end,
            "checkpoints": at.checkpoints,
        }
        for partition, at in progress.positions.items()
    }
    source = progress.source
    return {"source": source.source, "identity": source.identity, "partitions": partitions}


def progress_at(bookmark: dict[str, Any], topic: str) -> Progress:
    positions = {
        int(partition): Position(
            at["next_offset"],
            seen_end=at["seen_end"],
            checkpoints=[(offset, mark) for offset, mark in at["checkpoints"]],
        )
        for partition, at in bookmark["partitions"].items()
    }
    return Progress(Source(bookmark["source"], topic, bookmark["identity"]), positions)


def advance(
    progress: Progress, partition: int, end: int, next_offset: int, last: tuple[int, str] | None
) -> None:
    """`last` is the offset and fingerprint of the last record taken."""
    checkpoints = progress.move(partition, end, next_offset, 0, last).checkpoints
    progress.positions[partition] = Position(next_offset, seen_end=end, checkpoints=checkpoints)
