"""Archive the rows of trace files, or files of feeds, each once, and take a file back."""

import hashlib
import logging
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from roadlake.archive.batch import Move
from roadlake.archive.committing import commit, new_batch, replace_file, thin_out
from roadlake.archive.contents import contents_of
from roadlake.archive.file_versions import (
    EarlierRows,
    FileVersion,
    identity_of,
    versions_of,
    with_shared,
)
from roadlake.archive.formats import read_checked
from roadlake.archive.landing import Landed
from roadlake.archive.layer import Layer
from roadlake.archive.placing import IMPORTED, IMPORTED_MESSAGE, Placed, place, place_in_steps
from roadlake.archive.replacing import replace_each
from roadlake.archive.schema import positions, sources
from roadlake.archive.tracefiles.files import find_files
from roadlake.archive.tracefiles.options import ReadOptions
from roadlake.archive.tracefiles.rows import FileRows
from roadlake.archive.tracefiles.trace_file import TraceFile
from roadlake.base.failures import FILE_ERRORS, Failures
from roadlake.base.fixes import UTC_TIME
from roadlake.base.retry import despite_conflicts
from roadlake.errors import InputError
from roadlake.lake.snapshots import take_snapshot
from roadlake.settings.storage import S3Settings
from roadlake.streams.progress import Source
from roadlake.streams.records import HEADERS, RAW

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class NewRows:
    """Of one batch, those that the layer lacks."""

    of: FileRows
    is_new: np.ndarray
    records: pa.Table
    problems: dict[int, str]
    source: Source
    earlier: EarlierRows


@dataclass(frozen=True)
class FileImport:
    layer: Layer
    file: TraceFile
    source: Source

    @classmethod
    def of(cls, layer: Layer, file: TraceFile) -> "FileImport":
        if layer.settings.holds_feeds:
            digest = hashlib.sha256(file.as_message()).hexdigest()
            return FeedImport(layer, file, Source(IMPORTED_MESSAGE + digest, file.address))
        if not layer.settings.holds_single_fixes:
            raise InputError(
                f"Files of fixes can only go into a layer with the gps or traccar codec, and "
                f"{layer.name} has {layer.settings.codec}. Send its messages with `stream put`."
            )
        name = f"{file.address}, {file.table}" if file.table else file.address
        return cls(layer, file, Source(IMPORTED + file.sha256(), name))

    def run(self, options: ReadOptions) -> Landed:
        """Goes on where an earlier import of the same content stopped."""
        landed = Landed()
        despite_conflicts(lambda: self._run(options, landed))
        return landed

    def undo(self) -> int:
        """Remove the file's records, and return their number. It can then be imported anew."""
        return remove_versions(self.layer, self.versions())

    def versions(
        self, earlier_too: bool = False, only_its_table: bool = False
    ) -> dict[str, FileVersion]:
        """Its own, or all from its path; and those that they have grown from."""
        which = sources.c.source == self.source.source
        which |= self._is_from_its_path(only_its_table) if earlier_too else sa.false()
        return with_shared(self.layer, versions_of(self.layer, which), only_whole=True)

    def _is_from_its_path(self, only_its_table: bool = False) -> sa.ColumnElement[bool]:
        # 0.1.0 kept names as they were typed.
        named = sources.c.name.in_([self.source.name, self.file.address, self.file.path])
        other_table = sa.func.substr(sources.c.name, 1, len(self.file.address) + 2)
        return named if only_its_table else named | (other_table == f"{self.file.address}, ")

    def _position(self) -> sa.Row | None:
        ours = {"layer": self.layer.name, "source": self.source.source}
        with self.layer.lake.catalog.read() as tx:
            self.layer.check_writable(tx)
            return tx.execute(positions.select().filter_by(**ours)).first()

    def _run(self, options: ReadOptions, landed: Landed) -> None:
        position, now = self._position(), self.layer.lake.catalog.now_ms()
        after, done = (position.batch, position.next_offset) if position else (None, 0)
        for new in self.new_rows(options, now):
            if (end := int(new.of.numbers[-1]) + 1) <= done:
                continue
            left, shares = len(new.records), new.earlier.checkpoints
            for records, placed in place_in_steps(self.layer, new.records, now, new.problems):
                left -= len(records)
                next_offset = records["_offset"][-1].as_py() + 1 if left else end
                move = Move(0, after, next_offset, len(records), checkpoints=shares)
                batch = new_batch(self.layer, archived_at=now, source=new.source, moves=[move])
                commit(self.layer, batch, contents_of(self.layer, placed))
                after = batch.id
                landed.count(placed)
                log.info("Importing %s: %d rows so far", self.file.name, landed.rows)

    def new_rows(
        self, options: ReadOptions, now: int, going: Collection[str] = (), rehearsing: bool = False
    ) -> Iterator[NewRows]:
        """`going` are sources that will have been removed."""
        source, earlier, position = self.source, None, self._position()
        done = position.next_offset if position and source.source not in going else 0
        for rows in self.file.batches(replace(options, fields=self.layer.settings.fields)):
            # Spelling out the originals is a sixth of the work.
            originals = rows.originals if rows.problems or not rehearsing else None
            records = self._records(rows, originals, now)
            if earlier is None:
                source = replace(source, identity=identity_of(rows.usable))
                earlier = EarlierRows(self.layer, self._akin(source, going))
            is_due = rows.numbers >= done
            is_new = is_due & ~earlier.among(records, is_due)
            places = np.cumsum(is_new) - 1
            problems = {int(places[at]): why for at, why in rows.problems.items() if is_new[at]}
            records = records if is_new.all() else records.filter(is_new)
            yield NewRows(rows, is_new, records, problems, source, earlier)

    def _akin(self, source: Source, going: Collection[str]) -> list[FileVersion]:
        begins_alike = sources.c.identity == source.identity if source.identity else sa.false()
        found = versions_of(self.layer, self._is_from_its_path() | begins_alike)
        found = with_shared(self.layer, found, only_whole=False)
        return [v for v in found.values() if v.source != source.source and v.source not in going]

    def _records(self, rows: FileRows, originals: pa.Array | None, now: int) -> pa.Table:
        values = pa.repeat(b"{}", len(rows.numbers)) if originals is None else originals
        raw = self._raw(rows.numbers, values, now)
        return pa.table([*raw, *rows.fixes.columns], schema=pa.schema([*RAW, *rows.fixes.schema]))

    def _raw(self, offsets: np.ndarray, values: pa.Array, now: int) -> list[pa.Array]:
        count = len(offsets)
        return [
            pa.repeat(self.source.source, count),
            np.zeros(count, np.int32),
            offsets,
            pa.repeat(pa.scalar(now, UTC_TIME), count),
            pa.nulls(count, pa.binary()),
            values,
            pa.nulls(count, HEADERS),
        ]


