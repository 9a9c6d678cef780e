"""Keep each table's Iceberg metadata in step with the catalog."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import sqlalchemy as sa

from roadlake.base.clock import MINUTE_MS, has_passed
from roadlake.base.failures import Failures
from roadlake.base.retry import despite_conflicts
from roadlake.errors import RoadlakeError, SettingsError
from roadlake.lake.catalog.database import get_fact, set_fact
from roadlake.lake.files import Lake, awaiting_tables
from roadlake.tables.listing import digest
from roadlake.tables.schema import parts, published
from roadlake.tables.source import TableSource
from roadlake.tables.versions import (
    NextVersion,
    hint_path,
    metadata_path,
    owner_of,
    stored_versions,
)
from roadlake.tables.widening import widened_listing

#: With a sensor's interval and a run, tables are then at most 10 minutes behind.
PAUSE_MS = 8 * MINUTE_MS
_FACT = "tables_published_at"
_TRIES = 20


@dataclass(frozen=True)
class Publisher:
    lake: Lake
    sources: Sequence[TableSource]

    def is_due(self, paced: bool = False) -> bool:
        with self.lake.catalog.read() as tx:
            since_ms, now_ms = int(get_fact(tx, _FACT) or 0), self.lake.catalog.now_ms()
            if paced and not has_passed(PAUSE_MS, since_ms, now_ms):
                return False
            marks = {source.name: _mark(tx, source) for source in self.sources}
            return marks != _stored_marks(tx) or bool(tx.execute(awaiting_tables.limit(1)).first())

    def publish(self, or_withdraw: bool = False) -> int:
        """Returns how many tables got a new version. One that fails keeps its last, unless told."""
        lake, failures, count = self.lake, Failures(), 0
        with lake.catalog.turn("tables"):
            began_ms = lake.catalog.now_ms()
            with lake.catalog.read() as tx:
                marks, waiting = _stored_marks(tx), tx.execute(awaiting_tables).all()
            failed = {source.name for source in self.sources}
            for name in marks.keys() - failed:
                self._withdraw(name)
            for source in self.sources:
                with failures.noting(), self._noting_failure(source.name, or_withdraw):
                    count += self._publish(source, marks.get(source.name))
                    failed.remove(source.name)
            with lake.catalog.write() as tx:
                lake.release(tx, [file.id for file in waiting if file.listed_in not in failed])
                if not failed:
                    set_fact(tx, _FACT, str(began_ms))
        failures.raise_any()
        return count

    @contextmanager
    def _noting_failure(self, name: str, withdraws: bool) -> Iterator[None]:
        try:
            yield
        except RoadlakeError as error:
            if withdraws:
                self._withdraw(name, problem=str(error))
            else:
                ours = published.update().filter_by(name=name)
                self.lake.catalog.change(ours.values(mark="", problem=str(error)))
            raise

    def _publish(self, source: TableSource, last_mark: str | None) -> bool:
        source.prepare()
        with self.lake.catalog.read() as tx:
            if (mark := _mark(tx, source)) == last_mark:
                return False
        try:
            listing = despite_conflicts(lambda: widened_listing(source), _TRIES)
        except SettingsError as error:
            self._withdraw(source.name, mark, str(error))
            return False
        return NextVersion(listing).publish()

    def _withdraw(self, name: str, mark: str = "", problem: str | None = None) -> None:
        """With no problem, the project has no such table any more."""
        lake, ours = self.lake, published.update().filter_by(name=name)
        versions = stored_versions(lake, name)
        with lake.catalog.write() as tx:
            last = tx.scalar(sa.select(published.c.version).filter_by(name=name)) or 0
            lake.drop_all(tx, owner_of(name))
            for table in (parts, published):
                tx.execute(table.delete().filter_by(name=name))
            row = {"name": name, "mark": "", "version": max([last, *versions]), "problem": problem}
            tx.execute(published.insert(), row | {"file_ids": [], "shapes": {}})
        # A reader with no server would take any metadata file that is left for the newest.
        paths = [hint_path(name), *(metadata_path(name, number) for number in versions)]
        Failures(list(lake.delete(paths).values())).raise_any()
        with lake.catalog.write() as tx:
            lake.release(tx, tx.scalars(awaiting_tables.filter_by(owner=owner_of(name))).all())
            tx.execute(
                ours.values(mark=mark) if problem else published.delete().filter_by(name=name)
            )


def _mark(tx: sa.Connection, source: TableSource) -> str:
    try:
        return digest(source.lake, source.mark(tx))
    except SettingsError as error:
        return digest(source.lake, str(error))


def _stored_marks(tx: sa.Connection) -> dict[str, str]:
    return dict(map(tuple, tx.execute(sa.select(published.c.name, published.c.mark))))
