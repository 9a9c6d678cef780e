"""The catalog's tables for maps, result sets and their windows."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    ColumnElement,
    Index,
    Integer,
    Table,
    Text,
    false,
)

from roadlake.base.clock import ALWAYS, Period
from roadlake.lake.catalog.schema import metadata, partial_index
from roadlake.roads.stages import STAGES

maps = Table(
    "roadlake_maps",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("file_id", Text, nullable=False),
    Column("segments", BigInteger, nullable=False),
    Column("added_at", BigInteger, nullable=False),
    Column("serves_from", BigInteger, nullable=False, server_default=str(ALWAYS.start)),
    # The ids of the maps that served the days before that, when this one was last active.
    Column("earlier_maps", JSON),
)

# A profile on a map, with matcher settings and a matcher version. See `ResultSet`.
result_sets = Table(
    "roadlake_result_sets",
    metadata,
    Column("id", Text, primary_key=True),
    Column("map_id", Text, nullable=False),
    Column("layer", Text, nullable=False),
    Column("settings", JSON, nullable=False),
    Column("window_ms", BigInteger, nullable=False),
    Column("before_ms", BigInteger, nullable=False),
    Column("after_ms", BigInteger, nullable=False),
    Column("active", Boolean, nullable=False),
    Column("created_at", BigInteger, nullable=False),
    Column("activated_at", BigInteger, nullable=False),
    Column("backlog_until", BigInteger, nullable=False),
    Column("carries", Boolean, nullable=False),
    Column("profile", Text, nullable=False, server_default="car"),
    Column("serves_from", BigInteger, nullable=False, server_default=str(ALWAYS.start)),
    Column("serves_until", BigInteger, nullable=False, server_default=str(ALWAYS.start)),
    Column("matches_until", BigInteger, nullable=False, server_default=str(ALWAYS.end)),
)

# New records raise `changes`. Each stage stores the counter that it read from the one before.
windows = Table(
    "roadlake_windows",
    metadata,
    Column("result_set", Text, primary_key=True),
    Column("start", BigInteger, primary_key=True),
    Column("changes", BigInteger, nullable=False),
    Column("matched", BigInteger, nullable=False),
    Column("measured", BigInteger, nullable=False),
    Column("loaded", BigInteger, nullable=False),
    Column("sealed", Boolean, nullable=False),
    # A sealed window whose pieces and fixes have expired, so that only its speeds are left.
    Column("is_bare", Boolean, nullable=False, server_default=false()),
    # Under `up`, its late fixes wait for others until then.
    Column("gathers_until", BigInteger, nullable=False, server_default="0"),
    # When many last came at once. Those that follow soon after do not wait.
    Column("burst_at", BigInteger, nullable=False, server_default="0"),
    # The rest says why and until when matching is put off. A change of the fixes resets it.
    Column("problem", Text),
    Column("retry_at", BigInteger, nullable=False, default=0),
    Column("retry_wait_ms", BigInteger, nullable=False, default=0),
    # How often in a row it was stored with failed traces, and how many those were last.
    Column("failures", Integer, nullable=False, default=0),
    Column("failed_traces", Integer, nullable=False, default=0),
)
unfinished = windows.c.loaded != windows.c.changes
partial_index(
    "roadlake_unfinished_windows", windows.c.result_set, windows.c.start, where=unfinished
)

partial_index(
    "roadlake_windows_with_traces",
    *windows.c["result_set", "is_bare", "sealed", "start"],
    where=~windows.c.is_bare & windows.c.sealed,
)

# See `changes.py`. The stage is `matched`, `loaded` or `trips`. A row goes once that has done it.
window_changes = Table(
    "roadlake_window_changes",
    metadata,
    Column("result_set", Text, primary_key=True),
    Column("stage", Text, primary_key=True),
    Column("start", BigInteger, primary_key=True),
    Column("after", BigInteger, primary_key=True),
    Column("counter", BigInteger, nullable=False),
    Column("vehicles", JSON, nullable=False),
    Column("segments", JSON, nullable=False),
)

# The files that hold a window's current rows of a table. Each has other vehicles of it.
results = Table(
    "roadlake_results",
    metadata,
    Column("result_set", Text, primary_key=True),
    Column("kind", Text, primary_key=True),
    Column("start", BigInteger, primary_key=True),
    Column("file_id", Text, primary_key=True),
    Column("totals", JSON, nullable=False),
    # The ranges of the window's rows in that file which no longer count.
    Column("replaced", JSON(none_as_null=True)),
    Index("roadlake_results_by_file", "file_id"),
)

# What a shard has matched of a window whose other shards are not done yet. Each file holds one
# window, and moves to `results` as it is. A shard without matches has one row with no file.
shard_results = Table(
    "roadlake_shard_results",
    metadata,
    Column("result_set", Text, primary_key=True),
    Column("start", BigInteger, primary_key=True),
    Column("shard", Text, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("kind", Text),
    Column("counter", BigInteger, nullable=False),
    Column("file_id", Text),
    Column("totals", JSON),
)

# A day of a result set: the sums of its windows' counters and of its results' totals.
days = Table(
    "roadlake_days",
    metadata,
    Column("result_set", Text, primary_key=True),
    Column("start", BigInteger, primary_key=True),
    *(Column(stage, BigInteger, nullable=False) for stage in STAGES),
    # Follows the clock, so it also says when the day last changed.
    Column("changes", BigInteger, nullable=False),
    Column("totals", JSON, nullable=False),
    Column("is_empty", Boolean, nullable=False),
    Column("too_late", BigInteger, nullable=False, default=0),
    # Its sealed windows have gained or lost fixes since `too_late` was counted.
    Column("uncounted", Boolean, nullable=False, default=False),
)

# A profile's day of spells, and of the trips and stops that start in it. See `trips/days.py`.
trip_days = Table(
    "roadlake_trip_days",
    metadata,
    Column("profile", Text, primary_key=True),
    Column("start", BigInteger, primary_key=True),
    # Rises with each change of its files.
    Column("version", BigInteger, nullable=False),
    # The ids of the files.
    *(Column(kind, Text) for kind in ("spells", "trips", "stops")),
    # The spells were found from this set, when its windows had these `matched` counters.
    Column("result_set", Text),
    Column("counters", JSON, nullable=False),
    Column("totals", JSON, nullable=False),
    # How they were joined, and the version of the zones that they name.
    Column("rules", Text, nullable=False),
    Column("zones", Text, nullable=False),
    Column("last_end", BigInteger, nullable=False),
    Column("done_at", BigInteger, nullable=False),
    Column("is_loaded", Boolean, nullable=False),
)

# What a follower last saw of a day. It has no row for a day that it knows to be empty.
seen = Table(
    "roadlake_seen",
    metadata,
    Column("day", BigInteger, primary_key=True),
    Column("follower", Text, primary_key=True),
    Column("result_set", Text, nullable=False),
    Column("version", BigInteger, nullable=False),
    Column("at", BigInteger, nullable=False),
)


def owner_of_trips(profile: str) -> str:
    """Of the files of `trip_days`. No layer can have this name."""
    return f"fleet-{profile}"


def within(column: ColumnElement[int], period: Period) -> ColumnElement[bool]:
    return (column >= period.start) & (column < period.end)


def is_served(table: Table) -> ColumnElement[bool]:
    """Joins windows or days to their result set, where readers get them."""
    return (table.c.result_set == result_sets.c.id) & (table.c.start < result_sets.c.serves_until)
