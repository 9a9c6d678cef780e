"""Records that a layer has read past, that its topic still holds, and that the archive lacks.

The catalog counts the records that were removed on purpose, but does not list them. Today's
settings tell which those probably were, and the counts must then prove it.
"""

import logging
from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from roadlake.archive.committing import new_batch, without_erased
from roadlake.archive.contents import contents_of
from roadlake.archive.erased import Erased
from roadlake.archive.layer import Layer
from roadlake.archive.offset_sets import OffsetSet
from roadlake.archive.placing import place
from roadlake.archive.progress import BATCH_ROWS
from roadlake.archive.repeats import without_repeats
from roadlake.settings.base import milliseconds
from roadlake.streams.reader import Reader
from roadlake.streams.topic import TopicState, check_unchanged

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Gaps:
    """Of one partition."""

    layer: Layer
    source: str
    partition: int
    #: The offsets that reading has passed, and that the topic still has.
    passed: range
    held: OffsetSet
    #: At most this many of the absent records were erased or have expired.
    removed: int

    def count(self, reader: Reader, topic: TopicState) -> tuple[int, bool]:
        """How many records seem to be missed, and whether they surely are."""
        absent = missed = 0
        for count, records in self._read(reader, topic):
            absent, missed = absent + count, missed + len(records)
        return missed, absent - missed >= self.removed

    def missed(self, reader: Reader, topic: TopicState) -> Iterator[pa.Table]:
        return (records for _, records in self._read(reader, topic) if len(records))

    def _read(self, reader: Reader, topic: TopicState) -> Iterator[tuple[int, pa.Table]]:
        start, stop = self.passed.start, self.passed.stop
        while (first := self.held.first_absent(start, stop)) is not None:
            fetched = next(reader.batches(self.source, {self.partition: first}, BATCH_ROWS))
            records, start = fetched.take_records(), fetched.next_offsets[self.partition]
            offsets = records["_offset"].to_numpy()
            if len(records := records.filter((offsets < stop) & ~self.held.has(offsets))):
                check_unchanged(reader.kafka, reader.topic, topic, [self.partition])
                yield self._sifted(records)
            log.info("%s: compared partition %d up to %d", self.layer.name, self.partition, start)

    def _sifted(self, records: pa.Table) -> tuple[int, pa.Table]:
        """How many of them no other source brought, and those that no setting would remove."""
        layer, now = self.layer, self.layer.lake.catalog.now_ms()
        placed = without_repeats(layer, self.source, place(layer, records, now))
        contents = contents_of(layer, placed)
        count = sum(len(table) for table, _ in contents)
        if self.removed:
            with layer.lake.catalog.read() as tx:
                erased = Erased.stored(tx)
            contents = without_erased(layer, new_batch(layer), contents, erased)
            if ttl := layer.settings.ttl:
                sent = records["_received"].cast(pa.int64())
                records = records.filter(pc.greater_equal(sent, now - milliseconds(ttl)))
        kept = [chunk for table, _ in contents for chunk in table["_offset"].chunks]
        is_kept = pc.is_in(records["_offset"], pa.chunked_array(kept, pa.int64()))
        return count, records.filter(is_kept)
