"""What has been published as Iceberg tables, and which files those list."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.add_column("roadlake_files", sa.Column("listed_in", sa.Text()))
    op.execute("UPDATE roadlake_files SET writer = NULL WHERE writer < 3")
    op.create_table(
        "roadlake_tables",
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("mark", sa.Text(), nullable=False),
        sa.Column("version", sa.BigInteger(), nullable=False),
        sa.Column("document", sa.JSON()),
        sa.Column("problem", sa.Text()),
        *(sa.Column(name, sa.JSON(), nullable=False) for name in ("file_ids", "shapes")),
    )
    op.create_table(
        "roadlake_table_parts",
        *(sa.Column(name, sa.Text(), primary_key=True) for name in ("name", "key")),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("mark", "content")),
        *(sa.Column(n, sa.JSON(), nullable=False) for n in ("shapes", "manifests", "deletes")),
    )
