"""A layer's index: each record's values for its attributes, and the records that share them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from roadlake.base.failures import in_halves
from roadlake.base.tiles import Tiling
from roadlake.codecs.base import Codec
from roadlake.settings.layers import RECEIVED, TILE_TYPES, VALUE_TYPES, IndexAttribute
from roadlake.streams.records import RAW

AHEAD = "its time is more than a day ahead"
MAX_KEYS_PER_RECORD = 1000
#: The keys in each time window, times the windows.
MAX_ENTRIES_PER_RECORD = 100_000
MAX_TEXT_BYTES = 256
#: Finer tiles are grouped by their parents, which keeps Dagster's partition pages quick.
CELL_LEVEL = 8
#: The cell of a layer that has no tile attribute.
WHOLE_WORLD = "all"
#: The cell of the records that are under no tile.
NO_TILE = "none"

_ARROW_TYPES = {"string": pa.string(), "int": pa.int64(), "bool": pa.bool_()}

#: A value for each attribute, in the order of the settings.
Key = tuple[Any, ...]
KeyFunction = Callable[[dict[str, Any]], Any]


@dataclass(frozen=True)
class Values:
    """Any number of values per record; `rows` is ascending and names each one's record."""

    rows: np.ndarray
    values: pa.Array


@dataclass(frozen=True)
class Group:
    keys: list[Key]
    table: pa.Table


