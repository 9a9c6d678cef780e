"""How often an embedded job has failed in a row, and when it is tried again."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    for name, kind in (("failures", sa.Integer()), ("retry_at", sa.BigInteger())):
        op.add_column(
            "roadlake_embedded", sa.Column(name, kind, nullable=False, server_default="0")
        )
