"""Forget versions that can no longer be fetched: a live cell makes up to 144 a day."""

import sqlalchemy as sa

from roadlake.base.clock import DAY_MS, HOUR_MS, has_passed
from roadlake.herd.schema import herd_files, herd_lineage, herd_versions
from roadlake.herd.versions import files_of, find_versions
from roadlake.lake.catalog.database import Catalog, in_chunks, set_fact
from roadlake.lake.catalog.schema import files

KEPT_DAYS = 7

_PRUNED_AT = "herd_pruned_at"


def prune_versions(catalog: Catalog) -> None:
    """At most once an hour."""
    now_ms = catalog.now_ms()
    if not has_passed(HOUR_MS, int(catalog.fact(_PRUNED_AT) or 0), now_ms):
        return
    # Speeds go first, which frees their matches, and those free their cells.
    while gone := _gone(catalog, now_ms - KEPT_DAYS * DAY_MS):
        for chunk in in_chunks(gone):
            with catalog.write() as tx:
                tx.execute(herd_lineage.delete().where(herd_lineage.c.child.in_(chunk)))
                tx.execute(herd_versions.delete().where(herd_versions.c.id.in_(chunk)))
    with catalog.write() as tx:
        tx.execute(
            herd_files.delete().where(~sa.exists().where(files.c.id == herd_files.c.file_id))
        )
        set_fact(tx, _PRUNED_AT, str(now_ms))


def _gone(catalog: Catalog, before_ms: int) -> list[int]:
    """A partition's newest stays, so that no number is given twice. So does any parent."""
    ours, later = herd_versions.c, herd_versions.alias().c
    has_later = sa.exists().where(
        *(later[name] == ours[name] for name in ("dataset", "value", "tile")),
        later.version > ours.version,
        later.valid_from < before_ms,
    )
    is_parent = sa.exists().where(herd_lineage.c.parent == ours.id)
    with catalog.read() as tx:
        superseded = find_versions(tx, ours.valid_from < before_ms, has_later, ~is_parent)
        return [version.id for version in superseded if not files_of(tx, version)]
