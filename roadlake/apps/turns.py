"""Let one process at a time do a job. A turn ends with its process, however that ends."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa
from filelock import FileLock

from roadlake.catalog.database import Catalog
from roadlake.errors import ServiceError


@contextmanager
def taking_turn(catalog: Catalog, job: str) -> Iterator[None]:
    with catalog.read() as tx:
        engine = tx.engine
    if engine.dialect.name == "sqlite":
        with FileLock(f"{engine.url.database}.{job}.lock"):
            yield
        return
    # The transaction reads and writes nothing, so it holds back neither writers nor vacuum.
    try:
        with engine.connect() as connection:
            connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
            key = zlib.crc32(f"roadlake {job}".encode())
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({key})")
            yield
    except sa.exc.OperationalError:
        raise ServiceError(f"The catalog at {catalog.place} dropped the {job}'s lock.") from None
