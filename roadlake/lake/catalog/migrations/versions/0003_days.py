"""One row for each day of results, what each follower saw of it, and quarantine reasons."""

import hashlib
import time
from collections import Counter, defaultdict
from datetime import UTC, datetime
from itertools import groupby

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_DAY_MS = 86_400_000
_STAGES = "matched", "measured", "loaded"


def upgrade() -> None:
    numbers = (sa.Column(name, sa.BigInteger(), nullable=False) for name in [*_STAGES, "changes"])
    days = op.create_table(
        "roadlake_days",
        sa.Column("result_set", sa.Text(), primary_key=True),
        sa.Column("start", sa.BigInteger(), primary_key=True),
        *numbers,
        sa.Column("totals", sa.JSON(), nullable=False),
        sa.Column("is_empty", sa.Boolean(), nullable=False),
        sa.Column("too_late", sa.BigInteger(), nullable=False, default=0),
        sa.Column("uncounted", sa.Boolean(), nullable=False),
    )
    op.create_table(
        "roadlake_seen",
        sa.Column("day", sa.BigInteger(), primary_key=True),
        sa.Column("follower", sa.Text(), primary_key=True),
        sa.Column("result_set", sa.Text(), nullable=False),
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in ("version", "at")),
    )
    op.drop_table("roadlake_herd_days")
    op.add_column("roadlake_files", sa.Column("reasons", sa.JSON()))
    for follower in ("reported", "described"):
        behind = sa.text(f"changes != {follower}")
        where = {"sqlite_where": behind, "postgresql_where": behind}
        op.create_index(f"roadlake_cells_not_{follower}", "roadlake_cells", ["layer"], **where)  # type: ignore[arg-type]
    _fill(op.get_bind(), days)


def _fill(tx: sa.Connection, days: sa.Table) -> None:
    totals: dict[tuple[str, int], Counter[str]] = defaultdict(Counter)
    results = sa.text("SELECT result_set, start, kind, totals FROM roadlake_results")
    for set_id, start, kind, sums in tx.execute(results.columns(totals=sa.JSON())):
        sums[kind] = sums.pop("rows")
        totals[set_id, start - start % _DAY_MS].update(sums)
    windows = tx.execute(sa.text("SELECT * FROM roadlake_windows ORDER BY result_set, start"))
    for key, group in groupby(windows, lambda w: (w.result_set, w.start - w.start % _DAY_MS)):
        if not (ours := [window for window in group if window.matched]):
            continue
        versions = {stage: sum(getattr(window, stage) for window in ours) for stage in _STAGES}
        row = {"result_set": key[0], "start": key[1], "changes": int(time.time() * 1000)}
        row |= {"totals": totals[key] | Counter(windows=len(ours)), "is_empty": not totals[key]}
        tx.execute(days.insert(), row | versions | {"uncounted": any(w.sealed for w in ours)})
        # herd's versions keep their numbers, since their content gets its new name.
        for stage in ("matched", "measured"):
            counters = [(w.start, getattr(w, stage)) for w in ours if getattr(w, stage)]
            names = {
                "old": hashlib.sha256(repr([key[0], counters]).encode()).hexdigest()[:16],
                "new": f"{key[0]} {versions[stage]}",
                "day": f"{datetime.fromtimestamp(key[1] / 1000, UTC).date()}",
            }
            tx.execute(
                sa.text(
                    "UPDATE roadlake_herd_versions SET content = :new WHERE content = :old "
                    "AND value = :day AND dataset IN ('matched_traces', 'road_speeds')"
                ),
                names,
            )
