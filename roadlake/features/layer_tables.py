"""Keep the tables of a layer's `postgis` handlers in step with its archive."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import psycopg
import pyarrow as pa
from psycopg import sql

from roadlake.archive.backlog import LogPosition, LogPositions, archived, due, read_between
from roadlake.archive.erasure_progress import finished_erasures
from roadlake.archive.layer import Layer
from roadlake.archive.totals import totals
from roadlake.base.postgres.connection import connect, transaction
from roadlake.base.retry import despite_conflicts
from roadlake.errors import SettingsError
from roadlake.features.ledger import OFFSETS, Bookmark, Ledger, LoadedFeatures, take_setup_lock
from roadlake.features.tables import MARK_COLUMN, Key, Table, find_table, has_row, inspect_table
from roadlake.lake.ownership import project_ids
from roadlake.settings.features import HandlerSettings

if TYPE_CHECKING:
    from roadlake.archive.erased import Erased
    from roadlake.features.erasing import ErasedRows

log = logging.getLogger(__name__)

#: Which tables are loaded from the archive's start. Each choice includes the ones before it.
Refill = Literal["missing", "empty", "all"]


@dataclass(frozen=True)
class LayerTables:
    layer: Layer
    handlers: list[HandlerSettings]
    url: str
    project_id: str

    def is_due(self) -> bool:
        """Compares counts, and reads no file."""
        if not (ends := archived(self.layer)):
            return False
        with connect(self.url) as connection, transaction(connection, self.url):
            ledger = self._ledger(connection)
            return bool(self._missing(connection) or due(self._places(ledger.bookmark()), ends))

    def load(self, refill: Refill = "missing") -> LoadedFeatures:
        """Safe to kill, and to run twice at once."""
        loaded = LoadedFeatures()
        self.layer.lake.ownership.confirm()
        with connect(self.url) as connection:
            with transaction(connection, self.url):
                ledger = self._prepare(connection, refill, loaded)
            despite_conflicts(lambda: self._catch_up(ledger, loaded))
        return loaded

    def erase(self, erased: "Erased", keep: bool = True) -> "ErasedRows":
        """Without `keep`, only count."""
        from roadlake.features.erasing import erase_rows

        with connect(self.url) as connection, transaction(connection, self.url, keep):
            if (ledger := self._ledger(connection)).exists:
                self._places(ledger.held_bookmark())  # Another project's tables are refused.
            return erase_rows(ledger, self.layer, self.handlers, erased)

    def _cleaner(self) -> Callable[[pa.Table], pa.Table]:
        """For records that are read from now on, and loaded while the bookmark is held.

        A vehicle may be erased in between, from the tables too, and must not come back.
        """
        from roadlake.archive.erased import Erased
        from roadlake.features.erasing import raw_without_erased

        catalog = self.layer.lake.catalog
        with catalog.read() as tx:
            finished = finished_erasures(tx)

        def clean(records: pa.Table) -> pa.Table:
            with catalog.read() as tx:
                erased = Erased.stored(tx)
            others = [each for each in erased.erasures if each.id not in finished]
            return raw_without_erased(self.layer, records, Erased(erased.key, others))

        return clean

    def _prepare(
        self, connection: psycopg.Connection, refill: Refill, loaded: LoadedFeatures
    ) -> Ledger:
        """One transaction, so readers see the old rows until the rebuilt ones are all there."""
        # Imported here, to keep Shapely and PROJ out of the sensor.
        from roadlake.features.creating import create_table
        from roadlake.features.loader import load_batch

        if self._missing(connection):
            take_setup_lock(connection)
        missing = self._missing(connection)
        for handler in missing:
            if not find_table(connection, handler.schema_name, handler.table_name):
                create_table(connection, handler)
        ledger = self._ledger(connection).created()
        again = [
            handler
            for handler in self.handlers
            if refill == "all"
            or handler in missing
            or (refill == "empty" and not has_row(connection, handler))
        ]
        if not again or not (bookmark := ledger.held_bookmark()):
            return ledger
        ends = self._places(bookmark)
        for handler in again:
            self._make_room(ledger, inspect_table(connection, handler))
        if len(again) == len(self.handlers) and not totals(self.layer).removed:
            ledger.forget_rejects()
        in_order = {name: ends[name] for name in archived(self.layer) if name in ends}
        clean = self._cleaner()
        for records in read_between(self.layer, {}, in_order):
            loaded.add(load_batch(ledger, again, clean(records)))
            log.info("%s: %d features loaded again", self.layer.name, loaded.features)
        return ledger

    def _make_room(self, ledger: Ledger, table: Table) -> None:
        """See to it that loading the archive again repeats no row, and destroys none."""
        connection, handler = ledger.connection, table.handler
        if not has_row(connection, handler):
            return
        # Updating in place keeps what users put into other columns, and what refers to the rows.
        if handler.on_conflict == "do update" and _is_sound(
            connection, table, table.conflict_key()
        ):
            return
        has_expired = totals(self.layer).removed > 0
        if MARK_COLUMN in table.columns and not has_expired:
            mark = sql.Identifier(MARK_COLUMN)
            connection.execute(
                sql.SQL("DELETE FROM {} WHERE {} = {}").format(table.name, mark, ledger.loader)
            )
            return
        if handler.on_conflict == "do nothing" and any(
            _is_sound(connection, table, key) for key in table.keys
        ):
            return
        cause = (
            "it may hold rows whose records have left the archive"
            if has_expired
            else "its rows cannot be told from others, and no key keeps them from repeating"
        )
        raise SettingsError(
            f"Cannot rebuild {table.handler.table}: {cause}.\nNothing was changed. If all its rows "
            f"may go, run TRUNCATE {table.name.as_string()}; and rebuild again."
        )

    def _catch_up(self, ledger: Ledger, loaded: LoadedFeatures) -> None:
        from roadlake.features.loader import load_batch

        with transaction(ledger.connection, self.url):
            bookmark = ledger.bookmark()
            for handler in self.handlers:
                for warning in inspect_table(ledger.connection, handler).unknown_columns():
                    log.warning("%s", warning)

        @contextmanager
        def moving_to(new: LogPositions) -> Iterator[None]:
            nonlocal bookmark
            self.layer.lake.ownership.confirm()
            with transaction(ledger.connection, self.url):
                ledger.move(bookmark, moved := self._bookmark(new))
                yield
            bookmark = moved

        places, ends = self._places(bookmark), archived(self.layer)
        if not due(places, ends):
            return
        clean = self._cleaner()
        for records in read_between(self.layer, places, ends):
            places = _after(places, records)
            with moving_to(places):
                batch = load_batch(ledger, self.handlers, clean(records))
            loaded.add(batch)
            to_go = due(places, ends).total()
            log.info("%s: %d features loaded, %d to go", self.layer.name, loaded.features, to_go)
        if gone := due(places, ends):
            incident = f"{gone.total()} records left the archive before they were loaded"
            with moving_to(places | {name: ends[name] for name in gone}):
                ledger.note(incident)
            log.warning("%s: %s", self.layer.name, incident)

    def _ledger(self, connection: psycopg.Connection) -> Ledger:
        schemas = [handler.schema_name for handler in self.handlers]
        return Ledger.find(connection, f"layer {self.layer.name}", schemas)

    def _missing(self, connection: psycopg.Connection) -> list[HandlerSettings]:
        return [h for h in self.handlers if not find_table(connection, h.schema_name, h.table_name)]

    def _bookmark(self, places: LogPositions) -> Bookmark:
        listed = [[*name, at.next_offset, at.records] for name, at in sorted(places.items())]
        return {"project": self.project_id, "places": listed}

    def _places(self, bookmark: Bookmark) -> LogPositions:
        if not project_ids.may_follow(self.project_id, bookmark.get("project", self.project_id)):
            raise SettingsError(
                f"Another project has loaded a layer named {self.layer.name} into this schema.\n"
                "Nothing was changed. Use another schema or layer name; or, to load this archive "
                f"from its start, delete the layer's row from {OFFSETS}. A copy of that project "
                "takes its place with `roadlake verify --take-over`."
            )
        return {
            (source, part): LogPosition(*at) for source, part, *at in bookmark.get("places", [])
        }


def _is_sound(connection: psycopg.Connection, table: Table, key: Key) -> bool:
    """Will each row meet itself in a replay? One with a NULL or a generated value would not."""
    if any(name not in table.columns or table.columns[name].has_default for name in key.columns):
        return False
    columns = sql.SQL(", ").join(map(sql.Identifier, key.columns))
    return not has_row(connection, table.handler, sql.SQL("num_nulls({}) > 0").format(columns))


def _after(places: LogPositions, records: pa.Table) -> LogPositions:
    spans = records.group_by(["_source", "_partition"]).aggregate(
        [("_offset", "max"), ("_offset", "count")]
    )
    return places | {
        (source, part): LogPosition(
            last + 1, places.get((source, part), LogPosition()).records + rows
        )
        for source, part, last, rows in zip(*spans.to_pydict().values(), strict=True)
    }
