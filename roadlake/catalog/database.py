"""Connections and transactions, with the same guarantees on SQLite and PostgreSQL."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sa
from filelock import FileLock

from roadlake.catalog import migrations
from roadlake.catalog.schema import facts
from roadlake.clock import Clock, system_clock
from roadlake.errors import ServiceError

_BUSY_TIMEOUT_S = 300
_WRITE_LOCK = int.from_bytes(b"roadlake")

Item = TypeVar("Item")


class Catalog:
    """Writes take turns, so code inside `write` may read, decide and update without races."""

    def __init__(self, location: Path | str, clock: Clock = system_clock) -> None:
        """`location` is a SQLite file or a PostgreSQL URL. The schema is brought up to date."""
        self.now_ms = clock
        self._on_sqlite = isinstance(location, Path)
        self._engine = _sqlite(location) if isinstance(location, Path) else _postgresql(location)
        self.place = (
            str(location) if self._on_sqlite else self._engine.url.set(query={}).render_as_string()
        )
        with self.read() as tx:
            current = migrations.is_current(tx, self.place)
        if not current:
            with self.write() as tx:
                migrations.upgrade(tx)

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        """A consistent view that blocks no writer."""
        with self._transaction(
            sqlite="BEGIN", postgresql="SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY"
        ) as tx:
            yield tx

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """Keep it short: no file or network work belongs inside."""
        with self._transaction(
            sqlite="BEGIN IMMEDIATE", postgresql=f"SELECT pg_advisory_xact_lock({_WRITE_LOCK})"
        ) as tx:
            yield tx

    def wipe_log(self) -> None:
        """Empty SQLite's write-ahead log, where deleted rows live on. Pages are wiped anyway."""
        if self._on_sqlite:
            with self._engine.connect() as connection:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _transaction(self, sqlite: str, postgresql: str) -> Iterator[sa.Connection]:
        try:
            with self._engine.begin() as tx:
                tx.exec_driver_sql(sqlite if self._on_sqlite else postgresql)
                yield tx
        except sa.exc.IntegrityError:
            raise
        except sa.exc.DBAPIError as error:
            cause = str(error.orig).strip().partition("\n")[0]
            raise ServiceError(
                f"The catalog at {self.place} failed: {cause}\n"
                "What was committed is safe. Check the database and the `catalog` setting."
            ) from None


def _sqlite(path: Path) -> sa.Engine:
    path.parent.mkdir(parents=True, exist_ok=True)
    engine = sa.create_engine(
        sa.URL.create("sqlite", database=str(path)),
        # We send BEGIN ourselves: the driver's would come late and could not be IMMEDIATE.
        connect_args={"timeout": _BUSY_TIMEOUT_S, "isolation_level": None},
        hide_parameters=True,
    )

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        # Switching to WAL ignores the busy timeout, so first openers must take turns.
        with FileLock(path.with_suffix(".lock")):
            connection.execute("PRAGMA journal_mode=WAL")
        connection.execute("PRAGMA synchronous=FULL")
        connection.execute("PRAGMA secure_delete=ON")

    return engine


def _postgresql(url: str) -> sa.Engine:
    return sa.create_engine(
        sa.make_url(url).set(drivername="postgresql+psycopg"),
        connect_args={"connect_timeout": 10},
        # A writer must see what was committed while it waited for the lock.
        isolation_level="READ COMMITTED",
        pool_pre_ping=True,
        hide_parameters=True,
    )


def in_chunks(items: Sequence[Item], size: int = 500) -> Iterator[list[Item]]:
    """Databases limit the number of parameters in a statement."""
    remaining = iter(items)
    while chunk := list(islice(remaining, size)):
        yield chunk


def insert_rows(tx: sa.Connection, table: sa.Table, rows: list[dict[str, Any]]) -> None:
    if rows:
        tx.execute(table.insert(), rows)


def get_fact(tx: sa.Connection, name: str) -> str | None:
    return tx.scalar(sa.select(facts.c.value).where(facts.c.name == name))


def set_fact(tx: sa.Connection, name: str, value: str) -> None:
    tx.execute(facts.delete().where(facts.c.name == name))
    tx.execute(facts.insert().values(name=name, value=value))
