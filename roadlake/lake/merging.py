"""Which files are worth rewriting. The archive and the results go by the same rules."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import sqlalchemy as sa

from roadlake.lake.catalog.schema import files
from roadlake.lake.files import Lake, live_files

File = TypeVar("File")

_SMALL_BYTES = 1 << 20
# The old copy stays for a day, and the other steps of upkeep must not wait for years of files.
_REWRITTEN_BYTES = 512 << 20
_REWRITTEN_FILES = 2000


def worth_merging(found: Sequence[File], size: Callable[[File], int]) -> list[File]:
    """None, or at least two. A large file is not rewritten to add a little to it."""
    sizes = sorted(map(size, found))
    while sizes[1:] and sizes[-1] > max(_SMALL_BYTES, 2 * sum(sizes[:-1])):
        sizes.pop()
    return [file for file in found if size(file) <= sizes[-1]] if sizes[1:] else []


def due_for_rewrite(lake: Lake, owner: str, *kinds: str) -> Iterator[sa.Row]:
    """One upkeep's share of the files that the first release wrote, newest first."""
    old = live_files(owner, *kinds).where(files.c.writer.is_(None))
    size = 0
    for file in lake.catalog.rows(old.order_by(files.c.state_since.desc()).limit(_REWRITTEN_FILES)):
        yield file
        if (size := size + file.size) >= _REWRITTEN_BYTES:
            return
