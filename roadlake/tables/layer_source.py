"""A layer's records as a table."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from sys import intern

import pyarrow as pa
import sqlalchemy as sa

from roadlake.archive.cells import changes_by_day, last_change
from roadlake.archive.compaction import retype
from roadlake.archive.contents import MIXED, files_of_day, mixed_files
from roadlake.archive.formats import read_schema
from roadlake.archive.layer import Layer
from roadlake.archive.placing import blank_table
from roadlake.base.clock import DAY_MS, Period
from roadlake.errors import SettingsError
from roadlake.lake.catalog.schema import files
from roadlake.streams.records import RAW
from roadlake.tables.source import DataFile, Part, TableSource


@dataclass
class LayerSource(TableSource):
    name: str
    layer: Layer

    def __post_init__(self) -> None:
        settings, self.lake = self.layer.settings, self.layer.lake
        self.time_column = "timestamp" if settings.is_indexed_by_timestamp else None
        self._width = next(each.size for each in settings.index if each.type == "timewindow")

    def mark(self, tx: sa.Connection) -> str:
        if self.layer.settings.format != "parquet":
            raise SettingsError(
                f"The layer {self.layer.name} is stored as Avro, so it is no table. Give it "
                f"`format: parquet`, and run `roadlake reindex {self.layer.name}`."
            )
        self.layer.check_readable(tx)
        self.check_whole(tx, self.layer.name, "records")
        return f"{self.layer.definition} {last_change(tx, self.layer.name)} {self._mixed(tx)}"

    def parts(self, tx: sa.Connection) -> list[Part]:
        is_daily = self.time_column and not DAY_MS % self._width
        found = [
            Part(str(day), str(count), self._period(day, day + DAY_MS), day if is_daily else None)
            for day, count in changes_by_day(tx, self.layer.name).items()
        ]
        return [*found, Part(MIXED, self._mixed(tx))]

    def files(self, tx: sa.Connection, part: Part) -> list[DataFile]:
        found = files_of_day(tx, self.layer.name, None if part.key == MIXED else int(part.key))
        period = cache(self._period)  # Shared, since the first version lists all of history.
        return [
            DataFile(f.id, f.path, f.size, f.rows, intern(f.schema_hash), period(f.first, f.last))
            for f in found
        ]

    def schema_of(self, file: DataFile | None) -> pa.Schema:
        if file:
            return read_schema(self.lake, file.path)
        return pa.schema([*blank_table(self.layer).schema, *RAW])

    def retype(self, file: DataFile, change: Callable[[pa.Table], pa.Table]) -> None:
        for row in self.lake.catalog.rows(files.select().filter_by(id=file.id)):
            retype(self.layer, row, change)

    def _period(self, first: int, last: int) -> Period | None:
        """Of the windows that start from then to then."""
        return Period(first, last + self._width) if self.time_column else None

    def _mixed(self, tx: sa.Connection) -> str:
        return " ".join(
            sorted(tx.scalars(mixed_files(self.layer.name).with_only_columns(files.c.id)))
        )
