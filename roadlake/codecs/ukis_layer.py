"""The codec of a layer of vector features. Its tables are GeoParquet, in WGS 84."""

import numpy as np
import pyarrow as pa
import shapely

from roadlake.codecs.base import Decoded, Part, Positions
from roadlake.codecs.documents import FunctionCodec
from roadlake.codecs.ukis import (
    GEOMETRY_COLUMN,
    as_document,
    geometries_in,
    read_message,
    read_messages,
    with_geometry,
)
from roadlake.codecs.ukis_geometry import WGS84, crs_name
from roadlake.settings.codecs import FieldSettings


class UkisCodec(FunctionCodec):
    def __init__(self, fields: FieldSettings, crs: str | None) -> None:
        super().__init__(fields, lambda value: as_document(read_message(value)))
        self._crs = crs and crs_name(crs)

    def decode(self, values: pa.BinaryArray) -> Decoded:
        faults: dict[int, str] = {}
        geometries = geometries_in(
            WGS84, read_messages(values.to_pylist(), faults), self._crs, faults
        )
        placed = np.delete(np.arange(len(values)), list(faults))
        decoded = super().decode(values.take(placed))
        faults |= {int(placed[row]): reason for row, reason in decoded.rejected.items()}
        parts = [
            Part(placed[part.rows], with_geometry(part.table, geometries[placed[part.rows]]))
            for part in decoded.parts
        ]
        return Decoded(parts, faults)

    def event_times(self, table: pa.Table) -> pa.TimestampArray:
        """The format has no time of its own, so the record's stands in."""
        if self._fields.timestamp:
            return super().event_times(table)
        return table["_received"].combine_chunks()

    def positions(self, table: pa.Table) -> Positions:
        geometries = shapely.from_wkb(table[GEOMETRY_COLUMN].to_numpy())
        points, rows = shapely.get_coordinates(geometries, return_index=True)
        lon, lat = points.T
        return Positions(rows, np.where(np.abs(lon) > 180, lon - np.sign(lon) * 360, lon), lat)
