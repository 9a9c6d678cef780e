"""Imported files that are versions of one another, and the rows that they share.

Each content is a source of its own, and holds the rows that were new in it. Its position's
checkpoints, which the journal keeps too, name the sources that hold its other rows.
"""

import hashlib
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from roadlake.archive.formats import read_checked
from roadlake.archive.layer import Layer
from roadlake.archive.placing import IMPORTED
from roadlake.archive.reading import may_hold_times
from roadlake.archive.schema import positions, sources
from roadlake.archive.tracefiles.chunks import connect
from roadlake.base.clock import Period
from roadlake.codecs.paths import ranks
from roadlake.lake.catalog.database import in_chunks

_FIX = ["vehicle_id", "timestamp", "lon", "lat"]
# Rows are the same if their fixes are, however spelled. One that gave none goes by its cells.
_MARKS = """
    SELECT unhex(left(md5(moment), 16) || left(md5(moment || ' ' || place), 16))
    FROM (
        SELECT concat(vehicle_id, ' ', epoch_ms(timestamp)) AS moment,
            coalesce(lon || ' ' || lat, md5(_value)) AS place
        FROM records
    )
"""
_HELD = np.dtype(
    [("mark", "S16"), ("version", "i4"), ("is_fix", "?"), ("is_met", "?"), ("copies_met", "i4")]
)


@dataclass(frozen=True)
class FileVersion:
    source: str
    name: str
    records: int
    #: The sources that hold its other rows, and whether it has all the rows of each.
    shares: dict[str, bool]


def identity_of(fixes: pa.Table) -> str:
    """A file that grows keeps its first fix, even when it is renamed."""
    first = fixes.select(_FIX).slice(0, 1).to_pylist()
    return (
        hashlib.sha256(" ".join(map(str, first[0].values())).encode()).hexdigest() if first else ""
    )


def versions_of(layer: Layer, which: sa.ColumnElement[bool]) -> dict[str, FileVersion]:
    """Those that have not been taken back, the newest first."""
    same = (positions.c.layer == sources.c.layer) & (positions.c.source == sources.c.source)
    found = sa.select(positions, sources.c.name).join(sources, same).where(which)
    found = found.where(sources.c.layer == layer.name, sources.c.source.startswith(IMPORTED))
    found = found.where(positions.c.next_offset > 0)
    return {
        row.source: FileVersion(
            row.source,
            row.name,
            row.records - row.removed,
            {source: bool(is_whole) for is_whole, source in row.checkpoints},
        )
        for row in layer.lake.catalog.rows(found.order_by(positions.c.moved_at.desc()))
    }


def with_shared(
    layer: Layer, found: dict[str, FileVersion], only_whole: bool
) -> dict[str, FileVersion]:
    """These, and those that hold their other rows."""
    found, last = dict(found), list(found.values())
    while last:
        shared = {s for each in last for s, whole in each.shares.items() if whole or not only_whole}
        chunks = in_chunks(sorted(shared - found.keys()))
        last = [v for c in chunks for v in versions_of(layer, sources.c.source.in_(c)).values()]
        found |= {version.source: version for version in last}
    return found


def relying_on(layer: Layer, going: Collection[str]) -> FileVersion | None:
    """One that stays, and has rows in those that go."""
    others = (v for v in versions_of(layer, sa.true()).values() if v.source not in going)
    return next(
        (version for version in others if version.records and version.shares.keys() & going), None
    )


