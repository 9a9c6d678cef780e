"""The one consumer loop: resume, read a batch, check it, and have it kept with its offsets."""

import logging
from collections.abc import Callable, Iterator
from typing import TypeVar

from roadlake.base.retry import despite
from roadlake.base.shards import WHOLE, Shard
from roadlake.streams.progress import Progress
from roadlake.streams.reader import Fetched, Reader
from roadlake.streams.resuming import check_batch, resume
from roadlake.streams.topic import TopicChangedError, TopicState

log = logging.getLogger(__name__)

Result = TypeVar("Result")


def consume(
    reader: Reader,
    stored: Callable[[], Progress | None],
    batches: Callable[[Progress, TopicState], Iterator[Fetched]],
    keep: Callable[[Fetched, Progress], None],
    remedy: str,
    drops_repeats: bool = False,
    shard: Shard = WHOLE,
) -> Progress:
    """Take what the topic holds now, and return how far that got. See `resume` for the options.

    `keep` advances the progress past a batch, stores both with the incidents, all or nothing,
    and calls `note_kept`. It may raise `ConflictError` if `stored` has changed meanwhile.
    """

    def read() -> Progress:
        progress, topic = resume(stored(), reader, remedy, drops_repeats)
        # A beginning or an incident is kept for all partitions, by whichever shard is first.
        if progress.has_news:
            keep(Fetched(), progress)
        progress = progress.of(shard)
        for fetched in batches(progress, topic):
            # A busy topic never ends, so stop one batch past the ends that it had at the start.
            is_last = progress.lag(topic) == 0
            check_batch(reader, progress, topic, fetched)
            keep(fetched, progress)
            if is_last:
                break
            if left := progress.lag(topic):
                log.info("%s: %d records to go", reader.topic, left)
        return progress

    return despite_changes(read)


def despite_changes(read: Callable[[], Result]) -> Result:
    """Call `read` again when a new leader or retention has interrupted it."""
    return despite(TopicChangedError, read, tries=8, first_s=0.05, longest_s=2)
