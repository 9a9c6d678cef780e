"""The catalog's table for speed profiles."""

from sqlalchemy import BigInteger, Column, Table, Text

from roadlake.lake.catalog.schema import metadata

# The file's own row names its result set and kind. A row counts only while its file is live.
profile_files = Table(
    "roadlake_profile_files",
    metadata,
    Column("file_id", Text, primary_key=True),
    # The format's version and the time zone.
    Column("recipe", Text, nullable=False),
    # The rest is set for a day's tallies: how many windows they hold, and those counters' sum.
    Column("day", BigInteger),
    Column("windows", BigInteger),
    Column("counters", BigInteger),
)
