"""Check every file against the catalog, and account for every offset."""

import logging
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from roadlake.archive.committing import spans_of
from roadlake.archive.formats import read_checked
from roadlake.catalog.lake import Lake, is_live
from roadlake.catalog.schema import files, incidents, index_entries, positions
from roadlake.errors import DamagedFileError, MissingFileError

log = logging.getLogger(__name__)

_POSITION = ["_source", "_partition", "_offset"]
_PAGE_BITS = 16

Partition = tuple[str, str, int]


@dataclass
class Verdict:
    files: int = 0
    records: int = 0
    problems: list[str] = field(default_factory=list)
    #: Offsets that are accounted for as lost before they could be read.
    losses: list[str] = field(default_factory=list)


class _SeenOffsets:
    """One bit for each offset, in pages, so a billion records take 125 MB."""

    def __init__(self) -> None:
        self._pages: dict[int, np.ndarray] = {}

    def add(self, offsets: np.ndarray) -> int:
        """Returns how many of them were there already."""
        new = 0
        offsets = np.sort(offsets)
        numbers, firsts = np.unique(offsets >> _PAGE_BITS, return_index=True)
        for number, members in zip(numbers.tolist(), np.split(offsets, firsts[1:]), strict=True):
            marks = np.zeros(1 << _PAGE_BITS, bool)
            marks[members - (number << _PAGE_BITS)] = True
            bits = np.packbits(marks)
            page = self._pages.setdefault(number, np.zeros_like(bits))
            new += int(np.bitwise_count(bits & ~page).sum())
            page |= bits
        return len(offsets) - new


def verify(lake: Lake) -> Verdict:
    with lake.catalog.read() as tx:
        listed = tx.execute(files.select().where(is_live).order_by(files.c.path)).all()
        read = {(p.layer, p.source, p.partition): p for p in tx.execute(positions.select())}
        lost = tx.execute(incidents.select().where(incidents.c.lost_offsets > 0)).all()
        is_indexed = sa.exists().where(index_entries.c.file_id == files.c.id)
        hidden = sa.select(files.c.path).where(is_live, files.c.kind == "records", ~is_indexed)
        unindexed = [f"{path} is missing from the index." for path in tx.scalars(hidden)]
    verdict = Verdict(
        files=len(listed), problems=unindexed, losses=[f"{i.layer}: {i.message}" for i in lost]
    )
    seen: dict[Partition, _SeenOffsets] = defaultdict(_SeenOffsets)
    found: Counter[Partition] = Counter()
    repeated: Counter[Partition] = Counter()
    for number, file in enumerate(listed, 1):
        if number % 100 == 0:
            log.info("Checked %d of %d files", number, len(listed))
        try:
            table = _checked_positions(lake, file)
        except (DamagedFileError, MissingFileError) as error:
            verdict.problems.append(str(error).partition("\n")[0])
            continue
        if table is None:
            continue
        lists = table.group_by(_POSITION[:2], use_threads=False).aggregate([("_offset", "list")])
        for source, partition, offsets in zip(*lists.columns, strict=True):
            place = (file.owner, source.as_py(), partition.as_py())
            values = offsets.values.to_numpy()
            found[place] += len(values)
            repeated[place] += seen[place].add(values)
            if place not in read or values.max() >= read[place].next_offset:
                verdict.problems.append(f"{file.path} holds offsets that are yet to be read.")

    for place, position in read.items():
        where = f"{place[0]}, {place[1]}, partition {place[2]}"
        if repeated[place]:
            verdict.problems.append(f"{where}: {repeated[place]:,} records are stored twice.")
        if found[place] != (expected := position.records - position.removed):
            verdict.problems.append(f"{where}: found {found[place]:,} of {expected:,} records.")
    verdict.records = found.total()
    return verdict


def _checked_positions(lake: Lake, file: sa.Row) -> pa.Table | None:
    if file.kind not in ("records", "quarantine"):
        lake.read_checked(file)
        return None
    address, table = lake.storage.uri(file.path), read_checked(lake, file, _POSITION)
    if spans_of(table) != [tuple(span) for span in file.spans] or len(table) != file.rows:
        raise DamagedFileError(address, "it holds other records than the catalog says")
    return table
