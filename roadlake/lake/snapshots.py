"""Copies of the catalog in storage.

A snapshot is a compressed SQLite catalog, whatever database it came from, so the ordinary
migrations open one that an earlier release wrote.
"""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import pyarrow as pa
import sqlalchemy as sa

from roadlake.errors import DamagedFileError
from roadlake.lake.catalog.database import Catalog, get_fact, insert_rows, set_fact
from roadlake.lake.catalog.migrations import all_tables
from roadlake.lake.catalog.schema import facts
from roadlake.lake.files import Lake, new_slot
from roadlake.lake.ownership.outdated import SNAPSHOT_FOLDER, snapshot_at
from roadlake.lake.ownership.owner import CATALOG_FACT

_ROWS_AT_ONCE = 10_000


def take_snapshot(lake: Lake) -> None:
    # The snapshot of an outdated catalog would hide what that catalog has missed.
    lake.ownership.claim()
    lake.ownership.check_commits()
    taken_at = lake.catalog.now_ms()
    # The time in the name is what finds the newest one when the catalog is gone.
    slot = new_slot("snapshot", "", f"{SNAPSHOT_FOLDER}/{taken_at:015}", "sqlite.zst")
    with lake.staging([slot]), tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "catalog.sqlite")
        with closing(Catalog(path)) as copy, copy.write() as target, lake.catalog.read() as source:
            _copy_tables(source, target)
        sink = pa.BufferOutputStream()
        with pa.CompressedOutputStream(sink, "zstd") as packed, pa.memory_map(str(path)) as content:
            packed.write(content.read_buffer())
        file = lake.write(slot, sink.getvalue())
        with lake.catalog.write() as tx:
            lake.drop_all(tx, "", "snapshot")
            lake.publish(tx, file)
            set_fact(tx, "snapshot_at", str(taken_at))


def last_snapshot_ms(lake: Lake) -> int:
    with lake.catalog.read() as tx:
        return snapshot_at(tx)


def restore_snapshot(lake: Lake, target: sa.Connection) -> bool:
    """Fill a catalog from the newest snapshot, if storage has one."""
    with _newest_snapshot(lake) as source:
        if source is not None:
            _copy_tables(source, target)
        return source is not None


def fact_in_snapshot(lake: Lake, name: str) -> str | None:
    with _newest_snapshot(lake) as source:
        return None if source is None else get_fact(source, name)


@contextmanager
def _newest_snapshot(lake: Lake) -> Iterator[sa.Connection | None]:
    newest = max(lake.storage.list(SNAPSHOT_FOLDER), default=None)
    if newest is None:
        yield None
        return
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "catalog.sqlite")
        with lake.opening(newest) as packed, pa.OSFile(str(path), "wb") as unpacked:
            unpacked.upload(pa.CompressedInputStream(packed, "zstd"))
        if not path.stat().st_size:  # SQLite would take it for a new catalog.
            raise DamagedFileError(lake.storage.uri(newest), "it is empty")
        with closing(Catalog(path)) as copy, copy.read() as source:
            yield source


def _copy_tables(source: sa.Connection, target: sa.Connection) -> None:
    for table in all_tables():
        copied = table.c.name != CATALOG_FACT if table.name == facts.name else sa.true()
        target.execute(table.delete().where(copied))
        query = table.select().where(copied).execution_options(yield_per=_ROWS_AT_ONCE)
        for rows in source.execute(query).mappings().partitions():
            insert_rows(target, table, [dict(row) for row in rows])
