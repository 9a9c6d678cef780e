"""Which PostgreSQL schema holds the catalog: never `roadlake`, which users may drop.

That one is PostGIS's, and it comes first on the search path of a user of the same name.
"""

import re
from dataclasses import dataclass
from typing import Self

import psycopg
from psycopg import sql

from roadlake.base.postgres.transactions import change_tables
from roadlake.errors import SettingsError
from roadlake.lake.catalog.migrations import VERSION_TABLE, all_tables

DROPPABLE = "roadlake"
#: Stands in for it on the search path.
_STAND_IN = "roadlake_catalog"

_SCHEMAS = """
SELECT nspname, has_schema_privilege(oid, 'CREATE'),
    EXISTS (SELECT FROM pg_class WHERE relnamespace = pg_namespace.oid AND relname = %(table)s)
FROM pg_namespace WHERE nspname = ANY (%(names)s) AND has_schema_privilege(oid, 'USAGE')
ORDER BY array_position(%(names)s, nspname::text)
"""


@dataclass(frozen=True)
class Placement:
    #: Where the catalog is, if there is one, and where else it could go.
    found: str | None
    free: str | None
    may_stand_in: bool

    @classmethod
    def of(cls, connection: psycopg.Connection) -> Self:
        names = _search_path(connection)
        if DROPPABLE in names:
            names.insert(names.index(DROPPABLE), _STAND_IN)
        schemas = connection.execute(_SCHEMAS, {"table": VERSION_TABLE, "names": names}).fetchall()
        found = (name for name, _, has_catalog in schemas if has_catalog)
        free = (name for name, may, taken in schemas if may and not taken and name != DROPPABLE)
        return cls(next(found, None), next(free, None), _STAND_IN in names)


def settle(connection: psycopg.Connection) -> str:
    """Under the write lock: the catalog's schema, after moving it out of the droppable one."""
    placement = Placement.of(connection)
    if placement.found and placement.found != DROPPABLE:
        return placement.found
    try:
        schema = placement.free or _create_stand_in(connection, placement)
        if placement.found:
            change_tables(connection, "the catalog", lambda: _move(connection, schema))
    except psycopg.errors.InsufficientPrivilege:
        user = sql.Identifier(connection.info.user).as_string()
        raise SettingsError(
            f"The database user {user} may not keep the catalog outside the schema {DROPPABLE}, "
            "where DROP SCHEMA would delete it.\nAsk an administrator to run, in the database "
            f"{connection.info.dbname}: CREATE SCHEMA {_STAND_IN} AUTHORIZATION {user};"
        ) from None
    return schema


def _search_path(connection: psycopg.Connection) -> list[str]:
    """As it is set. `current_schemas` leaves out those that have been dropped."""
    [(path, user)] = connection.execute("SELECT current_setting('search_path'), current_user")
    listed = re.findall(r'"((?:[^"]|"")*)"|([^,\s]+)', path)
    names = (quoted.replace('""', '"') or bare.lower() for quoted, bare in listed)
    return [user if name == "$user" else name for name in names]


def _create_stand_in(connection: psycopg.Connection, placement: Placement) -> str:
    if not placement.may_stand_in:
        user = sql.Identifier(connection.info.user).as_string()
        raise SettingsError(
            f"The database user {user} may not create the catalog's tables.\nNothing was changed. "
            f"Ask an administrator to run, in the database {connection.info.dbname}: "
            f"CREATE SCHEMA AUTHORIZATION {user};"
        )
    connection.execute(f"CREATE SCHEMA {_STAND_IN}")
    return _STAND_IN


def _move(connection: psycopg.Connection, schema: str) -> None:
    for table in [VERSION_TABLE, *(table.name for table in all_tables())]:
        connection.execute(
            sql.SQL("ALTER TABLE IF EXISTS {} SET SCHEMA {}").format(
                sql.Identifier(DROPPABLE, table), sql.Identifier(schema)
            )
        )