class FeedImport(FileImport):
    """The file is one record. Files of one path are no versions of each other, but polls."""

    def is_done(self) -> bool:
        position = self._position()
        return bool(position and position.next_offset)

    def placed(self, now: int) -> Placed | None:
        """None for a file of no bytes."""
        content = self.file.as_message()
        if IMPORTED_MESSAGE + hashlib.sha256(content).hexdigest() != self.source.source:
            raise InputError(
                f"{self.file.name}: it changed during the import, and was not imported. "
                "Import it again once it is written."
            )
        records = pa.table(self._raw(np.arange(1), pa.array([content]), now), schema=RAW)
        return place(self.layer, records, now) if content else None

    def _run(self, options: ReadOptions, landed: Landed) -> None:
        position, now = self._position(), self.layer.lake.catalog.now_ms()
        if not (position and position.next_offset) and (placed := self.placed(now)):
            move = Move(0, position.batch if position else None, next_offset=1, records=1)
            batch = new_batch(self.layer, archived_at=now, source=self.source, moves=[move])
            commit(self.layer, batch, contents_of(self.layer, placed))
            landed.count(placed)


def find_imports(
    layer: Layer, places: list[str], s3: S3Settings, options: ReadOptions
) -> list[FileImport]:
    """One for each file, sheet or layer that these places hold."""
    if not layer.settings.holds_feeds:
        parts = (part for file in find_files(places, s3) for part in file.parts(options))
        return [FileImport.of(layer, part) for part in parts]
    if options != ReadOptions(force=options.force, fields=options.fields):
        raise InputError(
            "A GTFS-Realtime feed says itself what it holds. Leave out the options that tell how "
            "to read a table, such as --column and --timezone."
        )
    return [FileImport.of(layer, file) for file in find_files(places, s3, feeds=True)]


def remove_versions(layer: Layer, theirs: Collection[str]) -> int:
    """Returns the number of their records."""
    failures = Failures()

    def theirs_in(file: sa.Row) -> int:
        return sum(rows for source, *_, rows in file.spans if source in theirs)

    def holders() -> Iterator[sa.Row]:
        return filter(theirs_in, layer.readable_rows(layer.live_files("records", "quarantine")))

    def remove_from(file: sa.Row) -> list[str]:
        if theirs_in(file) == file.rows:  # Even a damaged one can go.
            return replace_file(layer, file, [], removes=True)
        table = read_checked(layer.lake, file)
        is_theirs = pc.is_in(table["_source"], pa.array(list(theirs)))
        return thin_out(layer, file, table, ~is_theirs.to_numpy())

    replaced = replace_each(holders, remove_from, lambda _: failures.noting(*FILE_ERRORS))
    failures.raise_any()
    emptied = positions.update().where(positions.c.records == positions.c.removed)
    rewound = emptied.values(next_offset=0, batch=new_batch(layer).id)
    with layer.lake.catalog.write() as tx:
        for source in theirs:
            tx.execute(rewound.filter_by(layer=layer.name, source=source))
    take_snapshot(layer.lake)  # Or a rebuilt catalog would bring the records back.
    return sum(map(theirs_in, replaced))