class EarlierRows:
    """Which rows of a file the layer holds from these versions. Each copy of a row counts once."""

    def __init__(self, layer: Layer, versions: Iterable[FileVersion]) -> None:
        self._layer, self._versions = layer, list(versions)
        self._files_read: set[str] = set()
        self._held = np.zeros(0, _HELD)
        self._marks = np.zeros(0, "S16")
        self._new_moments = [np.zeros(0, "S8")]

    @property
    def lacking(self) -> int:
        """How many of their fixes of about these times the file has not shown."""
        return int(self._is_lacking.sum())

    @property
    def corrected(self) -> FileVersion | None:
        """One that had a vehicle elsewhere at a time than the file now has it."""
        lacking = self._held[self._is_lacking]
        is_moved = np.isin(lacking["mark"].astype("S8"), np.concatenate(self._new_moments))
        return self._versions[lacking["version"][is_moved][0]] if is_moved.any() else None

    @property
    def checkpoints(self) -> list[tuple[int, str]]:
        """What a version has whole needs no naming again, so a log's links do not pile up."""
        read, met, lacking = (
            np.bincount(self._held["version"], where, len(self._versions))
            for where in (None, self._held["is_met"] & self._held["is_fix"], self._is_lacking)
        )
        shared = [
            (version, not lacking[number] and read[number] >= version.records)
            for number, version in enumerate(self._versions)
            if met[number]
        ]
        named = {s for v, whole in shared if whole for s, inner in v.shares.items() if inner}
        return [(int(whole), v.source) for v, whole in shared if not (whole and v.source in named)]

    def among(self, records: pa.Table, is_due: np.ndarray) -> np.ndarray:
        """`is_due` marks the rows that no earlier run has dealt with."""
        is_held = np.zeros(len(records), bool)
        if self._versions:
            self._read(records["timestamp"])
        if not len(self._marks):
            return is_held
        order = np.argsort(marks := _marks(records), kind="stable")
        marks, last = marks[order], len(self._marks) - 1
        first = np.searchsorted(self._marks, marks).clip(max=last)
        is_known = self._marks[first] == marks
        first, order_known = first[is_known], order[is_known]
        copy = first + self._held["copies_met"][first] + ranks(first)
        is_met = copy < np.searchsorted(self._marks, marks[is_known], "right")
        self._held["is_met"][copy[is_met]] = is_held[order_known[is_met]] = True
        np.add.at(self._held["copies_met"], first[is_met], 1)
        moments = marks[~is_known & is_due[order]].astype("S8")
        nearest = self._marks[np.searchsorted(self._marks, moments.astype("S16")).clip(max=last)]
        self._new_moments.append(moments[nearest.astype("S8") == moments])
        return is_held

    @property
    def _is_lacking(self) -> np.ndarray:
        return self._held["is_fix"] & ~self._held["is_met"]

    def _read(self, times: pa.ChunkedArray) -> None:
        """Only the files of these times, so an export that rolls on costs no more as it ages."""
        first, last = pc.min_max(times.cast(pa.int64())).as_py().values()
        layer, period = self._layer, Period(first or 0, (last or 0) + 1)
        listed = layer.live_files("records", "quarantine").where(may_hold_times([layer], period))
        theirs = [version.source for version in self._versions]
        found, wanted = [self._held], set(theirs)
        for file in layer.readable_rows(listed):
            if file.id not in self._files_read and any(s in wanted for s, *_ in file.spans):
                table = read_checked(layer.lake, file, ["_source", "_value", *_FIX])
                table = table.filter(pc.field("_source").isin(theirs))
                found.append(rows := np.zeros(len(table), _HELD))
                rows["mark"], rows["is_fix"] = _marks(table), file.kind == "records"
                rows["version"] = pc.index_in(table["_source"], pa.array(theirs))
                self._files_read.add(file.id)
        if found[1:]:
            held = np.concatenate(found)
            self._held = held[np.argsort(held["mark"], kind="stable")]
            self._marks = self._held["mark"].copy()


def _marks(records: pa.Table) -> np.ndarray:
    """16 bytes for each row, of which the first 8 stand for its vehicle and time."""
    with connect() as database:
        database.register("records", records.select([*_FIX, "_value"]))
        marks = database.sql(_MARKS).to_arrow_table().column(0).cast(pa.binary(16)).combine_chunks()
    return np.frombuffer(marks.buffers()[1] or b"", "S16", len(marks))
