"""One handler's share of a batch: copied to a temporary table as text, then cast and inserted.

Any range of its rows can be applied, with the same result as one insert per message.
"""

from collections.abc import Iterator
from itertools import chain, pairwise
from typing import Any

import numpy as np
import psycopg
import pyarrow as pa
import shapely
from psycopg import sql

from roadlake.codecs.ukis import Feature, geometries_in
from roadlake.features.tables import MARK_COLUMN, Geometry, Table
from roadlake.features.values import as_text
from roadlake.postgis.copy import copy_rows

#: Unlike None, it leaves a column at its default, or as it is in an update.
ABSENT: Any = object()


def column_values(table: Table, features: list[Feature]) -> dict[str, list[Any]]:
    """A value per feature for each column that the handler fills, whether it exists or not."""
    handler = table.handler
    values = {
        column: [feature.meta.get(field) for feature in features]
        for field, column in handler.metafield_map.items()
    }
    properties = [feature.properties for feature in features]
    mapping: dict[str, Any] | None = handler.property_map
    if mapping is None:
        # Of two spellings, that in lower case comes later, and wins.
        mapping = {name: table.column_for(name) for name in sorted(property_names(features))}
    for name, column in mapping.items():
        if column is None:
            continue
        found = [each.get(name, ABSENT) for each in properties]
        if column in values:
            found = [a if b is ABSENT else b for a, b in zip(values[column], found, strict=True)]
        values[column] = found
    fixed = handler.predefined_values.items()
    return values | {column: [value] * len(features) for column, value in fixed}


def property_names(features: list[Feature]) -> set[str]:
    return set(chain.from_iterable(feature.properties for feature in features))


