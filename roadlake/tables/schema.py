"""What has been published of each table. All of it can be made again from the other packages."""

from sqlalchemy import JSON, BigInteger, Column, Table, Text

from roadlake.lake.catalog.schema import metadata

published = Table(
    "roadlake_tables",
    metadata,
    Column("name", Text, primary_key=True),
    # The source's mark, once the version hint is written too.
    Column("mark", Text, nullable=False),
    Column("version", BigInteger, nullable=False),
    # Either Iceberg's table metadata, or why there is none.
    Column("document", JSON(none_as_null=True)),
    Column("problem", Text),
    # The ids of the metadata file and the manifest list.
    Column("file_ids", JSON, nullable=False),
    # The packed schema of each shape that its files have.
    Column("shapes", JSON, nullable=False),
)

parts = Table(
    "roadlake_table_parts",
    metadata,
    Column("name", Text, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("mark", Text, nullable=False),
    # A hash of what its manifests say. Marks also move while that stays the same.
    Column("content", Text, nullable=False),
    Column("shapes", JSON, nullable=False),
    # Its rows of the manifest list, and its delete files.
    Column("manifests", JSON, nullable=False),
    Column("deletes", JSON, nullable=False),
)
