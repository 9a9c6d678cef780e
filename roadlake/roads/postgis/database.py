"""Load maps, speeds and matched traces into PostGIS, behind the views that people read."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import psycopg
import pyarrow as pa
from psycopg import sql

from roadlake.base.clock import day_of, to_datetime
from roadlake.base.postgres.connection import connect, transaction
from roadlake.base.postgres.transactions import take_lock
from roadlake.errors import ConflictError, ServiceError
from roadlake.lake.ownership.claims import Ownership
from roadlake.roads.changes import Change
from roadlake.roads.postgis import partitions
from roadlake.roads.postgis.columns import as_array, copy_into
from roadlake.roads.postgis.ownership import check_heir, claim_schema, hold_schema
from roadlake.roads.postgis.schema import first_value, prepare_schema
from roadlake.roads.postgis.windows import replace_rows, stored_counters
from roadlake.settings.choices import VehicleProfile, of_profile

log = logging.getLogger(__name__)

_SEGMENTS_AT_ONCE = 50_000
_MAP_ERRORS_LOCK = int.from_bytes(b"errors")
_SHOWN_LOCK = int.from_bytes(b"shown")

_MISSING_SEGMENTS = """
SELECT array_agg(wanted) FROM unnest(%s::integer[]) AS wanted
WHERE NOT EXISTS (SELECT FROM roadlake.segments WHERE map_key = %s AND segment = wanted)
"""

_IS_SHOWN = """
SELECT activated_at > %s OR (activated_at, set_key) = (%s, %s)
FROM roadlake.shown WHERE profile = %s AND until = 'infinity'
"""

_SHOW = """
INSERT INTO roadlake.shown VALUES (%s, %s, %s, %s, coalesce(%s, 'infinity'::timestamptz), %s)
"""

_HIDE_GONE_PROFILES = """
DELETE FROM roadlake.shown WHERE profile <> 'car'
AND NOT EXISTS (SELECT FROM unnest(%s::text[]) AS graph WHERE split_part(graph, '_', 2) = profile)
RETURNING profile
"""

_DROP_GONE_TRIPS = """
WITH gone AS (DELETE FROM roadlake.trip_rows WHERE profile = %(profile)s)
DELETE FROM roadlake.stop_rows WHERE profile = %(profile)s
"""

_OTHER_SETS = """
SELECT result_set FROM roadlake.result_sets
WHERE result_set <> ALL(%s) AND set_key NOT IN (SELECT set_key FROM roadlake.shown)
"""

_DROP_EMPTY_SETS = """
DELETE FROM roadlake.result_sets AS sets WHERE result_set = ANY(%s)
AND NOT EXISTS (SELECT FROM roadlake.windows WHERE set_key = sets.set_key)
"""

_DROP_OTHER_MAPS = """
WITH gone AS (
    DELETE FROM roadlake.maps WHERE map_id <> ALL(%s)
    AND map_key NOT IN (SELECT map_key FROM roadlake.result_sets) RETURNING map_key
), pairs AS (
    DELETE FROM roadlake.map_pairs USING gone WHERE map_key IN (old_map_key, new_map_key)
    RETURNING pair_key
), overlaps_gone AS (
    DELETE FROM roadlake.crosswalk_rows WHERE pair_key IN (SELECT pair_key FROM pairs)
)
DELETE FROM roadlake.segments WHERE map_key IN (SELECT map_key FROM gone)
"""


@dataclass(frozen=True)
class Loaded:
    """What a load wrote. Windows that were already newer are not counted."""

    windows: int
    speed_rows: int
    trace_rows: int


class Shown(NamedTuple):
    result_set: str
    map_id: str
    #: Where the next one takes over. None for that of the newest days.
    until_ms: int | None = None


class PostgisDatabase:
    """One project's `roadlake` schema, made on first use. Each call is one transaction."""

    identity: str
    """Random, and made with the schema: it changes when the database has lost what was loaded."""

    def __init__(
        self, url: str, project_id: str, confirm_owner: Callable[[], None] = lambda: None
    ) -> None:
        """`confirm_owner` raises once the project's catalog has lost its storage."""
        self._confirm_owner = confirm_owner
        self._url = url
        self._project_id = project_id

    def __enter__(self) -> Self:
        self._connection = connect(self._url)
        try:
            with transaction(self._connection, self._url):
                prepare_schema(self._connection, self._project_id)
                claim_schema(self._connection, self._project_id)
                self.identity = first_value(self._connection, "SELECT identity FROM roadlake.state")
        except BaseException:
            self._connection.close()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self._connection.close()

    def load_segments(
        self, map_id: str, segments: np.ndarray, describe: Callable[[np.ndarray], pa.Table]
    ) -> None:
        """Store those of a map's directed segments that are not there yet."""
        segments, loaded = np.unique(segments), 0
        for first in range(0, len(segments) or 1, _SEGMENTS_AT_ONCE):
            with self.transaction() as connection:
                map_key = self._lock_map(map_id)
                wanted = as_array(segments[first : first + _SEGMENTS_AT_ONCE].tolist())
                if missing := first_value(connection, _MISSING_SEGMENTS, wanted, map_key):
                    copy_into(connection, "segments", describe(np.array(missing)), map_key=map_key)
                    log.info(
                        "Loaded %d road segments into PostGIS", loaded := loaded + len(missing)
                    )
        if 2 * loaded > len(segments):  # The server would notice by itself, but minutes later.
            with self.transaction() as connection:
                connection.execute("ANALYZE roadlake.segments")

    def counters(self, result_set: str, starts: Iterable[int]) -> dict[int, int]:
        """Those from which the stored windows were made."""
        with self.transaction() as connection:
            query = "SELECT set_key FROM roadlake.result_sets WHERE result_set = %s"
            return stored_counters(connection, first_value(connection, query, result_set), starts)

    def replace_windows(
        self,
        result_set: str,
        map_id: str,
        counters: dict[int, int],
        speeds: pa.Table,
        traces: Iterable[pa.Table],
        changes: Mapping[int, Change] | None = None,
    ) -> Loaded:
        """Make these rows the content of the windows in `counters`, all of one UTC day.

        `counters` maps a window's start, in epoch milliseconds, to the counter that its results
        were made from. A window that is stored with a higher counter is left as it is. One that is
        in `changes` keeps the rows of all other segments and vehicles.
        """
        if len(set(map(day_of, counters))) > 1:
            raise ValueError("the windows of one load must lie in one UTC day")
        with self.transaction() as connection:
            if self._map_key(map_id) is None:
                raise ConflictError(f"PostGIS holds no segments of the map {map_id}.")
            set_key = self._register_set(result_set, map_id)
            self._lock_set(result_set)
            return Loaded(
                *replace_rows(connection, set_key, counters, speeds, traces, changes or {})
            )

    def has_crosswalk(self, old_map: str, new_map: str) -> bool:
        with self.transaction() as connection:
            known = "SELECT 1 FROM roadlake.map_pairs WHERE (old_map_key, new_map_key) = (%s, %s)"
            return bool(first_value(connection, known, *map(self._map_key, (old_map, new_map))))

    def load_crosswalk(self, old_map: str, new_map: str, rows: pa.Table) -> None:
        """Store how two maps overlap, unless that is there already."""
        with self.transaction() as connection:
            if pair_key := first_value(
                connection,
                "INSERT INTO roadlake.map_pairs (old_map_key, new_map_key) VALUES (%s, %s) "
                "ON CONFLICT DO NOTHING RETURNING pair_key",
                *map(self._register_map, (old_map, new_map)),
            ):
                copy_into(connection, "crosswalk_rows", rows, pair_key=pair_key)

    def replace_map_errors(self, result_set: str, errors: pa.Table) -> None:
        errors = errors.append_column("id", [np.arange(1, len(errors) + 1)])
        errors = errors.append_column("result_set", pa.repeat(result_set, len(errors)))
        with self.transaction() as connection:
            take_lock(connection, _MAP_ERRORS_LOCK)
            connection.execute("DELETE FROM roadlake.map_error_rows")
            copy_into(connection, "map_error_rows", errors)

    def activate(
        self, lineup: Sequence[Shown], at: int = 0, profile: VehicleProfile = "car"
    ) -> None:
        """Make the views show these result sets, in one step, unless later ones are shown."""
        with self.transaction() as connection:
            graphs = [of_profile(each.map_id, profile) for each in lineup]
            keys = list(map(self._register_set, [each.result_set for each in lineup], graphs))
            is_shown = partial(first_value, connection, _IS_SHOWN, at, at, keys[-1], profile)
            if is_shown():
                return
            take_lock(connection, _SHOWN_LOCK)
            if is_shown():
                return
            connection.execute("DELETE FROM roadlake.shown WHERE profile = %s", [profile])
            for (_, map_id, until_ms), key, graph in zip(lineup, keys, graphs, strict=True):
                until = None if until_ms is None else to_datetime(until_ms)
                connection.execute(_SHOW, [key, self._map_key(graph), profile, map_id, until, at])
            connection.execute("ANALYZE roadlake.shown")  # The server would not, for so few rows.

    def keep_days(self, result_set: str, oldest_day: date) -> None:
        """Drop the days before `oldest_day`. While the tables are in use, a later call does it."""
        with self.transaction():
            set_key = self._lock_set(result_set)
            if set_key is None:
                return
            days = partitions.stored_days(self._connection, set_key)
            if not (expired := [day for day in days if day < oldest_day]):
                return
            for table in ("windows", "latest_rows"):
                self._connection.execute(
                    f"DELETE FROM roadlake.{table} WHERE set_key = %s AND window_start < %s",
                    [set_key, partitions.midnight(oldest_day)],
                )
            try:
                partitions.drop_days(self._connection, set_key, expired)
            except psycopg.errors.LockNotAvailable:
                log.warning("PostGIS is in use; %d old days stay until a later run", len(expired))
                raise psycopg.Rollback from None

    def keep_only(self, maps_of_sets: dict[str, str]) -> None:
        """Drop all other result sets and maps, except what the views show."""
        with self.transaction():
            hidden = self._connection.execute(_HIDE_GONE_PROFILES, [list(maps_of_sets.values())])
            for (profile,) in hidden.fetchall():
                self._connection.execute(_DROP_GONE_TRIPS, {"profile": profile})
            others = self._connection.execute(_OTHER_SETS, [list(maps_of_sets)]).fetchall()
        for (result_set,) in others:
            self.keep_days(result_set, date.max)
        with self.transaction():
            self._connection.execute(_DROP_EMPTY_SETS, [[result_set for (result_set,) in others]])
            self._connection.execute(_DROP_OTHER_MAPS, [list(maps_of_sets.values())])

    @contextmanager
    def transaction(self) -> Iterator[psycopg.Connection]:
        """As the schema's owner, or not at all."""
        self._confirm_owner()
        with transaction(self._connection, self._url):
            hold_schema(self._connection, self._project_id)
            yield self._connection

    def _map_key(self, map_id: str) -> int | None:
        query = "SELECT map_key FROM roadlake.maps WHERE map_id = %s"
        return first_value(self._connection, query, map_id)

    def _register_map(self, map_id: str) -> int:
        if self._map_key(map_id) is None:
            adding = "INSERT INTO roadlake.maps (map_id) VALUES (%s) ON CONFLICT DO NOTHING"
            self._connection.execute(adding, [map_id])
        if (map_key := self._map_key(map_id)) is None:
            raise ConflictError(f"The map {map_id} was removed from PostGIS meanwhile.")
        return map_key

    def _lock_map(self, map_id: str) -> int:
        map_key = self._register_map(map_id)
        locking = "SELECT FROM roadlake.maps WHERE map_key = %s FOR NO KEY UPDATE"
        self._connection.execute(locking, [map_key])
        return map_key

    def _register_set(self, result_set: str, map_id: str) -> int:
        map_key = self._register_map(map_id)
        query = "SELECT set_key FROM roadlake.result_sets WHERE result_set = %s AND map_key = %s"
        if set_key := first_value(self._connection, query, result_set, map_key):
            return set_key
        self._connection.execute(
            "INSERT INTO roadlake.result_sets (result_set, map_key) VALUES (%s, %s) "
            "ON CONFLICT DO NOTHING",
            [result_set, map_key],
        )
        if set_key := first_value(self._connection, query, result_set, map_key):
            return set_key
        raise ValueError(f"the result set {result_set} belongs to another map than {map_id}")

    def _lock_set(self, result_set: str) -> int | None:
        """Writers of one set take turns. Readers, `activate` and other sets don't wait."""
        query = "SELECT set_key FROM roadlake.result_sets WHERE result_set = %s FOR NO KEY UPDATE"
        return first_value(self._connection, query, result_set)


def open_database(url: str, ownership: Ownership) -> PostgisDatabase:
    ownership.confirm()
    return PostgisDatabase(url, ownership.project_id, ownership.confirm)


def check_database(url: str, project_id: str | None = None) -> None:
    """Raise what a load would, by rehearsing the set-up in a transaction that is rolled back."""
    with connect(url) as connection, transaction(connection, url, keep=False):
        prepare_schema(connection, project_id or "")
        if project_id:
            check_heir(connection, project_id)
        connection.execute("UPDATE roadlake.state SET version = version WHERE false")
        # Only a table's owner may add partitions; grants are not enough.
        owner = first_value(
            connection,
            "SELECT relowner::regrole::text FROM pg_class "
            "WHERE oid = 'roadlake.speed_rows'::regclass AND NOT pg_has_role(relowner, 'USAGE')",
        )
        if owner:
            user = sql.Identifier(connection.info.user).as_string()
            raise ServiceError(
                f"The tables of the schema roadlake belong to {owner}.\nConnect as that user, or "
                f"ask an administrator to run: GRANT {owner} TO {user};"
            )
