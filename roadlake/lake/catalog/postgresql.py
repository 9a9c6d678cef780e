"""A catalog in PostgreSQL."""

import logging
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, cast

import psycopg
import sqlalchemy as sa
from psycopg import sql

from roadlake.base.engines import new_engine
from roadlake.base.postgres.transactions import (
    change_tables,
    connection_options,
    ended_if_frozen,
    got_lock,
    take_lock,
)
from roadlake.errors import RoadlakeError
from roadlake.lake.catalog import migrations
from roadlake.lake.catalog.placement import DROPPABLE, Placement, settle

log = logging.getLogger(__name__)

_CONNECT_TIMEOUT_S = 10
_WRITE_LOCK = int.from_bytes(b"roadlake")
_turns: ContextVar[tuple[sa.Connection, ...]] = ContextVar("turns", default=())


class PostgresqlCatalog:
    driver_error: type[Exception] = psycopg.Error

    def __init__(self, url: str) -> None:
        address = sa.make_url(url).set(drivername="postgresql+psycopg")
        _, given = address.get_dialect()().create_connect_args(address)
        self._options: dict[str, Any] = connection_options(dict(given), _CONNECT_TIMEOUT_S)
        self.engine = new_engine(
            address,
            connect_args=self._options,
            # A writer must see what was committed while it waited for the lock.
            isolation_level="READ COMMITTED",
            pool_pre_ping=True,
            hide_parameters=True,
        )
        self.place = address.set(query={}).render_as_string()
        self._schema = ""

    def bring_up_to_date(self) -> None:
        with self.engine.begin() as tx:
            self._schema = Placement.of(_driver(tx)).found or ""
        if self._schema in ("", DROPPABLE):
            self._settle()
        with self.reading() as tx:
            if migrations.is_current(tx, self.place):
                return
        with self.writing() as tx:
            change_tables(_driver(tx), "the catalog", lambda: _upgrade(tx))

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        with self.engine.begin() as tx:
            tx.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
            self._use_schema(tx)
            yield tx

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        with self._holding(_WRITE_LOCK) as tx:
            self._use_schema(tx)
            yield tx
            for turn in _turns.get():
                turn.exec_driver_sql("SELECT")  # Fails if the turn was lost while frozen.

    def could_write(self, wait_s: float) -> bool:
        with self._transaction() as tx:
            return got_lock(_driver(tx), _WRITE_LOCK, wait_s)

    @contextmanager
    def turn(self, job: str) -> Iterator[None]:
        # The transaction reads and writes nothing, so it holds back neither writers nor vacuum.
        with self._holding(zlib.crc32(f"roadlake {job}".encode())) as tx:
            before = _turns.set((*_turns.get(), tx))
            try:
                yield
            finally:
                _turns.reset(before)

    def _settle(self) -> None:
        try:
            with self._holding(_WRITE_LOCK) as tx:
                schema = settle(_driver(tx))
        except (RoadlakeError, psycopg.errors.ReadOnlySqlTransaction) as error:
            if not self._schema:
                raise
            log.warning("Do not drop the schema %s: the catalog lies in it. %s", DROPPABLE, error)
        else:
            self._schema = schema

    def _use_schema(self, tx: sa.Connection) -> None:
        _driver(tx).execute(
            sql.SQL("SET LOCAL search_path = {}").format(sql.Identifier(self._schema))
        )

    @contextmanager
    def _holding(self, key: int) -> Iterator[sa.Connection]:
        with self._transaction() as tx:
            take_lock(_driver(tx), key)
            yield tx

    @contextmanager
    def _transaction(self) -> Iterator[sa.Connection]:
        with self.engine.begin() as tx, ended_if_frozen(_driver(tx), self._connect):
            yield tx

    def _connect(self) -> psycopg.Connection:
        return psycopg.connect(autocommit=True, **self._options)


def _driver(tx: sa.Connection) -> psycopg.Connection:
    return cast("psycopg.Connection", tx.connection.driver_connection)


def _upgrade(tx: sa.Connection) -> None:
    try:
        migrations.upgrade(tx)
    except sa.exc.OperationalError as error:
        raise error.orig or error from None  # `change_tables` knows only the driver's errors.
