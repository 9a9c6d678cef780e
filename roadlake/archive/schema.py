"""The archive's tables in the catalog."""

from sqlalchemy import JSON, BigInteger, Boolean, Column, Index, Integer, Table, Text

from roadlake.lake.catalog.schema import metadata, partial_index

layers = Table(
    "roadlake_layers",
    metadata,
    Column("name", Text, primary_key=True),
    # A hash of the settings that shape files: codec, fields, format and index.
    Column("definition", Text, nullable=False),
    Column("reindexing", Boolean, nullable=False),
)

# One generation of a topic, or one imported file.
sources = Table(
    "roadlake_sources",
    metadata,
    Column("layer", Text, primary_key=True),
    Column("source", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("identity", Text, nullable=False),
    Column("closed", Boolean, nullable=False),
)

positions = Table(
    "roadlake_positions",
    metadata,
    Column("layer", Text, primary_key=True),
    Column("source", Text, primary_key=True),
    Column("partition", Integer, primary_key=True),
    Column("next_offset", BigInteger, nullable=False),
    Column("seen_end", BigInteger, nullable=False),
    Column("checkpoints", JSON, nullable=False),
    Column("records", BigInteger, nullable=False),
    Column("removed", BigInteger, nullable=False),
    # The commit that moved it last, which is what compare-and-swap compares.
    Column("batch", Text, nullable=False),
    Column("moved_at", BigInteger, nullable=False),
    Column("first_offset", BigInteger, nullable=False, server_default="0"),
    Column("leader_epoch", Integer),
)

# What happened to a stream that its owner must hear of: lost offsets, a re-created topic.
incidents = Table(
    "roadlake_incidents",
    metadata,
    Column("layer", Text, primary_key=True),
    Column("batch", Text, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("at", BigInteger, nullable=False),
    Column("lost_offsets", BigInteger, nullable=False),
    Column("message", Text, nullable=False),
)

# A vehicle whose records between two times are kept out. Its id is stored only as a keyed hash.
erasures = Table(
    "roadlake_erasures",
    metadata,
    Column("id", Text, primary_key=True),
    Column("hash", Text, nullable=False),
    Column("length", Integer, nullable=False),
    Column("start", BigInteger, nullable=False),
    Column("end", BigInteger, nullable=False),
    Column("asked_at", BigInteger, nullable=False),
    # When the last search for it began that ran to its end.
    Column("cleared_at", BigInteger),
)

# One row per combination of index values that the records of a file have.
index_entries = Table(
    "roadlake_index_entries",
    metadata,
    Column("file_id", Text, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("layer", Text, nullable=False),
    Column("window_start", BigInteger, nullable=False),
    Column("tile", BigInteger),
    *(Column(f"text_{slot}", Text) for slot in range(3)),
    *(Column(f"integer_{slot}", BigInteger) for slot in range(3)),
    # The day is that of `window_start`.
    Column("cell_tile", Text, nullable=False),
    # In a mixed file, the rows that have these values. Until it is sorted, they are in no cell.
    Column("first_row", BigInteger),
    Column("end_row", BigInteger),
    Index("roadlake_entries_by_time", "layer", "window_start", "tile"),
    Index("roadlake_entries_by_cell", "layer", "cell_tile", "window_start"),
)
partial_index(
    "roadlake_mixed_entries",
    *index_entries.c["first_row", "layer"],
    where=index_entries.c.first_row.is_not(None),
)

# Which minutes of an hour a file has fixes for, one bit each.
coverage = Table(
    "roadlake_coverage",
    metadata,
    Column("file_id", Text, primary_key=True),
    Column("hour", BigInteger, primary_key=True),
    Column("layer", Text, nullable=False),
    Column("minutes", BigInteger, nullable=False),
    Column("fixes", BigInteger, nullable=False),
    Index("roadlake_coverage_by_time", "layer", "hour"),
)

# A day and tile. `version` follows its records and `changes` its files. The last three hold the
# value that Dagster, the side-car and compaction saw.
cells = Table(
    "roadlake_cells",
    metadata,
    Column("layer", Text, primary_key=True),
    Column("day", BigInteger, primary_key=True),
    Column("tile", Text, primary_key=True),
    Column("version", BigInteger, nullable=False),
    Column("changes", BigInteger, nullable=False),
    Column("reported", BigInteger, nullable=False),
    Column("described", BigInteger, nullable=False),
    Column("compacted", BigInteger, nullable=False),
)
for _follower in ("reported", "described"):
    _behind = cells.c.changes != cells.c[_follower]
    partial_index(f"roadlake_cells_not_{_follower}", cells.c.layer, where=_behind)
