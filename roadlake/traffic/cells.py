"""Read a profile's tallies by slot. A *cell* is what one segment has in one slot of the week."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset

from roadlake.maps.graph import RoadGraph
from roadlake.maps.runs import run_starts
from roadlake.traffic.tallies import BY_SLOT

OpenTallies = Callable[[], AbstractContextManager[pa.NativeFile]]

_COLUMNS = ["bin", "segment", "distance_cm", "duration_ms", "traversals"]
_MOST_KEPT = 16_000_000


class Cells(NamedTuple):
    slot: np.ndarray
    segment: np.ndarray
    passes: np.ndarray
    taken_s: np.ndarray
    traversals: np.ndarray


class SlotCells(NamedTuple):
    """Some of one slot's, ascending."""

    place: np.ndarray  # among the driven segments
    taken_s: np.ndarray
    usual_s: np.ndarray  # what those passes would take by the rhythm of the segment's class
    traversals: np.ndarray


def read_cells(
    graph: RoadGraph, tallies: OpenTallies, slots: Sequence[int] | None = None
) -> Iterator[Cells]:
    """By slot and segment."""
    wanted = pc.field("axis") == BY_SLOT
    if slots is not None:
        wanted &= pc.field("bin").isin(slots)
    parquet = pyarrow.dataset.ParquetFileFormat(pre_buffer=False, page_checksum_verification=True)
    with tallies() as file:
        # Rows are sorted by slot, so most row groups can be skipped unread.
        for group in parquet.make_fragment(file).split_by_row_group(wanted):
            rows = group.to_table(columns=_COLUMNS, filter=wanted, use_threads=False)
            slot, segment, cm, ms, traversals = (column.to_numpy() for column in rows.columns)
            passes = cm / 100 / graph.segment_length_m[segment]
            yield Cells(slot, segment, passes, ms / 1000, traversals)


class KeptCells:
    """Keeps in memory the slots that it has read, as far as there is room."""

    def __init__(self, graph: RoadGraph, tallies: OpenTallies | None, driven: np.ndarray) -> None:
        self._graph, self._tallies, self._driven = graph, tallies, driven
        self._kept: dict[int, list[SlotCells]] = {}  # Never changed, so threads can share it.

    def of(
        self, slots: Sequence[int], pass_s: Callable[[np.ndarray, np.ndarray], np.ndarray]
    ) -> Iterator[tuple[int, SlotCells]]:
        """`pass_s` gives the usual times of segments in slots."""
        kept = self._kept
        yield from ((slot, cells) for slot in slots for cells in kept.get(slot, ()))
        new: dict[int, list[SlotCells]] = {slot: [] for slot in slots if slot not in kept}
        if not (new and self._tallies):
            return
        room = _MOST_KEPT - sum(len(cells.place) for parts in kept.values() for cells in parts)
        for read in read_cells(self._graph, self._tallies, list(new)):
            place = np.searchsorted(self._driven, read.segment)
            usual_s = read.passes * pass_s(read.segment, read.slot)
            columns = (place, "i4"), (read.taken_s, "f4"), (usual_s, "f4"), (read.traversals, "i4")
            for first, end in pairwise([*np.flatnonzero(run_starts(read.slot)), len(place)]):
                cells = SlotCells(*(values[first:end].astype(kind) for values, kind in columns))
                yield (slot := int(read.slot[first])), cells
                if (room := room - (end - first)) >= 0:
                    new[slot].append(cells)
                else:
                    new.pop(slot, None)
        self._kept = kept | new
