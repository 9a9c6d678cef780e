"""Shapes and Arrow tables as JSON, for the map page."""

from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import shapely
from fastapi import Response

#: Of each kind of thing that a search finds.
MOST_FOUND = 8


def as_json(content: Any, may_be_stored: bool = True) -> Response:
    """Shapes become GeoJSON, and an Arrow table a list of rows. Times become milliseconds."""
    headers = {} if may_be_stored else {"Cache-Control": "no-store"}
    return Response(msgspec.json.encode(content, enc_hook=_plain), 200, headers, "application/json")


def feature(geometry: shapely.Geometry, properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def rows_of(table: pa.Table) -> list[dict[str, Any]]:
    return pa.table(list(map(_in_ms, table.columns)), table.column_names).to_pylist()


def _plain(value: Any) -> Any:
    if isinstance(value, shapely.Geometry):
        return msgspec.Raw(shapely.to_geojson(value))
    if isinstance(value, pa.Table):
        return rows_of(value)
    if isinstance(value, pa.ChunkedArray):  # NumPy is far quicker. Its NaN becomes null again.
        return _in_ms(value).to_numpy().tolist()
    if isinstance(value, np.ndarray):
        return value.tolist()
    raise NotImplementedError


def _in_ms(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return column.cast(pa.int64()) if pa.types.is_timestamp(column.type) else column
