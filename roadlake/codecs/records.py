"""What the codecs that keep whole records share: `fields` says where time and place are."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from roadlake.codecs.base import Codec, Positions
from roadlake.codecs.paths import Found, find, steps_of
from roadlake.codecs.schemas import OVERFLOW_COLUMN, column_name
from roadlake.codecs.values import measures, to_bool, to_float, to_text, usable_fixes
from roadlake.fixes import FIXES
from roadlake.settings.codecs import FieldSettings
from roadlake.times import parse_times


class RecordCodec(Codec):
    """A record has several positions when the paths to `lon` and `lat` lead through a list."""

    def __init__(self, fields: FieldSettings) -> None:
        self._fields, self.vehicle_field = fields, fields.vehicle_id
        needed = [fields.vehicle_id, fields.lon, fields.lat, fields.timestamp]
        if all(needed):
            paths = [*needed, fields.heading, fields.speed, fields.accuracy, fields.valid]
            columns = {column_name(steps_of(path)[0]) for path in paths if path}
            self.fix_columns = (*sorted(columns), OVERFLOW_COLUMN)

    def event_times(self, table: pa.Table) -> pa.TimestampArray:
        return self._times(_find(table, self._fields.timestamp).first(table.num_rows))

    def vehicles(self, table: pa.Table) -> pa.StringArray:
        return to_text(_find(table, self._fields.vehicle_id).first(table.num_rows))

    def positions(self, table: pa.Table) -> Positions:
        places = _find(table, self._fields.lon)
        lon = to_float(places.values).to_numpy(zero_copy_only=False)
        lat = to_float(_beside(places, table, self._fields.lat)).to_numpy(zero_copy_only=False)
        valid = (np.abs(lon) <= 180) & (np.abs(lat) <= 90)
        return Positions(places.rows[valid], lon[valid], lat[valid])

    def attribute(self, table: pa.Table, name: str) -> pa.Array:
        found = find(table, name)
        return found.lists(table.num_rows) if found.repeated else found.first(table.num_rows)

    def fixes(self, table: pa.Table) -> pa.Table:
        if not self.fix_columns:
            return FIXES.empty_table()
        fields = self._fields
        places = _find(table, fields.lon)
        paths = [fields.vehicle_id, fields.lat, fields.timestamp, fields.valid]
        vehicle, lat, time, valid, heading, speed, accuracy = (
            _beside(places, table, path)
            for path in [*paths, fields.heading, fields.speed, fields.accuracy]
        )
        lon = pc.if_else(to_bool(valid).fill_null(True), to_float(places.values), None)
        measured = measures(heading, speed, accuracy, fields.speed_unit)
        return usable_fixes([to_text(vehicle), lon, to_float(lat), self._times(time), *measured])

    def _times(self, values: pa.Array) -> pa.TimestampArray:
        return parse_times(values, self._fields.time_unit, self._fields.timezone).times


def _find(table: pa.Table, path: str | None) -> Found:
    return find(table, path) if path else Found(np.arange(0), pa.nulls(0))


def _beside(places: Found, table: pa.Table, path: str | None) -> pa.Array:
    """For each of `places`, its own value at `path`, or else the one value of its record."""
    found = _find(table, path)
    if np.array_equal(found.rows, places.rows):
        return found.values
    own, theirs = (
        np.bincount(rows, minlength=table.num_rows) for rows in (places.rows, found.rows)
    )
    rows = places.rows
    rank = np.arange(len(rows)) - np.searchsorted(rows, rows)
    paired = own[rows] == theirs[rows]
    chosen = np.searchsorted(found.rows, rows) + rank * paired
    return found.values.take(pa.array(chosen, mask=~paired & (theirs[rows] != 1)))
