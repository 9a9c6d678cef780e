"""What a table is made of, as the catalog has it now."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from roadlake.base.clock import Period
from roadlake.errors import SettingsError
from roadlake.lake.files import Lake
from roadlake.lake.merging import count_old_files
from roadlake.roads.result_files import ResultFile, replaced_rows


class DataFile(NamedTuple):
    id: str
    path: str
    size: int
    rows: int
    #: Files of one shape have the same schema.
    shape: str
    #: Of the time column, where that is known.
    period: Period | None = None
    #: Set if some of its rows no longer count.
    outdated: ResultFile | None = None


@dataclass(frozen=True)
class Part:
    """Files that are listed together: mostly those of one day."""

    key: str
    #: It moves whenever its rows or files change.
    mark: str
    #: Around those of its files.
    period: Period | None = None
    #: Set if the time column of all its rows lies in the UTC day that starts then.
    day: int | None = None
    #: Columns that no file stores, since all its rows agree in them.
    labels: Mapping[str, str] = field(default_factory=dict)


class TableSource(ABC):
    name: str
    lake: Lake
    label_names: tuple[str, ...] = ()
    #: Columns of its files that the table leaves out.
    hidden: tuple[str, ...] = ()
    time_column: str | None = None
    #: Other columns, and how far outside the period of the time column they may lie.
    margins: Mapping[str, int] = {}

    @abstractmethod
    def mark(self, tx: sa.Connection) -> str:
        """Quick, and moves with that of any part. Raises `SettingsError` unless it is whole."""

    @abstractmethod
    def parts(self, tx: sa.Connection) -> list[Part]: ...

    @abstractmethod
    def files(self, tx: sa.Connection, part: Part) -> list[DataFile]: ...

    @abstractmethod
    def schema_of(self, file: DataFile | None) -> pa.Schema:
        """As roadlake reads it. Without a file, that of the empty table."""

    def prepare(self) -> None:  # noqa: B027
        """Write the files that only the table needs."""

    def retype(self, file: DataFile, change: Callable[[pa.Table], pa.Table]) -> None:
        """For a source whose files differ in shape."""
        raise NotImplementedError

    def bounds(self, period: Period | None) -> dict[str, Period]:
        """By column. No other values are ever described, so no vehicle id is."""
        if not (period and self.time_column):
            return {}
        margins = {self.time_column: 0, **self.margins}
        return {name: Period(period.start - ms, period.end + ms) for name, ms in margins.items()}

    def deleted_rows(self, file: DataFile) -> np.ndarray:
        return replaced_rows(self.lake, file.outdated) if file.outdated else np.arange(0)

    def check_whole(self, tx: sa.Connection, owner: str, kind: str) -> None:
        if count := count_old_files(tx, owner, kind):
            raise SettingsError(
                f"{self.name} is not whole yet. Files of version 0.1.0 that are still to be "
                f"rewritten: {count:,}.\nNothing is lost, and upkeep takes some every hour. "
                "`roadlake run --upkeep` takes them all."
            )