class Insert:
    def __init__(
        self, table: Table, features: list[Feature], loader: str, faults: dict[int, str]
    ) -> None:
        """Rows that can be seen not to fit join `faults`."""
        self._table, self._loader = table, loader
        self._staged: dict[str, pa.Array] = {}
        self._expressions: dict[str, sql.Composable] = {}
        self._updates = table.handler.on_conflict == "do update"
        lacking: dict[str, np.ndarray] = {}
        for name, values in column_values(table, features).items():
            if (column := table.columns.get(name)) is None or name == MARK_COLUMN:
                continue
            if ABSENT in values:
                lacking[name] = np.array([value is ABSENT for value in values])
                values = [None if value is ABSENT else value for value in values]
            staged = self._stage(as_text(values, column, faults))
            self._expressions[name] = sql.SQL("{}::{}").format(staged, sql.SQL(column.cast))
        is_blank = np.full(len(features), len(lacking) == len(self._staged) and not table.geometry)
        for absent in lacking.values():
            is_blank &= absent
        if geometry := table.geometry:
            located = geometries_in(geometry.crs, features, table.handler.crs, faults)
            staged = self._stage(pa.array(shapely.to_wkb(located, byte_order=1), pa.binary()))
            self._expressions[geometry.column.name] = _fitted(
                staged, geometry, table.postgis_schema
            )
        self._filled = np.flatnonzero(~is_blank)
        # In a plain insert, to leave out a column that has no default is to give it NULL.
        optional = [name for name in lacking if self._updates or table.columns[name].has_default]
        #: Rows of one layout leave out the same columns, and so can share a statement.
        self._layouts: np.ndarray = np.zeros(len(features), np.int32)
        self._left_out: list[set[str]] = [set()]
        if optional:
            masks = np.stack([lacking[name] for name in optional], axis=1)
            distinct, self._layouts = np.unique(masks, axis=0, return_inverse=True)
            self._left_out = [set(np.array(optional)[mask].tolist()) for mask in distinct]

    def copy(self, connection: psycopg.Connection, number: int, faults: dict[int, str]) -> None:
        """Leaves out the rows in `faults`. `number` tells the handlers of a batch apart."""
        rows = np.setdiff1d(self._filled, list(faults), assume_unique=True)
        self._rows = rows
        kinds = ["bytea" if a.type == pa.binary() else "text" for a in self._staged.values()]
        name = f"roadlake_staged_{number}_{kinds.count('text')}_{kinds.count('bytea')}"
        self._staging = sql.Identifier("pg_temp", name)
        columns = "".join(f", {c} {kind}" for c, kind in zip(self._staged, kinds, strict=True))
        connection.execute(
            sql.SQL(
                "CREATE TEMP TABLE IF NOT EXISTS {0} (place int PRIMARY KEY, layout int{1}) "
                "ON COMMIT DELETE ROWS; TRUNCATE {0}"
            ).format(self._staging, sql.SQL(columns))
        )
        own: dict[str, np.ndarray] = {
            "place": np.arange(len(self._layouts)),
            "layout": self._layouts,
        }
        staged = pa.table({k: v.astype(np.int32) for k, v in own.items()} | self._staged)
        copy_rows(connection, self._staging, staged.take(rows))

    def apply(self, connection: psycopg.Connection, first: int, end: int) -> None:
        rows = self._rows[slice(*np.searchsorted(self._rows, [first, end]))]
        if len(rows):
            steps = self._rounds(connection, rows) if self._updates else self._runs(rows)
            connection.execute(sql.SQL(";").join([self._statement(*step) for step in steps]))

    def _stage(self, values: pa.Array) -> sql.Identifier:
        self._staged[name := f"c{len(self._staged)}"] = values
        return sql.Identifier(name)

    def _runs(self, rows: np.ndarray) -> Iterator[tuple[int, sql.Composable]]:
        layouts = self._layouts[rows]
        for first, end in pairwise([0, *np.flatnonzero(np.diff(layouts)) + 1, len(rows)]):
            yield layouts[first], _between(rows[first], rows[end - 1])

    def _rounds(
        self, connection: psycopg.Connection, rows: np.ndarray
    ) -> list[tuple[int, sql.Composable]]:
        """A statement may touch a key once: first go all first versions, then all second ones."""
        key = [
            self._expressions[c]
            for c in self._table.conflict_key().columns
            if c in self._expressions
        ]
        if not key or len(rows) == 1:
            return list(self._runs(rows))
        everything = _between(rows[0], rows[-1])
        query = sql.SQL(
            "SELECT layout, array_agg(place)::text FROM ("
            "SELECT place, layout, CASE WHEN num_nonnulls({key}) = 0 THEN 1 "
            "ELSE row_number() OVER (PARTITION BY {key} ORDER BY place) END AS version "
            "FROM {staging} WHERE {everything}) AS versions "
            "GROUP BY version, layout ORDER BY version, min(place)"
        ).format(key=sql.SQL(", ").join(key), staging=self._staging, everything=everything)
        rounds = connection.execute(query).fetchall()
        if len(rounds) == 1:
            return [(rounds[0][0], everything)]
        listed = sql.SQL("place = ANY ({}::int[])")
        return [(layout, listed.format(places)) for layout, places in rounds]

    def _statement(self, layout: int, condition: sql.Composable) -> sql.Composable:
        given = {c: e for c, e in self._expressions.items() if c not in self._left_out[layout]}
        if MARK_COLUMN in self._table.columns:
            given[MARK_COLUMN] = sql.Literal(self._loader)
        conflict: sql.Composable = sql.SQL("")
        key = self._table.conflict_key().columns if self._updates else []
        if self._updates and (others := [sql.Identifier(c) for c in given if c not in key]):
            changes = (sql.SQL("{0} = excluded.{0}").format(column) for column in others)
            conflict = sql.SQL("ON CONFLICT ({}) DO UPDATE SET {}").format(
                sql.SQL(", ").join(map(sql.Identifier, key)), sql.SQL(", ").join(changes)
            )
        elif self._table.handler.on_conflict:
            conflict = sql.SQL("ON CONFLICT DO NOTHING")
        return sql.SQL("INSERT INTO {} ({}) SELECT {} FROM {} WHERE {} ORDER BY place {}").format(
            self._table.name,
            sql.SQL(", ").join(map(sql.Identifier, given)),
            sql.SQL(", ").join(given.values()),
            *(self._staging, condition, conflict),
        )


def _between(first: int, last: int) -> sql.Composable:
    return sql.SQL("place BETWEEN {} AND {}").format(int(first), int(last))


def _fitted(wkb: sql.Identifier, geometry: Geometry, postgis: str) -> sql.Composable:
    """With the column's SRID, dimensions and multiplicity."""
    value = "{gis}.ST_SetSRID({gis}.ST_GeomFromEWKB({wkb}), {srid})"
    if shape := geometry.shape:
        kind = shape.rstrip("ZM")
        force = {"": "2D", "Z": "3DZ", "M": "3DM", "ZM": "4D"}[shape.removeprefix(kind)]
        value = f"{{gis}}.ST_Force{force}({value})"
        if kind.startswith("Multi"):
            value = f"{{gis}}.ST_Multi({value})"
        elif kind in ("Point", "LineString", "Polygon"):
            # The second byte of our WKB is its type, and those above 3 have parts.
            value = (
                f"CASE WHEN get_byte({{wkb}}, 1) > 3 AND {{gis}}.ST_NumGeometries({value}) = 1 "
                f"THEN {{gis}}.ST_GeometryN({value}, 1) ELSE {value} END"
            )
    return sql.SQL(f"({value})::{{cast}}").format(
        gis=sql.Identifier(postgis), wkb=wkb, srid=geometry.srid, cast=sql.SQL(geometry.column.cast)
    )
