"""What a loader keeps beside its tables: how far it has read, and what it has set aside."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import psycopg
import pyarrow as pa
from psycopg import sql

from roadlake.base.postgres.copy import copy_rows
from roadlake.errors import ConflictError, ServiceError
from roadlake.features.tables import find_table
from roadlake.streams.records import RAW

OFFSETS, REJECTS = "roadlake_offsets", "roadlake_rejects"

#: JSON whose content is the business of the loader's source.
Bookmark = dict[str, Any]

_VERSION = 1
_RAW_NAMES = ["_source", "_partition", "_offset", "_key", "_value"]
_SETUP_LOCK = int.from_bytes(b"features")
_TABLES = """
CREATE TABLE IF NOT EXISTS {offsets} (
    loader text PRIMARY KEY,
    version integer NOT NULL,
    bookmark jsonb NOT NULL,
    moved_at timestamptz NOT NULL DEFAULT now()
);
CREATE TABLE IF NOT EXISTS {rejects} (
    loader text NOT NULL,
    source text,
    partition integer,
    "offset" bigint,
    key bytea,
    value bytea,
    reason text NOT NULL,
    rejected_at timestamptz NOT NULL DEFAULT now()
)
"""


@dataclass
class LoadedFeatures:
    #: Messages that the handlers took, which includes those that `do nothing` skipped.
    features: int = 0
    rejected: int = 0

    def add(self, other: "LoadedFeatures") -> None:
        self.features += other.features
        self.rejected += other.rejected


@dataclass(frozen=True)
class Ledger:
    """Its methods run inside the transaction that writes the rows."""

    connection: psycopg.Connection
    loader: str
    schema: str
    exists: bool

    @classmethod
    def find(cls, connection: psycopg.Connection, loader: str, schemas: list[str]) -> Self:
        """In whichever of the schemas it was begun, however the handlers are ordered now."""
        found = [
            cls(connection, loader, schema, exists=True)
            for schema in dict.fromkeys(schemas)
            if find_table(connection, schema, OFFSETS) and find_table(connection, schema, REJECTS)
        ]
        begun = [ledger for ledger in found if len(found) > 1 and ledger.bookmark()]
        return (begun or found or [cls(connection, loader, schemas[0], exists=False)])[0]

    def created(self) -> Self:
        if self.exists:
            return self
        take_setup_lock(self.connection)
        try:
            self._execute(_TABLES)
        except psycopg.errors.InsufficientPrivilege:
            schema = sql.Identifier(self.schema).as_string()
            user = sql.Identifier(self.connection.info.user).as_string()
            raise ServiceError(
                f"The database user {user} may not create {OFFSETS} and {REJECTS}.\nNothing was "
                "changed. Ask an administrator to run, in the database "
                f"{self.connection.info.dbname}: GRANT CREATE ON SCHEMA {schema} TO {user};"
            ) from None
        return type(self)(self.connection, self.loader, self.schema, exists=True)

    def bookmark(self) -> Bookmark:
        """Empty before the first load."""
        query = "SELECT version, bookmark FROM {offsets} WHERE loader = {loader}"
        version, bookmark = (self.exists and self._execute(query).fetchone()) or (_VERSION, {})
        if version > _VERSION:
            raise ServiceError(
                f"A later release wrote {self.schema}.{OFFSETS}.\nNothing was changed. "
                "Upgrade roadlake."
            )
        return dict(bookmark)

    def held_bookmark(self) -> Bookmark:
        """Nobody else can move it until the transaction ends."""
        self._execute("SELECT FROM {offsets} WHERE loader = {loader} FOR UPDATE")
        return self.bookmark()

    def move(self, old: Bookmark, new: Bookmark) -> None:
        """Compare and swap. The row's lock holds off other loaders until the transaction ends."""
        statement = (
            "UPDATE {offsets} SET bookmark = {new}, moved_at = now() "
            "WHERE loader = {loader} AND bookmark = {old}"
            if old
            else "INSERT INTO {offsets} VALUES ({loader}, {version}, {new}) ON CONFLICT DO NOTHING"
        )
        values = {"old": json.dumps(old), "new": json.dumps(new), "version": _VERSION}
        if not self._execute(statement, **values).rowcount:
            raise ConflictError("Another loader took the same records first.")

    def set_aside(self, records: pa.Table, reasons: dict[int, str]) -> None:
        rows = sorted(reasons)
        names = [name.removeprefix("_") for name in _RAW_NAMES]
        rejected = records.select(_RAW_NAMES).take(rows).rename_columns(names)
        rejected = rejected.append_column("reason", [[reasons[row] for row in rows]])
        rejected = rejected.append_column("loader", [[self.loader] * len(rows)])
        copy_rows(self.connection, sql.Identifier(self.schema, REJECTS), rejected)

    def note(self, incident: str) -> None:
        """A row with no offset tells of something that happened to the stream."""
        self._execute(
            "INSERT INTO {rejects} (loader, reason) VALUES ({loader}, {why})", why=incident
        )

    def forget_rejects(self) -> None:
        """Those that are about to be tried again."""
        self._execute("DELETE FROM {rejects} WHERE loader = {loader} AND source IS NOT NULL")

    def rejects(self, rows_at_once: int) -> Iterator[tuple[list[str], pa.Table]]:
        """The records that were set aside, each with its place in the table."""
        query = self._composed(
            'SELECT ctid::text, source, partition, "offset", key, value FROM {rejects} '
            "WHERE loader = {loader} AND source IS NOT NULL"
        )
        with self.connection.cursor("rejects") as cursor:
            cursor.execute(query)
            while rows := cursor.fetchmany(rows_at_once):
                places, *columns = zip(*rows, strict=True)
                known = dict(zip(_RAW_NAMES, map(list, columns), strict=True))
                blank = {name: [None] * len(rows) for name in RAW.names}
                yield list(places), pa.table(blank | known, schema=RAW)

    def replace_rejects(self, places: list[str], records: pa.Table, reason: str) -> None:
        if places:
            self._execute("DELETE FROM {rejects} WHERE ctid = ANY ({at}::tid[])", at=places)
        if len(records):
            self.set_aside(records, dict.fromkeys(range(len(records)), reason))

    def _execute(self, statement: str, **values: object) -> psycopg.Cursor:
        return self.connection.execute(self._composed(statement, **values))

    def _composed(self, statement: str, **values: object) -> sql.Composed:
        tables = {"offsets": OFFSETS, "rejects": REJECTS}
        names = {key: sql.Identifier(self.schema, table) for key, table in tables.items()}
        return sql.SQL(statement).format(loader=self.loader, **names, **values)


def take_setup_lock(connection: psycopg.Connection) -> None:
    """Two transactions that create the same table would otherwise collide."""
    connection.execute("SELECT pg_advisory_xact_lock(%s)", [_SETUP_LOCK])
