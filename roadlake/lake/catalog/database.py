"""Connections and transactions, with the same guarantees on SQLite and PostgreSQL."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import sqlalchemy as sa
from sqlalchemy.sql.dml import ReturningUpdate

from roadlake.base import locks
from roadlake.base.clock import Clock, system_clock
from roadlake.errors import ServiceError, SettingsError
from roadlake.lake.catalog.schema import facts
from roadlake.lake.catalog.sqlite import SqliteCatalog

if TYPE_CHECKING:
    from roadlake.lake.catalog.postgresql import PostgresqlCatalog

Item = TypeVar("Item")


class Catalog:
    """Writes take turns, so code inside `write` may read, decide and update without races."""

    def __init__(self, location: Path | str, clock: Clock = system_clock) -> None:
        """`location` is a SQLite file or a PostgreSQL URL. The schema is brought up to date."""
        self.now_ms = clock
        self._backend = _backend_for(location)
        self.place = self._backend.place
        self.is_read_only = isinstance(self._backend, SqliteCatalog) and self._backend.is_read_only
        with self._explained():
            self._backend.bring_up_to_date()

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        """A consistent view that blocks no writer."""
        with self._explained(), self._backend.reading() as tx:
            yield tx

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """Keep it short: no file or network work belongs inside."""
        self._refuse_if_read_only()
        with self._explained(), self._backend.writing() as tx:
            yield tx

    def rows(self, query: sa.Select) -> list[sa.Row]:
        """A read of one query, as are the next two. Several that must agree need `read`."""
        with self.read() as tx:
            return list(tx.execute(query))

    def values(self, query: sa.Select) -> list[Any]:
        return [row[0] for row in self.rows(query)]

    def fact(self, name: str) -> str | None:
        with self.read() as tx:
            return get_fact(tx, name)

    def change(self, statement: sa.Executable) -> None:
        """A write of one statement."""
        with self.write() as tx:
            tx.execute(statement)

    @contextmanager
    def turn(self, job: str) -> Iterator[None]:
        """Let one process at a time do a job. A turn ends with its process, however that ends."""
        self._refuse_if_read_only()
        with self._explained(), self._backend.turn(job):
            yield

    def check_writes(self) -> None:
        """Raise unless a writer would get its turn within a few seconds. Nothing is written."""
        self._refuse_if_read_only()
        with self._explained():
            if not self._backend.could_write(locks.beat_s()):
                raise ServiceError(
                    f"Writes to the catalog at {self.place} are held up by another process.\n"
                    "If this lasts, look for one that is frozen, and resume it or end it."
                )

    def wipe_log(self) -> None:
        """Empty SQLite's write-ahead log, where deleted rows live on. Pages are wiped anyway."""
        if isinstance(self._backend, SqliteCatalog):
            with self._backend.engine.connect() as connection:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        self._backend.engine.dispose()

    def _refuse_if_read_only(self) -> None:
        if self.is_read_only:
            raise SettingsError(
                "This project is read-only, so it can be queried and verified, and no more.\n"
                "Nothing was changed. Copy it to a folder that can be written to."
            )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sa.exc.IntegrityError:
            raise
        except (sa.exc.DBAPIError, self._backend.driver_error) as error:
            cause = str(getattr(error, "orig", error)).strip().partition("\n")[0]
            raise ServiceError(
                f"The catalog at {self.place} failed: {cause}\n"
                "What was committed is safe. Check the database and the `catalog` setting."
            ) from None


def _backend_for(location: Path | str) -> "SqliteCatalog | PostgresqlCatalog":
    if isinstance(location, Path):
        return SqliteCatalog(location)
    from roadlake.lake.catalog.postgresql import PostgresqlCatalog  # Its driver is slow to import.

    return PostgresqlCatalog(location)


def in_chunks(items: Sequence[Item], size: int = 500) -> Iterator[list[Item]]:
    """Databases limit the number of parameters in a statement."""
    return (list(items[first : first + size]) for first in range(0, len(items), size))


def rows_among(
    tx: sa.Connection, query: sa.Select | ReturningUpdate, column: sa.Column, wanted: Sequence[Any]
) -> list[sa.Row]:
    """The query's rows whose column has one of any number of values."""
    return [row for some in in_chunks(wanted) for row in tx.execute(query.where(column.in_(some)))]


def insert_rows(tx: sa.Connection, table: sa.Table, rows: list[dict[str, Any]]) -> None:
    if rows:
        tx.execute(table.insert(), rows)


def get_fact(tx: sa.Connection, name: str) -> str | None:
    return tx.scalar(sa.select(facts.c.value).where(facts.c.name == name))


def set_fact(tx: sa.Connection, name: str, value: str) -> None:
    tx.execute(facts.delete().where(facts.c.name == name))
    tx.execute(facts.insert().values(name=name, value=value))
