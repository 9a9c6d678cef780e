"""The lake's own tables. Each package declares its others in its `schema.py`, and each change of
any needs a migration in `migrations/versions`.

Times are UTC milliseconds. Keys are names, hashes and random ids, never sequences, so rows can
be copied between databases as they are.
"""

from sqlalchemy import (
    JSON,
    BigInteger,
    Column,
    ColumnElement,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
)

metadata = MetaData()


def partial_index(name: str, *columns: ColumnElement, where: ColumnElement[bool]) -> None:
    """Its migration makes it in PostgreSQL too. Saying so here would import that dialect."""
    Index(name, *columns, sqlite_where=where)


# Single values: the project's id, the storage that it owns, the last snapshot, the load target.
facts = Table(
    "roadlake_facts",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", Text, nullable=False),
)

# Every file in storage but the side-cars. `state` goes pending, live, dropped.
files = Table(
    "roadlake_files",
    metadata,
    Column("id", Text, primary_key=True),
    Column("path", Text, nullable=False),
    Column("kind", Text, nullable=False),
    # The layer, map or result set.
    Column("owner", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("state_since", BigInteger, nullable=False),
    Column("rows", BigInteger),
    Column("size", BigInteger),
    Column("checksum", Text),
    Column("crc", Text),
    # Of records and results: see `base/parquet.py`.
    Column("writer", Integer),
    # A table that lists it, or did. The sweep spares it until that has a version without it.
    Column("listed_in", Text),
    # The rest is set for records and quarantine files only.
    Column("definition", Text),
    Column("archived_at", BigInteger),
    Column("key_set", Text),
    Column("schema_hash", Text),
    Column("memory_bytes", BigInteger),
    Column("spans", JSON),
    # How many records of a quarantine file have each of its commonest reasons.
    Column("reasons", JSON),
    Index("roadlake_files_by_owner", "owner", "kind", "state", "archived_at", "rows"),
    Index("roadlake_files_by_state", "state", "state_since"),
)
partial_index(
    "roadlake_files_to_rewrite",
    *files.c["owner", "kind", "state", "writer"],
    where=files.c.writer.is_(None),
)
