"""Replace the speeds and traces of some windows of one day, whole or in part."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

import psycopg
import pyarrow as pa

from roadlake.base.clock import to_datetime, to_ms
from roadlake.base.parquet import Among, is_among
from roadlake.errors import ConflictError
from roadlake.roads.changes import Change
from roadlake.roads.postgis import partitions
from roadlake.roads.postgis.columns import as_array, copy_into

_CLAIM_WINDOWS = """
INSERT INTO roadlake.windows (set_key, window_start, counter)
SELECT %s, * FROM unnest(%s::timestamptz[], %s::bigint[])
ON CONFLICT (set_key, window_start) DO UPDATE SET counter = excluded.counter
WHERE windows.counter <= excluded.counter
RETURNING window_start
"""

_IN_WINDOWS = "set_key = %(set_key)s AND window_start = ANY(%(windows)s)"

# A segment whose newest row was replaced falls back on whatever is newest now.
_LOOK_UP_LATEST = """
INSERT INTO roadlake.latest_rows
SELECT newest.* FROM unnest(%(segments)s::integer[]) AS lost (segment), LATERAL (
    SELECT window_start, set_key, segment, distance_m, duration_s, traversals, vehicles,
        carried_over
    FROM roadlake.speed_rows WHERE set_key = %(set_key)s AND segment = lost.segment
    ORDER BY window_start DESC LIMIT 1
) AS newest
"""

_ADVANCE_LATEST = """
INSERT INTO roadlake.latest_rows
SELECT DISTINCT ON (segment)
    window_start, set_key, segment, distance_m, duration_s, traversals, vehicles, carried_over
FROM roadlake.speed_rows WHERE {}
ORDER BY segment DESC, window_start DESC
ON CONFLICT (set_key, segment) DO UPDATE
SET (window_start, distance_m, duration_s, traversals, vehicles, carried_over) = (
    excluded.window_start, excluded.distance_m, excluded.duration_s,
    excluded.traversals, excluded.vehicles, excluded.carried_over)
WHERE latest_rows.window_start < excluded.window_start
"""

#: Conditions on the rows of speeds and of traces, and their parameters.
_Scope = tuple[str, str, dict[str, Any]]


def stored_counters(
    connection: psycopg.Connection, set_key: int | None, starts: Iterable[int]
) -> dict[int, int]:
    query = f"SELECT window_start, counter FROM roadlake.windows WHERE {_IN_WINDOWS}"
    found = connection.execute(query, {"set_key": set_key, "windows": _times(starts)})
    return {to_ms(start): counter for start, counter in found}


def replace_rows(
    connection: psycopg.Connection,
    set_key: int,
    counters: Mapping[int, int],
    speeds: pa.Table,
    traces: Iterable[pa.Table],
    changes: Mapping[int, Change],
) -> tuple[int, int, int]:
    """Inside a transaction that has the set's lock. Returns the windows, speeds and traces."""
    stored = stored_counters(connection, set_key, changes)
    if any(stored.get(start, 0) < change.after for start, change in changes.items()):
        raise ConflictError("PostGIS has lost rows that this load builds on.")
    claims = connection.execute(_CLAIM_WINDOWS, [set_key, _times(counters), [*counters.values()]])
    if not (starts := [to_ms(start) for (start,) in claims]):
        return 0, 0, 0
    execute, day = connection.execute, to_datetime(starts[0]).date()
    execute("SET LOCAL jit = off")  # Compiling for many partitions outlasts the work.
    if day not in partitions.stored_days(connection, set_key):
        partitions.add_day(connection, set_key, day)

    def copy(table: str, rows: pa.Table) -> int:
        if not is_among(rows, Among("window_start", list(counters))).all():
            raise ValueError("every row's window needs a counter")
        if len(starts) < len(counters):
            rows = rows.filter(is_among(rows, Among("window_start", starts)))
        copy_into(connection, table, rows, set_key=set_key)
        return len(rows)

    scopes = _scopes(set_key, starts, changes)
    for of_speeds, of_traces, values in scopes:
        execute(f"DELETE FROM roadlake.speed_rows WHERE {of_speeds}", values)
        execute(f"DELETE FROM roadlake.trace_rows WHERE {of_traces}", values)
    counts = len(starts), copy("speed_rows", speeds), sum(copy("trace_rows", t) for t in traces)
    for of_speeds, _, values in scopes:
        deleting = f"DELETE FROM roadlake.latest_rows WHERE {of_speeds} RETURNING segment"
        query = f"WITH lost AS ({deleting}) SELECT array_agg(segment)::text FROM lost"
        [(lost,)] = execute(query, values)
        if lost:
            execute(_LOOK_UP_LATEST, {"set_key": set_key, "segments": lost})
        execute(_ADVANCE_LATEST.format(of_speeds), values)
    return counts


def _scopes(set_key: int, starts: list[int], changes: Mapping[int, Change]) -> list[_Scope]:
    scopes: list[_Scope] = []
    if whole := [start for start in starts if start not in changes]:
        scopes.append((_IN_WINDOWS, _IN_WINDOWS, {"set_key": set_key, "windows": _times(whole)}))
    of_speeds = f"{_IN_WINDOWS} AND segment = ANY(%(segments)s::integer[])"
    of_traces = f"{_IN_WINDOWS} AND vehicle_id = ANY(%(vehicles)s::text[])"
    for start in changes.keys() & starts:
        values = {"set_key": set_key, "windows": _times([start])}
        values["segments"] = as_array(changes[start].segments)
        values["vehicles"] = [id.replace("\0", "\ufffd") for id in changes[start].vehicles]
        scopes.append((of_speeds, of_traces, values))
    return scopes


def _times(starts: Iterable[int]) -> list[datetime]:
    return list(map(to_datetime, starts))
