"""Wait for several files at once, in bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_AT_ONCE = 16
_BYTES_AHEAD = 64 << 20


def in_parallel(
    work: Callable[[Item], Result], items: Iterable[Item], size: Callable[[Item], int] = lambda _: 0
) -> Iterator[Result]:
    """As `map`. `size` is about how many bytes of memory an item's result takes."""
    pool = ThreadPoolExecutor(_AT_ONCE)
    begun: deque[tuple[Future[Result], int]] = deque()
    try:
        for item in items:
            while begun and (
                len(begun) == _AT_ONCE or size(item) + sum(n for _, n in begun) > _BYTES_AHEAD
            ):
                yield begun.popleft()[0].result()
            begun.append((pool.submit(work, item), size(item)))
        while begun:
            yield begun.popleft()[0].result()
    finally:
        pool.shutdown(cancel_futures=True)
