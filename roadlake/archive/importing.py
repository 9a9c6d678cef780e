"""Archive the rows of trace files, each once, and take a file back."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from roadlake.archive.batch import Move
from roadlake.archive.committing import commit, new_batch, replace_file, thin_out
from roadlake.archive.contents import contents_of
from roadlake.archive.formats import read_checked
from roadlake.archive.landing import Landed
from roadlake.archive.layer import Layer
from roadlake.archive.placing import IMPORTED, Placed, place, place_in_steps
from roadlake.archive.replacing import replace_each
from roadlake.archive.schema import positions
from roadlake.archive.tracefiles.files import TraceFile
from roadlake.archive.tracefiles.options import ReadOptions
from roadlake.archive.tracefiles.rows import FileRows
from roadlake.base.failures import FILE_ERRORS, Failures
from roadlake.base.fixes import UTC_TIME
from roadlake.base.retry import despite_conflicts
from roadlake.errors import InputError
from roadlake.lake.snapshots import take_snapshot
from roadlake.streams.progress import Source
from roadlake.streams.records import HEADERS, RAW

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FileImport:
    layer: Layer
    file: TraceFile
    source: Source

    @classmethod
    def of(cls, layer: Layer, file: TraceFile) -> "FileImport":
        if not layer.settings.holds_single_fixes:
            raise InputError(
                f"Files of fixes can only go into a layer with the gps or traccar codec, and "
                f"{layer.name} has {layer.settings.codec}. Send its messages with `stream put`."
            )
        return cls(layer, file, Source(IMPORTED + file.sha256(), file.name))

    def rehearse(self, options: ReadOptions, skip_bad_rows: bool) -> Landed:
        """What `run` would add. Raises for the first unreadable row, unless those are skipped."""
        landed = Landed()
        now = self.layer.lake.catalog.now_ms()
        for rows in self._new_rows(options, self._position()):
            if rows.problems and not skip_bad_rows:
                first = min(rows.problems)
                raise InputError(
                    f"{self.file.place(rows.numbers[first])}: {rows.problems[first]}\n"
                    "Nothing was imported. To set such rows aside in the quarantine, add "
                    "--skip-bad-rows."
                )
            landed.count(place(self.layer, self._records(rows, now), now, rows.problems))
            log.info(
                "Checking %s: %d rows so far", self.file.name, landed.rows + landed.quarantined
            )
        return landed

    def run(self, options: ReadOptions) -> Landed:
        """Goes on where an earlier import of the same content stopped."""
        landed = Landed()
        despite_conflicts(lambda: self._run(options, landed))
        return landed

    def undo(self) -> int:
        """Remove the file's records, and return their number. It can then be imported anew."""
        failures = Failures()
        holders = replace_each(
            self._files_with_our_records, self._remove_from, lambda _: failures.noting(*FILE_ERRORS)
        )
        failures.raise_any()
        ours = positions.update().filter_by(**self._place)
        emptied = ours.where(positions.c.records == positions.c.removed)
        rewound = emptied.values(next_offset=0, batch=new_batch(self.layer).id)
        self.layer.lake.catalog.change(rewound)
        take_snapshot(self.layer.lake)  # Or a rebuilt catalog would bring the records back.
        return sum(map(self._ours_in, holders))

    @property
    def _place(self) -> dict[str, object]:
        return {"layer": self.layer.name, "source": self.source.source, "partition": 0}

    def _position(self) -> sa.Row | None:
        with self.layer.lake.catalog.read() as tx:
            self.layer.check_writable(tx)
            return tx.execute(positions.select().filter_by(**self._place)).first()

    def _run(self, options: ReadOptions, landed: Landed) -> None:
        position, now = self._position(), self.layer.lake.catalog.now_ms()
        after = position.batch if position else None
        for records, placed in self._steps(options, position, now):
            move = Move(0, after, records["_offset"][-1].as_py() + 1, len(records))
            batch = new_batch(self.layer, archived_at=now, source=self.source, moves=[move])
            commit(self.layer, batch, contents_of(self.layer, placed))
            after = batch.id
            landed.count(placed)
            log.info("Importing %s: %d rows so far", self.file.name, landed.rows)

    def _steps(
        self, options: ReadOptions, position: sa.Row | None, now: int
    ) -> Iterator[tuple[pa.Table, Placed]]:
        for rows in self._new_rows(options, position):
            yield from place_in_steps(self.layer, self._records(rows, now), now, rows.problems)

    def _new_rows(self, options: ReadOptions, position: sa.Row | None) -> Iterator[FileRows]:
        for rows in self.file.batches(options):
            done = int(np.searchsorted(rows.numbers, position.next_offset if position else 0))
            if done < len(rows.numbers):
                problems = {at - done: why for at, why in rows.problems.items() if at >= done}
                yield FileRows(
                    rows.fixes[done:], rows.numbers[done:], rows.originals[done:], problems
                )

    def _records(self, rows: FileRows, now: int) -> pa.Table:
        count = len(rows.numbers)
        raw = [
            pa.repeat(self.source.source, count),
            np.zeros(count, np.int32),
            rows.numbers,
            pa.repeat(pa.scalar(now, UTC_TIME), count),
            pa.nulls(count, pa.binary()),
            rows.originals,
            pa.nulls(count, HEADERS),
        ]
        return pa.table([*raw, *rows.fixes.columns], schema=pa.schema([*RAW, *rows.fixes.schema]))

    def _files_with_our_records(self) -> list[sa.Row]:
        found = self.layer.readable_rows(self.layer.live_files("records", "quarantine"))
        return [file for file in found if self._ours_in(file)]

    def _ours_in(self, file: sa.Row) -> int:
        return sum(rows for source, *_, rows in file.spans if source == self.source.source)

    def _remove_from(self, file: sa.Row) -> list[str]:
        if self._ours_in(file) == file.rows:  # Even a damaged one can go.
            return replace_file(self.layer, file, [], removes=True)
        table = read_checked(self.layer.lake, file)
        is_other = pc.not_equal(table["_source"], self.source.source)
        return thin_out(self.layer, file, table, is_other.to_numpy())
