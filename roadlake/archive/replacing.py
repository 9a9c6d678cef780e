"""Replace some of the archive's files, while compaction may be replacing them too."""

import logging
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager

import sqlalchemy as sa

from roadlake.base.retry import despite_conflicts
from roadlake.errors import ConflictError

log = logging.getLogger(__name__)


def replace_each(
    find: Callable[[], Iterable[sa.Row]],
    replace: Callable[[sa.Row], list[str] | None],
    alone: Callable[[sa.Row], AbstractContextManager[None]],
) -> list[sa.Row]:
    """Look at each file once, inside `alone`, and return those that were replaced.

    `replace` returns the ids of the new files, or None if the file stays. After a conflict the
    files are listed again, since the records may have moved into one that was not listed.
    """
    seen: set[str] = set()
    replaced = []

    def look() -> None:
        found, conflict = [file for file in find() if file.id not in seen], None
        for number, file in enumerate(found, 1):
            seen.add(file.id)
            with alone(file):
                try:
                    if (added := replace(file)) is not None:
                        seen.update(added)
                        replaced.append(file)
                except ConflictError as error:
                    seen.remove(file.id)
                    conflict = error
            log.info("Searched %d of %d files", number, len(found))
        if conflict:
            raise conflict

    despite_conflicts(look)
    return replaced
