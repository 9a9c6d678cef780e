"""Dagster's SQLite storage, with connections that stay open and one file for all runs' events.

Dagster's own connects anew for every statement, and gives each run a database of 160 kB. A run that
has such a database is still read from it. The other files are Dagster's, with events compressed.
"""

import os
import sqlite3
from contextlib import AbstractContextManager, closing, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Self
from weakref import WeakValueDictionary

import sqlalchemy as sa
from dagster import EventLogEntry
from dagster._core.event_api import EventHandlerFn
from dagster._core.storage.event_log.polling_event_watcher import SqlPollingEventWatcher
from dagster._core.storage.event_log.sql_event_log import SqlEventLogStorage
from dagster._core.storage.event_log.sqlite.sqlite_event_log import SqliteEventLogStorage
from dagster._core.storage.runs.sqlite.sqlite_run_storage import SqliteRunStorage
from dagster._core.storage.schedules.sqlite.sqlite_schedule_storage import SqliteScheduleStorage
from dagster._core.storage.sqlite import SQLITE_BUSY_TIMEOUT_SECONDS
from dagster._core.storage.sqlite_storage import DagsterSqliteStorage
from dagster._serdes import ConfigurableClassData

from platform_defs.event_packing import pack, unpack
from roadlake.base.engines import new_engine

_RUNS, _EVENTS, _TICKS = "history/runs.db", "history/runs/index.db", "schedules/schedules.db"

#: Dagster opens an instance for each tick. Those of a process share the connections.
_engines: WeakValueDictionary[tuple[int, Path], sa.Engine] = WeakValueDictionary()


class SqliteStorage(DagsterSqliteStorage):
    def __init__(self, base_dir: str, inst_data: ConfigurableClassData | None = None) -> None:
        paths = [Path(base_dir, name) for name in (_RUNS, _EVENTS, _TICKS)]
        if not all((os.getpid(), path) in _engines and path.exists() for path in paths):
            DagsterSqliteStorage(base_dir)  # Makes the tables.
            for path in paths:
                _engines.pop((os.getpid(), path), None)
        self.base_dir, self._inst_data = base_dir, inst_data
        self._engines = runs, events, ticks = [_engine(path) for path in paths]
        self._run_storage, self._schedule_storage = _Runs(runs), _Ticks(ticks)
        self._event_log_storage = _Events(events)

    @classmethod
    def from_config_value(cls, inst_data: ConfigurableClassData, config_value: Any) -> Self:
        return cls(config_value["base_dir"], inst_data)

    def dispose(self) -> None:
        super().dispose()
        for engine in self._engines:
            engine.dispose()


def shrink_with_deletes(home: Path) -> None:
    """Have the file of events give back the space of pruned runs. It is rewritten once for that.

    Without the room for that, or beside a writer, it is left for the next time.
    """
    with closing(sqlite3.connect(home / _EVENTS)) as file, suppress(sqlite3.OperationalError):
        if file.execute("PRAGMA auto_vacuum").fetchone() == (0,):
            file.executescript("PRAGMA auto_vacuum = FULL; VACUUM")


def _engine(path: Path) -> sa.Engine:
    if (engine := _engines.get((os.getpid(), path))) is None:
        url = sa.URL.create("sqlite", database=str(path))
        waiting = {"timeout": SQLITE_BUSY_TIMEOUT_SECONDS}
        engine = new_engine(url, connect_args=waiting, max_overflow=-1)
        sa.event.listen(engine, "connect", _configure)
        if path.match(_EVENTS):
            sa.event.listen(engine, "connect", _read_compressed)
        _engines[os.getpid(), path] = engine
    return engine


def _configure(connection: sqlite3.Connection, _: object) -> None:
    # The log is never closed, so it would keep the size of its largest transaction.
    connection.execute("PRAGMA journal_size_limit = 4194304")


def _read_compressed(connection: sqlite3.Connection, _: object) -> None:
    """Only our events are stored as bytes in this file."""
    connection.row_factory = lambda _, row: tuple(
        unpack(value) if isinstance(value, bytes) else value for value in row
    )


class _Connected:
    def __init__(self, engine: sa.Engine) -> None:
        super().__init__(f"sqlite:///{engine.url.database}")  # type: ignore[call-arg]
        self._engine = engine

    def connect(self) -> AbstractContextManager[sa.Connection]:
        return self._engine.begin()


class _Runs(_Connected, SqliteRunStorage):  # type: ignore[misc]
    pass


class _Ticks(_Connected, SqliteScheduleStorage):  # type: ignore[misc]
    pass


class _Events(SqliteEventLogStorage):
    """All events go to the index, where Dagster copies those that it looks for across runs."""

    get_event_records = SqlEventLogStorage.get_event_records

    def __init__(self, engine: sa.Engine) -> None:
        super().__init__(str(Path(str(engine.url.database)).parent))
        self._engine = engine

    @property
    def is_run_sharded(self) -> bool:
        return False

    def index_connection(self) -> AbstractContextManager[sa.Connection]:
        return self._engine.begin()

    def run_connection(self, run_id: str | None = None) -> AbstractContextManager[sa.Connection]:
        return super().run_connection(run_id) if self._has_file(run_id) else self._engine.begin()

    def store_event(self, event: EventLogEntry) -> None:
        kind = SqliteEventLogStorage if self._has_file(event.run_id) else SqlEventLogStorage
        kind.store_event(self, event)

    def has_table(self, table_name: str) -> bool:
        return sa.inspect(self._engine).has_table(table_name)

    def watch(self, run_id: str, cursor: str | None, callback: EventHandlerFn) -> None:
        self._watcher.watch_run(run_id, cursor, callback)

    def end_watch(self, run_id: str, handler: EventHandlerFn) -> None:
        self._watcher.unwatch_run(run_id, handler)

    def dispose(self) -> None:
        if watcher := vars(self).pop("_watcher", None):
            watcher.close()

    @cached_property
    def _watcher(self) -> SqlPollingEventWatcher:
        return SqlPollingEventWatcher(self)

    def _event_to_row(self, event: EventLogEntry) -> dict[str, Any]:
        row = super()._event_to_row(event)
        if not self._has_file(event.run_id):
            row["event"] = pack(row["event"])
        return row

    def _has_file(self, run_id: str | None) -> bool:
        return bool(run_id) and Path(self.path_for_shard(str(run_id))).exists()
