"""A catalog's rows in a SQLite file, whatever database they came from.

The file has no keys or indexes, which would double its size. It names the revision of its schema,
so the ordinary migrations open one that an earlier release wrote.
"""

import sqlite3
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path

import sqlalchemy as sa

from roadlake.base.engines import new_engine
from roadlake.errors import DamagedFileError, ServiceError
from roadlake.lake.catalog import migrations
from roadlake.lake.catalog.database import insert_rows
from roadlake.lake.catalog.schema import facts

_ROWS_AT_ONCE = 10_000
_version = sa.Table(migrations.VERSION_TABLE, sa.MetaData(), sa.Column("version_num", sa.Text))


@contextmanager
def place_for_copy() -> Iterator[Path]:
    """A file in a temporary folder of its own."""
    try:
        with tempfile.TemporaryDirectory(prefix="roadlake-") as folder:
            yield Path(folder, "catalog.sqlite")
    except OSError as error:
        raise ServiceError(
            f"No temporary copy of the catalog can be made: {error}.\n"
            "Nothing was changed. Free some space, or set TMPDIR to a folder that has more."
        ) from None


def write_copy(
    source: sa.Connection, tables: Sequence[sa.Table], path: Path, without_fact: str
) -> None:
    with _writing(path) as target:
        target.executescript("PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF")
        for table in [_version, *tables]:
            target.execute(f"CREATE TABLE {table.name} ({_quoted(table.c.keys())})")
            insert = f"INSERT INTO {table.name} VALUES ({', '.join('?' * len(table.c))})"
            # JSON goes as its text, which saves parsing it.
            values = (sa.cast(c, sa.Text) if isinstance(c.type, sa.JSON) else c for c in table.c)
            query = sa.select(*values).where(_but(table, without_fact))
            for rows in source.execute(
                query.execution_options(yield_per=_ROWS_AT_ONCE)
            ).partitions():
                target.executemany(insert, map(tuple, rows))


@contextmanager
def opened_copy(path: Path, place: str) -> Iterator[tuple[sa.Connection, list[str]]]:
    """In today's schema, with the names of the tables that it holds. It adds a file beside it."""
    try:
        with _opened(path) as tx:
            held = sa.inspect(tx).get_table_names()
            is_current = migrations.is_current(tx, place)
            revision = tx.execute(_version.select()).scalar_one()
    except sa.exc.DatabaseError:
        raise DamagedFileError(place, "it holds no catalog") from None
    with _opened(path if is_current else _migrated(path, revision, held)) as tx:
        yield tx, held


def restore_tables(
    source: sa.Connection, tables: Sequence[sa.Table], target: sa.Connection, without_fact: str
) -> None:
    for table in tables:
        target.execute(table.delete().where(_but(table, without_fact)))
        query = table.select().where(_but(table, without_fact))
        found = source.execute(query.execution_options(yield_per=_ROWS_AT_ONCE))
        for rows in found.mappings().partitions():
            insert_rows(target, table, [dict(row) for row in rows])


def _migrated(copy: Path, revision: str, tables: list[str]) -> Path:
    """Migrations expect the keys and indexes of their time."""
    with _opened(path := copy.with_suffix(".migrated")) as tx:
        migrations.upgrade(tx, revision)
    with _writing(path) as target:
        target.execute("ATTACH ? AS copy", [str(copy)])
        for table in tables:
            described = target.execute(f"SELECT * FROM copy.{table} LIMIT 0").description
            names = _quoted([name for name, *_ in described])
            target.execute(f"DELETE FROM main.{table}")
            target.execute(f"INSERT INTO main.{table} ({names}) SELECT {names} FROM copy.{table}")
    with _opened(path) as tx:
        migrations.upgrade(tx)
    return path


@contextmanager
def _writing(path: Path) -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(path)) as connection, connection:
            yield connection
    except sqlite3.OperationalError as error:  # It must not pass for one of the catalog itself.
        raise OSError(str(error)) from None


def _opened(path: Path) -> AbstractContextManager[sa.Connection]:
    url = sa.URL.create("sqlite", database=str(path))
    return new_engine(url, poolclass=sa.NullPool, hide_parameters=True).begin()


def _but(table: sa.Table, fact: str) -> sa.ColumnElement[bool]:
    return table.c.name != fact if table.name == facts.name else sa.true()


def _quoted(names: Sequence[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)
