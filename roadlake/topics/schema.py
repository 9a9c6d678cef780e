"""The catalog's tables for topics of results. They hold offsets, and never a key."""

from sqlalchemy import JSON, BigInteger, Column, Table, Text

from roadlake.lake.catalog.schema import metadata, partial_index

topics = Table(
    "roadlake_result_topics",
    metadata,
    Column("name", Text, primary_key=True),
    Column("content", Text, nullable=False),
    Column("identity", Text, nullable=False),
    # By partition. Each of our messages before these lies in a span of its window.
    Column("ends", JSON, nullable=False),
)

sent_windows = Table(
    "roadlake_sent_windows",
    metadata,
    Column("topic", Text, primary_key=True),
    Column("profile", Text, primary_key=True),
    Column("start", BigInteger, primary_key=True),
    # The result set and counter that its messages show. Null: they have to be compared.
    Column("version", Text),
    # At most so many of its keys have a value.
    Column("messages", BigInteger, nullable=False),
    Column("spans", JSON, nullable=False),
)
in_doubt = sent_windows.c.version.is_(None)
partial_index(
    "roadlake_sent_windows_in_doubt",
    *sent_windows.c["topic", "profile", "version", "start"],
    where=in_doubt,
)
