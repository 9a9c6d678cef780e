"""A catalog in a SQLite file."""

import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import psutil
import sqlalchemy as sa

from roadlake.base import locks
from roadlake.base.engines import new_engine
from roadlake.base.folders import is_read_only, scratch_folder
from roadlake.errors import ServiceError, SettingsError
from roadlake.lake.catalog import migrations
from roadlake.lake.catalog.onlooker import Onlooker

# The first with RETURNING.
_OLDEST = (3, 35)
# The write-ahead log needs memory that all who open the file share.
_NETWORK_FILE_SYSTEMS = {
    *("nfs", "nfs4", "cifs", "smb3", "smbfs", "afpfs", "afs", "webdav", "ceph", "lustre", "gpfs"),
    *("fuse.sshfs", "fuse.glusterfs", "fuse.s3fs", "fuse.gcsfuse", "fuse.rclone"),
}

_NO_ROOM = "SQLITE_FULL", "SQLITE_IOERR_SHMOPEN", "SQLITE_IOERR_SHMSIZE"


class SqliteCatalog:
    driver_error: type[Exception] = sqlite3.Error

    def __init__(self, path: Path) -> None:
        self.is_read_only = is_read_only(path) or is_read_only(path.parent)
        if self.is_read_only and not path.exists():
            raise SettingsError(
                f"No catalog can be made in {path.parent}, which is read-only.\n"
                "Nothing was changed. Copy the project to a folder that can be written to."
            )
        _refuse_unsafe(path, self.is_read_only)
        path.parent.mkdir(parents=True, exist_ok=True)
        self._onlooker = Onlooker(path)
        self._path, self.place = path, str(path)
        # Only its holder can give up the write lock, so all that others can do is to say so.
        self._wait_s = 1.8 * locks.SILENCE_S
        self.engine = new_engine(
            sa.URL.create("sqlite", database=str(path)),
            # We send BEGIN ourselves: the driver's would come late and could not be IMMEDIATE.
            connect_args={"timeout": self._wait_s, "isolation_level": None},
            hide_parameters=True,
        )
        sa.event.listen(self.engine, "connect", self._configure)

    def bring_up_to_date(self) -> None:
        with self.reading() as tx:
            if migrations.is_current(tx, self.place):
                return
        if self.is_read_only:
            self._onlooker.copy_to(copy := scratch_folder(self) / self._path.name)
            (ours := SqliteCatalog(copy)).bring_up_to_date()
            ours.engine.dispose()
            self._onlooker.source = copy
            return
        with self.writing() as tx:
            migrations.upgrade(tx)

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        if (connection := self._connection()) is None:
            with self._onlooker.reading() as tx:
                yield tx
            return
        with connection, connection.begin():
            connection.exec_driver_sql("BEGIN")
            yield connection

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        with self.engine.begin() as tx:
            if not _got_write_lock(tx):
                raise ServiceError(
                    f"Another process keeps the catalog at {self.place} locked.\n"
                    f"What was committed is safe. {_remedy(self._path.resolve())}"
                )
            yield tx

    def could_write(self, wait_s: float) -> bool:
        with self.engine.connect() as connection:
            connection.exec_driver_sql(f"PRAGMA busy_timeout = {wait_s * 1000:.0f}")
            try:
                return _got_write_lock(connection)
            finally:
                connection.exec_driver_sql(f"PRAGMA busy_timeout = {self._wait_s * 1000:.0f}")

    def turn(self, job: str) -> AbstractContextManager[None]:
        return locks.file_lock(Path(f"{self._path}.{job}.lock"))

    def _connection(self) -> sa.Connection | None:
        """None where the index of the write-ahead log cannot be written."""
        try:
            return None if self.is_read_only else self.engine.connect()
        except sa.exc.OperationalError as error:
            if getattr(error.orig, "sqlite_errorname", "") not in _NO_ROOM:
                raise
            return None

    def _configure(self, connection: sqlite3.Connection, _: object) -> None:
        # Switching to WAL ignores the busy timeout, so first openers must take turns.
        with locks.file_lock(self._path.with_suffix(".lock")):
            connection.execute("PRAGMA journal_mode=WAL")
        connection.execute("PRAGMA synchronous=FULL")
        connection.execute("PRAGMA secure_delete=ON")


def _got_write_lock(tx: sa.Connection) -> bool:
    try:
        tx.exec_driver_sql("BEGIN IMMEDIATE")
    except sa.exc.OperationalError as error:
        if getattr(error.orig, "sqlite_errorname", "").startswith("SQLITE_BUSY"):
            return False
        raise
    return True


def _remedy(path: Path) -> str:
    if stopped := ", ".join(map(str, _stopped_users(path))):
        return f"These processes have it open and are stopped: {stopped}. Resume or end them."
    return "If that process is frozen, resume it or end it; `lsof` on the file names it."


def _stopped_users(path: Path) -> list[int]:
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            is_stopped = process.status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
            if is_stopped and any(file.path == str(path) for file in process.open_files()):
                found.append(process.pid)
    return found


def _refuse_unsafe(path: Path, is_read_only: bool) -> None:
    if sqlite3.sqlite_version_info < _OLDEST:
        raise SettingsError(
            f"This Python has SQLite {'.'.join(map(str, sqlite3.sqlite_version_info))}, and "
            f"roadlake needs {'.'.join(map(str, _OLDEST))}.\nNothing was changed. Use a Python "
            "that brings its own, such as that of `uv python install` or conda."
        )
    kinds = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    kind = next((kinds[folder] for folder in path.resolve().parents if folder in kinds), None)
    if kind in _NETWORK_FILE_SYSTEMS and not is_read_only:
        raise SettingsError(
            f"{path} is on a network file system ({kind}), where SQLite can be corrupted.\n"
            f"Nothing was changed. Move {path.parent} to a local disk and leave a symbolic link "
            "to it, or set `catalog` to a PostgreSQL URL."
        )
