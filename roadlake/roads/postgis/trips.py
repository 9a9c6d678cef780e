"""Keep the trips and stops of the newest days in PostGIS. Only rows that differ are sent."""

import logging
from functools import partial

import numpy as np
import pandas as pd
import psycopg
import pyarrow as pa
from psycopg import sql

from roadlake.base.clock import day_of, to_datetime
from roadlake.base.failures import each_alone
from roadlake.base.fixes import UTC_TIME
from roadlake.base.parquet import is_in
from roadlake.base.postgres.copy import copy_rows
from roadlake.base.postgres.transactions import take_lock
from roadlake.roads.postgis.columns import as_array
from roadlake.roads.postgis.database import PostgisDatabase
from roadlake.roads.trips.days import TripDays

log = logging.getLogger(__name__)

_TABLES = {"trips": "trip_rows", "stops": "stop_rows"}
_LOCK = int.from_bytes(b"trips")
_OF_DAY = "FROM {} WHERE profile = %s AND day = %s"

# It hops from day to day in the index, and so reads no rows.
_STORED_DAYS = """
WITH RECURSIVE days AS (
    SELECT min(day) AS day FROM {0} WHERE profile = %(profile)s
    UNION ALL
    SELECT (SELECT min(day) FROM {0} WHERE profile = %(profile)s AND day > days.day)
    FROM days WHERE day IS NOT NULL
)
SELECT (extract(epoch FROM day) * 1000)::bigint FROM days WHERE day IS NOT NULL
"""


def load_trips(database: PostgisDatabase, days: TripDays, keep_days: int) -> None:
    """Older days go, and so do those that the catalog does not know."""
    with database.transaction() as connection:
        take_lock(connection, _LOCK)
        with days.lake.catalog.read() as tx:
            kept = sorted(days.versions(tx))[-keep_days:]
        for table in map(partial(sql.Identifier, "roadlake"), _TABLES.values()):
            stored = connection.execute(
                sql.SQL(_STORED_DAYS).format(table), {"profile": days.profile}
            )
            for start in {start for (start,) in stored} - set(kept):
                deleting = sql.SQL(f"DELETE {_OF_DAY}").format(table)
                connection.execute(deleting, [days.profile, to_datetime(start)])

    def load(start: int) -> None:
        with database.transaction() as connection:
            take_lock(connection, _LOCK)  # Whoever writes last has then also read last.
            day = days.at(start)
            for kind, table in _TABLES.items() if start >= min(kept, default=start) else ():
                _replace(connection, table, days.profile, start, days.read(day, kind))
        days.mark_loaded(day)
        log.info("Loaded the trips and stops of %s into PostGIS", day_of(start))

    each_alone(days.unloaded(), load)


def _replace(
    connection: psycopg.Connection, name: str, profile: str, day: int, rows: pa.Table
) -> None:
    table, ours = sql.Identifier("roadlake", name), [profile, to_datetime(day)]
    ids = pd.util.hash_pandas_object(rows.to_pandas(), index=False).to_numpy().view(np.int64)
    listing = sql.SQL(f"SELECT string_agg(int8send(id), '') {_OF_DAY}").format(table)
    [(packed,)] = connection.execute(listing, ours, binary=True)
    stored = np.frombuffer(packed or b"", ">i8").astype(np.int64)
    if len(gone := stored[~is_in(stored, ids)]):
        deleting = sql.SQL(f"DELETE {_OF_DAY} AND id = ANY(%s::bigint[])").format(table)
        connection.execute(deleting, [*ours, as_array(gone.tolist())])
    rows = rows.append_column("id", [ids]).filter(~is_in(ids, stored))
    copy_rows(
        connection, table, rows.append_column("day", pa.repeat(pa.scalar(day, UTC_TIME), len(rows)))
    )