class Index:
    def __init__(
        self, attributes: Sequence[IndexAttribute], codec: Codec, keys: Mapping[str, KeyFunction]
    ) -> None:
        self.attributes = attributes
        self.time = next(a for a in attributes if a.type == "timewindow")
        self.tile = next((a for a in attributes if a.type in TILE_TYPES), None)
        self._codec, self._key_functions = codec, keys

    def values(self, attribute: IndexAttribute, table: pa.Table, faults: dict[int, str]) -> Values:
        """A time window's values are exact times. Records that have none that fit join `faults`."""
        if attribute.type == "timewindow":
            return self._times(table, faults)
        if attribute.type in TILE_TYPES:
            return self._tiles(attribute, table, faults)
        if function := self._key_functions.get(attribute.name):
            part, unfit = self._codec.rows(table), dict[int, str]()
            found = _from_function(function, attribute, part.table, unfit)
            for row, reason in unfit.items():
                faults.setdefault(int(part.rows[row]), reason)
            return Values(part.rows[found.rows], found.values)
        return _typed(flattened(self._codec.attribute(table, attribute.name)), attribute, faults)

    def group(
        self, table: pa.Table, earliest_ms: int, latest_ms: int, faults: dict[int, str]
    ) -> list[Group]:
        """Split records by their set of keys. Those that end up in `faults` are in no group."""
        codes, value_sets = [], []
        key_counts, window_counts = np.ones((2, len(table)))
        for attribute in self.attributes:
            found = self.values(attribute, table, faults)
            if attribute.type == "timewindow":
                found = _windows(found, attribute.size, earliest_ms, latest_ms, faults)
            code, sets = _value_sets(found, len(table))
            counts = window_counts if attribute == self.time else key_counts
            counts *= np.array([len(values) for values in sets])[code]
            codes.append(code)
            value_sets.append(sets)
        too_many = f"more than the limit of {MAX_KEYS_PER_RECORD} index keys"
        add_faults(faults, np.flatnonzero(key_counts > MAX_KEYS_PER_RECORD), too_many)
        too_many = (
            f"more than the limit of {MAX_ENTRIES_PER_RECORD:,} index keys over all its times"
        )
        entry_counts = key_counts * window_counts
        add_faults(faults, np.flatnonzero(entry_counts > MAX_ENTRIES_PER_RECORD), too_many)

        order = np.lexsort(codes[::-1])
        order = order[~np.isin(order, list(faults))]
        ordered = table.take(order)
        changes = np.flatnonzero(np.diff(np.stack(codes)[:, order], prepend=-1).any(axis=0))
        groups = []
        for first, end in pairwise([*changes, len(order)]):
            values = (
                sets[code[order[first]]] for sets, code in zip(value_sets, codes, strict=True)
            )
            groups.append(Group(list(product(*values)), ordered.slice(first, end - first)))
        return groups

    def columns(self) -> Iterator[tuple[IndexAttribute, str]]:
        """Each attribute with the column of the catalog's index entries that holds it."""
        others = [a for a in self.attributes if a.type in VALUE_TYPES]
        for attribute in self.attributes:
            if attribute in others:
                kind = "text" if attribute.type == "string" else "integer"
                yield attribute, f"{kind}_{others.index(attribute)}"
            else:
                yield attribute, "window_start" if attribute == self.time else "tile"

    def entry(self, key: Key) -> dict[str, Any]:
        entry = {
            column: int(value) if isinstance(value, bool) else value
            for (_, column), value in zip(self.columns(), key, strict=True)
        }
        return entry | {"cell_tile": self.cell_tile(entry.get("tile"))}

    def label(self, attribute: IndexAttribute, stored: Any) -> Any:
        """A value from the catalog as people read it."""
        if stored is None:
            return None
        if attribute.type in TILE_TYPES:
            return tiling_of(attribute).label(stored)
        return bool(stored) if attribute.type == "bool" else stored

    def cell_tile(self, tile: int | None) -> str:
        if self.tile is None:
            return WHOLE_WORLD
        if tile is None:
            return NO_TILE
        tiling = tiling_of(self.tile)
        parent = int(tiling.parents(tile, min(tiling.level, CELL_LEVEL)))
        return str(tiling.label(parent)).replace("/", "-")

    def _tiles(self, attribute: IndexAttribute, table: pa.Table, faults: dict[int, str]) -> Values:
        positions, tiling = self._codec.positions(table), tiling_of(attribute)
        if not self._codec.may_lack_position:
            unplaced = _others(positions.rows, len(table))
            add_faults(faults, unplaced, f"no position for {attribute.name}")
        rows, tiles = positions.rows, tiling.ids(positions.lon, positions.lat)
        if not self._codec.has_shapes:
            return Values(rows, pa.array(tiles))
        from roadlake.archive.shape_tiles import tiles_of_shapes  # Shapely is slow to import.

        crossed = tiles_of_shapes(self._codec.shapes(table), tiling, MAX_KEYS_PER_RECORD)
        # Ids of the finest level have 33 bits.
        pairs = np.unique(np.r_[rows, crossed[0]].astype(np.int64) << 33 | np.r_[tiles, crossed[1]])
        rows, tiles = np.divmod(pairs, 1 << 33)
        # A shape in too many tiles is under none, where every spatial filter looks too.
        is_few = np.bincount(rows)[rows] <= MAX_KEYS_PER_RECORD
        return Values(rows[is_few], pa.array(tiles[is_few]))

    def _times(self, table: pa.Table, faults: dict[int, str]) -> Values:
        on_receipt = self.time.name.lower() == RECEIVED
        times = flattened(table["_received"] if on_receipt else self._codec.event_times(table))
        rows, ms = times.rows, times.values.cast(pa.int64())
        if self._codec.may_lack_position and len(timeless := _others(rows, len(table))):
            received = flattened(table["_received"].take(timeless))
            rows = np.r_[rows, timeless[received.rows]]
            order = np.argsort(rows, kind="stable")
            rows, ms = (
                rows[order],
                pa.concat_arrays([ms, received.values.cast(ms.type)]).take(order),
            )
        add_faults(faults, _others(rows, len(table)), f"no time for {self.time.name}")
        return Values(rows, ms)


def tiling_of(attribute: IndexAttribute) -> Tiling:
    return Tiling("xyz" if attribute.type == "xyz" else "heretile", attribute.size)


def add_faults(faults: dict[int, str], rows: np.ndarray, reason: str) -> None:
    for row in rows.tolist():
        faults.setdefault(row, reason)


def _others(rows: np.ndarray, count: int) -> np.ndarray:
    return np.flatnonzero(np.bincount(rows, minlength=count) == 0)


