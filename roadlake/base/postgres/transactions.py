"""How the catalog and the loaders use PostgreSQL: connection settings, and waiting for locks.

Nothing here outlives a transaction, so a pooler may give each one another connection.
"""

import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg.errors import LockNotAvailable
from psycopg.pq import PipelineStatus, TransactionStatus

from roadlake.base import locks
from roadlake.base.retry import despite
from roadlake.errors import ServiceError

log = logging.getLogger(__name__)

# All who hold this lock share it. It only tells our transactions from those of other programs.
_OURS = int.from_bytes(b"ours")
_WAITING_FOR_CLIENT = f"""
SELECT pid, state_change, {{copied}} FROM pg_stat_activity JOIN pg_locks USING (pid)
WHERE locktype = 'advisory' AND (classid, objid, objsubid) = (0, {_OURS}, 1)
    AND datname = current_database() AND wait_event_type = 'Client'
"""
_COPIED = "(SELECT bytes_processed FROM pg_stat_progress_copy c WHERE c.pid = pg_locks.pid)"
_END = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE (pid, state_change) = (%s, %s)"

# New readers queue behind a statement that waits to change a table.
_CHANGE_WAIT_S, _CHANGE_TRIES = 0.5, 5


def connection_options(given: dict[str, Any], connect_timeout_s: int) -> dict[str, Any]:
    """For `psycopg.connect`. `given` holds the options of the user's address, which win."""
    defaults = {
        "connect_timeout": os.environ.get("PGCONNECT_TIMEOUT", connect_timeout_s),
        "fallback_application_name": "roadlake",
        # Notice a server that vanished in minutes instead of hours.
        "keepalives_idle": 30,
    }
    # A prepared statement stays with the connection, and its plan opens every day's partition.
    return defaults | given | {"client_encoding": "UTF8", "prepare_threshold": None}


@contextmanager
def ended_if_frozen(
    connection: psycopg.Connection, connect: Callable[[], psycopg.Connection]
) -> Iterator[None]:
    """Inside a transaction: it is rolled back if this process freezes, however long it may take.

    The server ends one that is silent between statements. It has no limit for a client that
    stops halfway through a statement, so that one is ended by whoever has to wait.
    """
    connection.execute(
        f"SET LOCAL idle_in_transaction_session_timeout = {locks.SILENCE_S * 1000:.0f}; "
        f"SELECT pg_advisory_xact_lock_shared({_OURS})"
    )
    is_open = True
    silent_since: dict[tuple[Any, ...], float] = {}

    def beat() -> None:
        # The transaction finds out for itself when the server is gone.
        with suppress(psycopg.Error, ServiceError):
            if not connection.lock.acquire(blocking=False):
                with connect() as another:
                    _end_frozen(another, silent_since)
                return
            try:
                if is_open and _is_between_statements(connection):
                    connection.pgconn.exec_(b"")
            finally:
                connection.lock.release()

    try:
        with locks.heartbeat(beat):
            yield
    finally:
        with connection.lock:
            is_open = False


def take_lock(connection: psycopg.Connection, key: int) -> None:
    """An advisory lock, until the transaction ends."""
    if connection.execute(f"SELECT WHERE pg_try_advisory_xact_lock({key})").rowcount:
        return
    # A waiter that freezes drops out of the queue, or each would get the lock and keep it a while.
    while not got_lock(connection, key, locks.beat_s()):
        pass


def got_lock(connection: psycopg.Connection, key: int, wait_s: float) -> bool:
    with suppress(LockNotAvailable), _waiting_at_most(connection, wait_s):
        connection.execute(f"SELECT pg_advisory_xact_lock({key})")
        return True
    return False


def change_tables(connection: psycopg.Connection, what: str, change: Callable[[], object]) -> None:
    """Run statements that shut readers out, without making them queue behind a long query."""
    attempt = _waiting_at_most(connection, _CHANGE_WAIT_S)(change)
    try:
        despite(LockNotAvailable, attempt, _CHANGE_TRIES, _CHANGE_WAIT_S, _CHANGE_WAIT_S)
    except LockNotAvailable:
        raise ServiceError(
            f"Cannot change {what} while a long query or an open transaction uses it.\n"
            "Nothing was changed. Run again when that has ended; pg_stat_activity shows it."
        ) from None


@contextmanager
def _waiting_at_most(connection: psycopg.Connection, wait_s: float) -> Iterator[None]:
    """Raises `LockNotAvailable`, with nothing done, if a lock could not be had in time."""
    with connection.transaction():
        connection.execute(f"SET LOCAL lock_timeout = {wait_s * 1000:.0f}")
        yield
        connection.execute("SET LOCAL lock_timeout TO DEFAULT")


def _is_between_statements(connection: psycopg.Connection) -> bool:
    return (
        connection.pgconn.transaction_status == TransactionStatus.INTRANS
        and connection.pgconn.pipeline_status == PipelineStatus.OFF
    )


def _end_frozen(connection: psycopg.Connection, silent_since: dict[tuple[Any, ...], float]) -> None:
    """Look once more, and end our transactions that have looked the same for too long."""
    copied = _COPIED if connection.info.server_version >= 14_00_00 else "NULL"
    now, before = time.monotonic(), dict(silent_since)
    silent_since.clear()
    for state in connection.execute(_WAITING_FOR_CLIENT.format(copied=copied)).fetchall():
        silent_since[state] = before.get(state, now)
        if now - silent_since[state] >= locks.SILENCE_S:
            log.warning("Rolling back the transaction of a frozen writer (backend %d)", state[0])
            connection.execute(_END, state[:2])
