"""Look single records up in a layer's files. It is slow, and only needed when a topic broke."""

from dataclasses import dataclass
from functools import cached_property

import pyarrow.compute as pc
import sqlalchemy as sa

from roadlake.archive.formats import read_table
from roadlake.archive.layer import Layer
from roadlake.catalog.schema import files
from roadlake.streams.records import RAW, fingerprint_at


@dataclass(frozen=True)
class Holdings:
    layer: Layer

    def has(self, partition: int, offset: int, fingerprint: str) -> bool:
        """In any generation of the layer's topic."""
        topic = f"kafka:{self.layer.settings.topic}:"
        is_there = (pc.field("_partition") == partition) & (pc.field("_offset") == offset)
        for file in self._files:
            if any(
                source.startswith(topic) and number == partition and first <= offset <= last
                for source, number, first, last, _ in file.spans
            ):
                found = read_table(self.layer.lake, file.path, RAW.names).filter(is_there)
                if any(fingerprint_at(found, row) == fingerprint for row in range(len(found))):
                    return True
        return False

    @cached_property
    def _files(self) -> list[sa.Row]:
        live = self.layer.live_files("records", "quarantine")
        with self.layer.lake.catalog.read() as tx:
            return list(tx.execute(live.with_only_columns(files.c.path, files.c.spans)))