def _windows(times: Values, width: int, earliest: int, latest: int, faults: dict) -> Values:
    """One wrong clock must not take the other vehicles of its record to the quarantine."""
    ms, rows = times.values.to_numpy(), times.rows
    fits = (ms >= earliest) & (ms <= latest)
    if not fits.all():
        is_lost = ~np.isin(rows, rows[fits])
        add_faults(faults, rows[is_lost & (ms > latest)], AHEAD)
        too_old = "its time is too far back; if that is right, set the layer's `earliest`"
        add_faults(faults, rows[is_lost], too_old)
        ms, rows = ms[fits], rows[fits]
    return Values(rows, pa.array(ms - ms % width))


def flattened(column: pa.Array) -> Values:
    """Of a column with one value or one list of values per record, all but the nulls."""
    values = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    rows = np.arange(len(column))
    while pa.types.is_list(values.type) or pa.types.is_large_list(values.type):
        rows, values = np.repeat(rows, values.value_lengths().fill_null(0)), values.flatten()
    if not values.null_count:
        return Values(rows, values)
    return Values(rows[values.is_valid().to_numpy(zero_copy_only=False)], values.drop_null())


def _typed(found: Values, attribute: IndexAttribute, faults: dict[int, str]) -> Values:
    """Convert values to the attribute's type, and refuse those that the catalog cannot hold."""
    wanted = _ARROW_TYPES[attribute.type]
    values = _cast(found.values, wanted)
    unfit = values.is_null()
    reason = f"{attribute.name} is no {attribute.type}"
    if attribute.type == "string":
        long = pc.greater(pc.binary_length(values), MAX_TEXT_BYTES)
        unfit = pc.or_(long, pc.match_substring(values, "\0")).fill_null(True)
        reason += f" of at most {MAX_TEXT_BYTES} bytes without a NUL"
    mask = unfit.to_numpy(zero_copy_only=False)
    add_faults(faults, found.rows[mask], reason)
    return Values(found.rows[~mask], values.filter(~mask))


def _cast(values: pa.Array, wanted: pa.DataType) -> pa.Array:
    """Null where a value does not convert."""
    try:
        parts = in_halves(
            range(len(values)),
            lambda rows: values[rows.start : rows.stop].cast(wanted),
            lambda rows, _: pa.nulls(1, wanted),
            on=(pa.ArrowException,),
            but=(pa.ArrowNotImplementedError,),
        )
    except pa.ArrowException:  # No value of their type does.
        return pa.nulls(len(values), wanted)
    return pa.concat_arrays(parts)


def _from_function(
    function: KeyFunction, attribute: IndexAttribute, table: pa.Table, faults: dict[int, str]
) -> Values:
    decoded = table.drop_columns([name for name in RAW.names if name in table.column_names])
    records = (record for batch in decoded.to_batches(1000) for record in batch.to_pylist())
    texts: list[list[str]] = []
    for row, record in enumerate(records):
        try:
            result = function(record)
        except Exception as error:  # Its message may quote the record, so only the type is kept.
            faults.setdefault(row, f"the key function of {attribute.name}: {type(error).__name__}")
            result = None
        results = result if isinstance(result, list | tuple | set) else [result]
        texts.append([str(value) for value in results if value is not None])
    return _typed(flattened(pa.array(texts, pa.list_(pa.string()))), attribute, faults)


def _value_sets(found: Values, records: int) -> tuple[np.ndarray, list[list[Any]]]:
    """The distinct sets of values, and for each record the number of its set."""
    encoded = found.values.dictionary_encode()
    distinct, codes = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
    if np.array_equal(found.rows, np.arange(records)):
        return codes, [[value] for value in distinct]
    # Each record's sorted codes, read as one binary value, stand for its set.
    rows, codes = np.divmod(np.unique(found.rows * np.int64(len(distinct)) + codes), len(distinct))
    offsets = 8 * np.searchsorted(rows, np.arange(records + 1))
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(codes)]
    sets = pa.Array.from_buffers(pa.large_binary(), records, buffers).dictionary_encode()
    return sets.indices.to_numpy(), [
        sorted(distinct[code] for code in np.frombuffer(packed, np.int64)) or [None]
        for packed in sets.dictionary.to_pylist()
    ]
