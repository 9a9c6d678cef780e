"""Read a SQLite catalog beside which nothing can be written: on a read-only or a full disk."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import sqlalchemy as sa

from roadlake.base.engines import new_engine
from roadlake.errors import ServiceError


class Onlooker:
    def __init__(self, path: Path) -> None:
        #: What is read: the catalog, or a copy that was brought up to date.
        self.source = path
        self._engine = new_engine(
            sa.URL.create("sqlite", database=str(path)),
            creator=self._connect,
            poolclass=sa.NullPool,
            hide_parameters=True,
        )

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        with self._unchanged(), self._engine.begin() as tx:
            tx.exec_driver_sql("BEGIN")
            yield tx

    def copy_to(self, path: Path) -> None:
        source, target = closing(self._connect()), closing(sqlite3.connect(path))
        with self._unchanged(), source as reading, target as writing:
            reading.backup(writing)

    def _connect(self) -> sqlite3.Connection:
        """The log may hold commits. SQLite indexes it in memory only for a sole connection."""
        if self._takes_locks():
            options = "mode=ro"
        else:
            options = "mode=ro&vfs=unix-none" if self._has("wal") else "immutable=1"
        address = f"{self.source.absolute().as_uri()}?{options}"
        connection = sqlite3.connect(address, uri=True, isolation_level=None)
        if "unix-none" in options:
            connection.execute("PRAGMA locking_mode=EXCLUSIVE")
        return connection

    @contextmanager
    def _unchanged(self) -> Iterator[None]:
        """A writer that starts meanwhile cannot know of a reader without locks."""
        is_safe, before = self._takes_locks(), self.source.stat().st_mtime_ns
        yield
        if not is_safe and self.source.stat().st_mtime_ns != before:
            raise ServiceError(f"{self.source} changed while it was being read; try again.")

    def _takes_locks(self) -> bool:
        return self._has("wal") and self._has("shm")

    def _has(self, ending: str) -> bool:
        beside = Path(f"{self.source.resolve()}-{ending}")
        return beside.exists() and beside.stat().st_size > 0
