"""Which files are worth rewriting. The archive and the results go by the same rules."""

import logging
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import sqlalchemy as sa

from roadlake.lake.catalog.schema import files
from roadlake.lake.files import Lake, live_files

log = logging.getLogger(__name__)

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


def due_for_rewrite(lake: Lake, owner: str, kinds: list[str], at_once: bool) -> Iterator[sa.Row]:
    """The files that the first release wrote, newest first: all, or one upkeep's share."""
    old = live_files(owner, *kinds).where(files.c.writer.is_(None))
    old = old.order_by(files.c.state_since.desc()).limit(None if at_once else _REWRITTEN_FILES)
    found, size = lake.catalog.rows(old), 0
    for number, file in enumerate(found, 1):
        log.info("%s: rewriting file %d of %d", owner, number, len(found))
        yield file
        if (size := size + file.size) >= _REWRITTEN_BYTES and not at_once:
            return


def count_old_files(tx: sa.Connection, owner: str, kind: str) -> int:
    old = live_files(owner, kind).where(files.c.writer.is_(None))
    return tx.execute(old.with_only_columns(sa.func.count())).scalar_one()
