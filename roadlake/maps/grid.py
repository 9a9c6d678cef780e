"""The spatial index: space is cut into cubes, and each cube is hashed to a bucket.

A bucket lists the lines that touch its cubes. A line joins two neighbouring points of a road and
is named by the first. Stored graphs hold the buckets, so `CUBE_BITS` and `bucket_of` are part of
their format.
"""

from itertools import product
from typing import TypeVar

import numpy as np

from roadlake.maps.runs import expand_runs, run_bounds, run_starts

CUBE_BITS = 13  # 2¹³ cm, about 82 m

_PART_CM = 1 << (CUBE_BITS - 1)
_PARTS_PER_BATCH = 500_000


Cubes = TypeVar("Cubes", int, np.ndarray)


def bucket_of(x: Cubes, y: Cubes, z: Cubes, buckets: int) -> Cubes:
    """Blocks of 4 × 4 × 4 cubes stay together, which spares a large map many cache misses."""
    block = (x >> 2) * 73_856_093 + (y >> 2) * 19_349_663 + (z >> 2) * 83_492_791
    return ((block >> 3) + (x & 3) * 16 + (y & 3) * 4 + (z & 3)) & (buckets - 1)


def index_lines(xyz_cm: np.ndarray, lines: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `bucket_first_line` and `line_start_point`, for a power of two of buckets."""
    spans_cm = np.abs(xyz_cm[lines + 1] - xyz_cm[lines]).max(axis=1)
    parts = spans_cm // _PART_CM + 1
    bounds = run_bounds(parts)
    buckets = 2 << int(bounds[-1]).bit_length()
    cuts = np.searchsorted(bounds, np.arange(_PARTS_PER_BATCH, bounds[-1], _PARTS_PER_BATCH))
    batches = zip(np.split(lines, cuts), np.split(parts, cuts), strict=True)
    entries = np.concatenate([_entries(xyz_cm, *batch, buckets) for batch in batches])
    entries.sort()
    sizes = np.bincount(entries >> 32, minlength=buckets)
    return run_bounds(sizes).astype(np.uint32), entries.astype(np.int32)


def _entries(xyz_cm: np.ndarray, lines: np.ndarray, parts: np.ndarray, buckets: int) -> np.ndarray:
    """Distinct `bucket << 32 | line`. A part is so short that its box has its corners' cubes."""
    which, part = expand_runs(parts)
    line = lines[which].astype(np.int64)
    origin = xyz_cm[line].astype(np.int64)
    span = xyz_cm[line + 1] - origin
    ends = [
        (origin + span * (part + end)[:, None] // parts[which, None]) >> CUBE_BITS for end in (0, 1)
    ]
    corners = ((x[:, 0], y[:, 1], z[:, 2]) for x, y, z in product(ends, repeat=3))
    entries = np.concatenate([bucket_of(*corner, buckets) << 32 | line for corner in corners])
    entries.sort()
    return entries[run_starts(entries)]
