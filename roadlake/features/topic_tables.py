"""Load a topic straight into tables, with its offsets in the same transaction as the rows."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from roadlake.base.postgres.connection import connect, transaction
from roadlake.features.ledger import OFFSETS, Bookmark, Ledger
from roadlake.features.loader import load_batch
from roadlake.features.tables import inspect_table
from roadlake.settings.features import HandlerSettings
from roadlake.streams.progress import Progress

log = logging.getLogger(__name__)


class TopicTables:
    """A `Sink`. It raises at once for a table that is missing or cannot be loaded."""

    keeps_progress = True

    def __init__(self, dsn: str, group: str, topic: str, handlers: list[HandlerSettings]) -> None:
        self._dsn, self._topic, self._handlers = dsn, topic, handlers
        self._loader = f"group {group} topic {topic}"
        self.reset = f"delete the row {self._loader!r} from the table {OFFSETS}."
        self._bookmark: Bookmark = {}
        self._connection = connect(dsn)
        with transaction(self._connection, dsn):
            for handler in handlers:
                for warning in inspect_table(self._connection, handler).unknown_columns():
                    log.warning("%s", warning)
            self._find_ledger()

    def close(self) -> None:
        self._connection.close()

    def progress(self) -> Progress | None:
        with self._transaction() as ledger:
            self._bookmark = ledger.bookmark()
        return Progress.from_bookmark(self._bookmark, self._topic)

    def take(self, records: pa.Table, progress: Progress) -> None:
        moved = progress.bookmark()
        with self._transaction() as ledger:
            ledger.move(self._bookmark, moved)
            for incident in progress.incidents:
                ledger.note(incident.message)
            loaded = load_batch(ledger, self._handlers, records)
        self._bookmark = moved
        if len(records):
            log.info("%s: %d loaded, %d set aside", self._topic, loaded.features, loaded.rejected)

    @contextmanager
    def _transaction(self) -> Iterator[Ledger]:
        if self._connection.closed:
            self._connection = connect(self._dsn)
        with transaction(self._connection, self._dsn):
            yield self._find_ledger()

    def _find_ledger(self) -> Ledger:
        schemas = [handler.schema_name for handler in self._handlers]
        return Ledger.find(self._connection, self._loader, schemas).created()
