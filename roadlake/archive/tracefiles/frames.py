"""Read the fixes of a pandas, GeoPandas, Polars or Arrow table."""

import json
from collections.abc import Generator
from dataclasses import replace
from functools import partial
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import shapely

from roadlake.archive.tracefiles.chunks import Chunk, batch_rows, distinct_headers
from roadlake.archive.tracefiles.headers import fields_of
from roadlake.archive.tracefiles.layout import Layout, layout_of
from roadlake.archive.tracefiles.options import ReadOptions
from roadlake.archive.tracefiles.parquet import chunks_of, geoparquet_geometry
from roadlake.archive.tracefiles.source import TraceSource
from roadlake.errors import InputError

_LARGE = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


class TraceFrame(TraceSource):
    def __init__(self, frame: Any) -> None:
        if isinstance(frame, pd.DataFrame):
            self._frame, self._table = frame, _from_pandas(frame)
        else:
            self._frame, self._table = None, _from_arrow(frame)

    @property
    def name(self) -> str:
        return "fixes"

    def to_pandas(self) -> pd.DataFrame:
        return self._table.to_pandas() if self._frame is None else self._frame

    def _chunks(self, options: ReadOptions) -> Generator[Chunk, None, None]:
        table, (geometry, crs) = self._table, self._geometry(options)
        size = batch_rows(table.num_columns)
        # A table may be made of many small ones, and columns are judged by the first batch.
        parts = (table.slice(first, size).combine_chunks() for first in range(0, len(table), size))
        batches = (batch for part in parts for batch in part.to_batches())
        for chunk in chunks_of(batches, geometry, crs):
            leaves = (f"{geometry}.{axis}" for axis in "xy01")  # Points are structs or pairs.
            if geometry and (len(xy := [h for h in leaves if h in chunk.columns]) == 2):
                axes = [chunk.columns.pop(header) for header in xy]
                chunk.columns[geometry] = pa.StructArray.from_arrays(axes, ["x", "y"])
                chunk = replace(chunk, known={"geometry": geometry})
            yield chunk

    def _geometry(self, options: ReadOptions) -> tuple[str | None, str | None]:
        """The column that the table calls its geometry, and its system."""
        named, schema = options.columns.get("geometry"), self._table.schema
        if self._frame is None and (described := (schema.metadata or {}).get(b"geo")):
            return geoparquet_geometry(described, options)
        named = named or getattr(self._frame, "active_geometry_name", None)
        for field in schema:
            about = field.metadata or {}
            kind = getattr(field.type, "extension_name", "").encode()
            is_geometry = about.get(b"ARROW:extension:name", kind).startswith(b"geoarrow.")
            if is_geometry and named in (None, field.name):
                text = field.type.__arrow_ext_serialize__() if kind else b""
                crs = json.loads(about.get(b"ARROW:extension:metadata", text) or "{}").get("crs")
                return field.name, json.dumps(crs) if isinstance(crs, dict) else crs
        return None, None

    def _layout(self, sample: Chunk, options: ReadOptions) -> Layout:
        return layout_of(sample, options, PurePath(self.name), partial(self._chunks, options))

    def _place(self, number: int, options: ReadOptions) -> str:
        return f"{self.name}, row {number - 1} (counted from 0)"


def _from_arrow(frame: Any) -> pa.Table:
    if not hasattr(frame, "__arrow_c_stream__"):
        remedy = "Call collect() on it." if hasattr(frame, "collect") else "Read it into one first."
        raise InputError(
            f"fixes is a {type(frame).__name__}, and no pandas, GeoPandas, Polars or Arrow table. "
            + remedy
        )
    try:
        table = pa.table(frame)
    except (pa.ArrowException, TypeError, ValueError):
        raise InputError(
            f"fixes is a {type(frame).__name__} that Arrow cannot read as a table. Give a table "
            "with columns for the vehicle, the position and the time."
        ) from None
    return table.cast(pa.schema(map(_without_views, table.schema), table.schema.metadata))


def _without_views(field: pa.Field) -> pa.Field:
    """Polars keeps text as views, with which few of Arrow's functions work."""
    kind = field.type
    if pa.types.is_struct(kind):
        return field.with_type(pa.struct(map(_without_views, kind)))
    if isinstance(kind, pa.LargeListType | pa.ListType | pa.FixedSizeListType):
        item = _without_views(kind.value_field)
        return field if item == kind.value_field else field.with_type(pa.large_list(item))
    if pa.types.is_dictionary(kind) and kind.value_type in _LARGE:
        return field.with_type(pa.dictionary(pa.int32(), _LARGE[kind.value_type]))
    return field.with_type(_LARGE.get(kind, kind))


def _from_pandas(frame: pd.DataFrame) -> pa.Table:
    """The index counts as columns where it has names, or the only times."""
    columns = [(str(name), values) for name, values in frame.items()]
    names = [name for name, _ in columns]
    has_times = any(fields_of(name, {}) & {"timestamp", "date"} for name in names)
    for level, name in enumerate(frame.index.names):
        values = frame.index.get_level_values(level)
        if name is None and isinstance(values, pd.DatetimeIndex) and not has_times:
            name = "timestamp"
        if name is not None and str(name) not in names:
            columns.append((str(name), pd.Series(values)))
    headers = distinct_headers([name for name, _ in columns])
    arrays = [_as_arrow(values) for _, values in columns]
    fields = [
        pa.field(header, array.type, metadata=_as_geoarrow(values))
        for header, array, (_, values) in zip(headers, arrays, columns, strict=True)
    ]
    return pa.table(arrays, schema=pa.schema(fields))


def _as_geoarrow(values: pd.Series) -> dict[str, str] | None:
    if values.dtype.name != "geometry":
        return None
    about = {"crs": values.array.crs and values.array.crs.to_wkt()}
    return {"ARROW:extension:name": "geoarrow.point", "ARROW:extension:metadata": json.dumps(about)}


def _as_arrow(values: pd.Series) -> pa.Array | pa.ChunkedArray:
    if values.dtype.name == "geometry":
        return _from_shapes(np.asarray(values.array))
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, TypeError, ValueError, OverflowError):
        objects = values.to_numpy(object)
        if (is_shape := shapely.is_geometry(objects)).any():
            return pa.array(shapely.to_wkb(np.where(is_shape, objects, None)), pa.large_binary())
        return pa.array(values.astype(str), pa.large_string(), from_pandas=True)


def _from_shapes(shapes: np.ndarray) -> pa.Array:
    """Points skip WKB, which would take as long as matching them."""
    west, south, east, north = shapely.bounds(shapes).T
    x, y = np.where((west == east) & (south == north), [west, south], np.nan)
    if np.isnan(x).all():
        return pa.array(shapely.to_wkb(shapes), pa.large_binary())
    return pa.StructArray.from_arrays([x, y], ["x", "y"])
