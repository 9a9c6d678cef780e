"""What the archive asks of a codec."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import pyarrow as pa


@dataclass(frozen=True)
class Part:
    """Decoded messages that share a schema. `rows` gives their places in the batch, ascending."""

    rows: np.ndarray
    table: pa.Table


@dataclass(frozen=True)
class Decoded:
    """Every message of a batch is in exactly one part, or in `rejected` with its reason."""

    parts: list[Part]
    rejected: dict[int, str]


@dataclass(frozen=True)
class Positions:
    """Any number of positions per record; `rows` is ascending and names each one's record."""

    rows: np.ndarray
    lon: np.ndarray
    lat: np.ndarray


class Codec(ABC):
    """Decodes batches, and finds times, places and fixes in what it decoded.

    The tables given to the methods may come back from archive files, with further columns. Those
    start with an underscore.
    """

    #: The columns that `fixes` reads; empty when the messages hold no fixes.
    fix_columns: tuple[str, ...] = ()
    #: Where a message names its vehicle; None when it does not.
    vehicle_field: str | None = None

    @abstractmethod
    def decode(self, values: pa.BinaryArray) -> Decoded:
        """Values are neither null nor empty. A bad one is rejected; only an outage raises.

        For an empty batch, a codec that knows its schema beforehand gives one empty part.
        """

    @abstractmethod
    def event_times(self, table: pa.Table) -> pa.TimestampArray:
        """One UTC time in milliseconds per record, null where it has none."""

    @abstractmethod
    def vehicles(self, table: pa.Table) -> pa.StringArray:
        """One id per record, null where it has none."""

    @abstractmethod
    def positions(self, table: pa.Table) -> Positions:
        """The valid WGS 84 positions of each record."""

    @abstractmethod
    def attribute(self, table: pa.Table, name: str) -> pa.Array:
        """One value or one list of values per record, null where it has none."""

    @abstractmethod
    def fixes(self, table: pa.Table) -> pa.Table:
        """The fixes that are fit for matching, as `roadlake.fixes.FIXES`."""
