"""The files of each day's trips and stops."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.create_table(
        "roadlake_trip_days",
        sa.Column("profile", sa.Text(), primary_key=True),
        sa.Column("start", sa.BigInteger(), primary_key=True),
        sa.Column("version", sa.BigInteger(), nullable=False),
        *(sa.Column(kind, sa.Text()) for kind in ("spells", "trips", "stops", "result_set")),
        *(sa.Column(name, sa.JSON(), nullable=False) for name in ("counters", "totals")),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("rules", "zones")),
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in ("last_end", "done_at")),
        sa.Column("is_loaded", sa.Boolean(), nullable=False),
    )
