"""How far each erasure has come, so that whoever finishes it can write its receipt."""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

import sqlalchemy as sa

from roadlake.archive.schema import erasures
from roadlake.base.clock import HOUR_MS
from roadlake.lake.catalog.database import get_fact, set_fact

# Runs that began before an erasure have ended by then.
_STRAGGLERS_MS = 6 * HOUR_MS


@dataclass
class ErasureProgress:
    #: Counts by kind.
    removed: Counter[str] = field(default_factory=Counter)
    #: Whether the vehicle has been seen anywhere.
    found: bool = False
    #: Files that changed before this have been searched, but for those of `unsearched` owners.
    searched_at: int = 0
    unsearched: list[str] = field(default_factory=list)
    #: The counts that the stored receipt shows.
    receipted: dict[str, int] | None = None


def erasure_progress(tx: sa.Connection, erasure_id: str) -> ErasureProgress | None:
    """None for an erasure of a release that kept none."""
    if (text := get_fact(tx, f"erasure:{erasure_id}")) is None:
        return None
    stored = json.loads(text)
    return ErasureProgress(**stored | {"removed": Counter(stored["removed"])})


def store_progress(tx: sa.Connection, erasure_id: str, progress: ErasureProgress) -> None:
    set_fact(tx, f"erasure:{erasure_id}", json.dumps(vars(progress)))


def count_removed(
    tx: sa.Connection, counts: Mapping[tuple[str, str], int], found: bool = True
) -> None:
    """`counts` is by erasure and kind."""
    for (erasure_id, kind), count in counts.items():
        if count and (progress := erasure_progress(tx, erasure_id)):
            progress.removed[kind] += count
            progress.found |= found
            store_progress(tx, erasure_id, progress)


def is_erasure_unfinished(tx: sa.Connection) -> bool:
    return tx.execute(erasures.select().filter_by(cleared_at=None)).first() is not None


def finished_erasures(tx: sa.Connection) -> set[str]:
    return set(tx.scalars(sa.select(erasures.c.id).where(erasures.c.cleared_at.is_not(None))))


def erasure_state(tx: sa.Connection) -> tuple[int, ...]:
    """It changes when an erasure begins and when it ends, so that nothing is kept across one."""
    found = sa.select(sa.func.count(), sa.func.sum(erasures.c.cleared_at)).select_from(erasures)
    return tuple(int(number or 0) for number in tx.execute(found).one())


def due_erasures(tx: sa.Connection) -> set[str]:
    """The unfinished ones, and those that a run from before them may still have undone."""
    is_recent = erasures.c.cleared_at < erasures.c.asked_at + _STRAGGLERS_MS
    is_due = erasures.c.cleared_at.is_(None) | is_recent
    return set(tx.scalars(sa.select(erasures.c.id).where(is_due)))


def set_cleared(tx: sa.Connection, erasure_id: str, at: int | None) -> None:
    """`at` is when the search began that ran to its end. None makes the erasure unfinished."""
    tx.execute(erasures.update().filter_by(id=erasure_id).values(cleared_at=at))
