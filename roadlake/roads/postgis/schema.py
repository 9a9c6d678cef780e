"""Create the `roadlake` schema, or bring it up to this release's version."""

import uuid
from functools import partial
from importlib import resources
from typing import Any

import psycopg
from psycopg import sql

from roadlake.base.postgres.transactions import change_tables, take_lock
from roadlake.errors import ServiceError

# A schema's version is the number of these that it has had. Append; never edit one.
_MIGRATIONS = [f"schema_{number}.sql" for number in range(1, 8)]
_SETUP_LOCK = int.from_bytes(b"postgis")


def prepare_schema(connection: psycopg.Connection, project_id: str) -> None:
    """Run inside a transaction. Takes no lock when the schema is up to date."""
    if _version(connection) < len(_MIGRATIONS):
        take_lock(connection, _SETUP_LOCK)
        _migrate(connection, project_id)


def first_value(connection: psycopg.Connection, query: str, *parameters: object) -> Any:
    row = connection.execute(query, parameters).fetchone()
    return row[0] if row else None


def _version(connection: psycopg.Connection) -> int:
    if not first_value(
        connection, "SELECT 1 FROM pg_tables WHERE schemaname = 'roadlake' AND tablename = 'state'"
    ):
        return 0
    version: int = first_value(connection, "SELECT version FROM roadlake.state")
    if version > len(_MIGRATIONS):
        raise ServiceError(
            f"The PostGIS schema roadlake has version {version}, and this release knows up to "
            f"{len(_MIGRATIONS)}.\nNothing was changed. Upgrade roadlake."
        )
    return version


def _migrate(connection: psycopg.Connection, project_id: str) -> None:
    version = _version(connection)  # Whoever held the lock may have done the work.
    if version == 0:
        _refuse_narrow_encoding(connection)
        _create_extension(connection)
        _create_schema(connection)
    # Hosted databases often keep the extension in a schema that is off the search path.
    connection.execute(
        "SELECT set_config('search_path', extnamespace::regnamespace::text, true) "
        "FROM pg_extension WHERE extname = 'postgis'"
    )
    for name in _MIGRATIONS[version:]:
        script = resources.files(__package__).joinpath(name).read_bytes()
        change_tables(connection, "the schema roadlake", partial(connection.execute, script))
    connection.execute(
        "INSERT INTO roadlake.state (version, project_id, identity) VALUES (%s, %s, %s) "
        "ON CONFLICT (only_row) DO UPDATE SET version = excluded.version",
        [len(_MIGRATIONS), project_id, uuid.uuid4().hex],
    )


def _refuse_narrow_encoding(connection: psycopg.Connection) -> None:
    encoding = connection.info.parameter_status("server_encoding")
    if encoding not in ("UTF8", "SQL_ASCII"):
        raise ServiceError(
            f"The database {connection.info.dbname} is encoded in {encoding}, which cannot hold "
            "every road name.\nNothing was changed. Use a database created with ENCODING 'UTF8'."
        )


def _create_extension(connection: psycopg.Connection) -> None:
    if not first_value(connection, "SELECT 1 FROM pg_available_extensions WHERE name = 'postgis'"):
        raise ServiceError(
            "PostGIS is not installed on the database server.\nNothing was changed. Ask an "
            f"administrator to install it and to run, in the database {connection.info.dbname}: "
            "CREATE EXTENSION postgis;"
        )
    try:
        connection.execute("CREATE EXTENSION IF NOT EXISTS postgis")
    except psycopg.errors.InsufficientPrivilege:
        raise _ask_administrator(
            connection, "create the PostGIS extension", "CREATE EXTENSION postgis"
        ) from None


def _create_schema(connection: psycopg.Connection) -> None:
    user = sql.Identifier(connection.info.user).as_string()
    may_fill = first_value(
        connection,
        "SELECT has_schema_privilege(oid, 'CREATE') AND has_schema_privilege(oid, 'USAGE') "
        "FROM pg_namespace WHERE nspname = 'roadlake'",
    )
    if may_fill is None:
        try:
            connection.execute("CREATE SCHEMA roadlake")
        except psycopg.errors.InsufficientPrivilege:
            raise _ask_administrator(
                connection, "create a schema", f"CREATE SCHEMA roadlake AUTHORIZATION {user}"
            ) from None
    elif not may_fill:
        raise _ask_administrator(
            connection,
            "create tables in the schema roadlake",
            f"GRANT USAGE, CREATE ON SCHEMA roadlake TO {user}",
        )


def _ask_administrator(connection: psycopg.Connection, action: str, remedy: str) -> ServiceError:
    return ServiceError(
        f"The database user {connection.info.user} may not {action}.\nNothing was changed. Ask an "
        f"administrator to run, in the database {connection.info.dbname}: {remedy};"
    )
