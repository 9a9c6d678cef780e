"""A binary heap in an array. The caller keeps its size."""

import numpy as np

from roadlake.matching.kernels.compiling import inlined
from roadlake.matching.kernels.records import record

HEAP_ENTRY = record(key="f8", item="i8")


@inlined
def push(heap: np.ndarray, size: int, key: float, item: int) -> None:
    slot = size
    while slot > 0 and heap[(slot - 1) >> 1].key > key:
        heap[slot] = heap[(slot - 1) >> 1]
        slot = (slot - 1) >> 1
    heap[slot].key, heap[slot].item = key, item


@inlined
def pop(heap: np.ndarray, size: int) -> int:
    """Remove and return the item with the least key."""
    item, last = heap[0].item, size - 1
    slot, child = 0, 1
    while child < last:
        if child + 1 < last and heap[child + 1].key < heap[child].key:
            child += 1
        if heap[child].key >= heap[last].key:
            break
        heap[slot] = heap[child]
        slot, child = child, 2 * child + 1
    heap[slot] = heap[last]
    return item
