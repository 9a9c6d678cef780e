"""Remove erased vehicles from the tables of a layer's handlers, and from what they set aside."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from psycopg import sql

from roadlake.archive.erased import Erased
from roadlake.archive.layer import Layer
from roadlake.base.clock import Period
from roadlake.base.conforming import conform_table
from roadlake.base.fixes import UTC_TIME
from roadlake.codecs.base import Sightings
from roadlake.codecs.paths import steps_of
from roadlake.codecs.schemas import JSON, OVERFLOW_COLUMN
from roadlake.codecs.ukis import META_COLUMN
from roadlake.features.ledger import REJECTS, Ledger, by_label
from roadlake.features.tables import MARK_COLUMN, Table, find_table, inspect_table
from roadlake.settings.features import HandlerSettings
from roadlake.streams.records import RAW


@dataclass
class ErasedRows:
    #: By erasure and kind.
    counts: Counter[tuple[str, str]] = field(default_factory=Counter)
    out_of_reach: list[str] = field(default_factory=list)


def erase_rows(
    ledger: Ledger, layer: Layer, handlers: list[HandlerSettings], erased: Erased
) -> ErasedRows:
    """For a transaction that holds the bookmark, and so keeps the layer's loaders off."""
    done, connection = ErasedRows(), ledger.connection
    if ledger.exists:
        _erase_rejects(ledger.created(), layer, list(by_label(handlers)), erased, done)
    for handler in handlers:
        if find_table(connection, handler.schema_name, handler.table_name):
            _erase_features(ledger, layer, inspect_table(connection, handler), erased, done)
    return done


def raw_without_erased(layer: Layer, records: pa.Table, erased: Erased) -> pa.Table:
    """They keep their order."""
    if not erased.erasures:
        return records
    records = conform_table(records, RAW)
    if not (finding := erased.in_records(layer, records, is_raw=True)).rows:
        return records
    remains = erased.remains(layer, records, finding)
    is_left = remains.is_untouched | np.isin(np.arange(len(records)), remains.rows)
    return remains.put_into(records).filter(is_left)


def _erase_rejects(
    ledger: Ledger, layer: Layer, labels: list[str], erased: Erased, done: ErasedRows
) -> None:
    for places, records, owed in ledger.rejects(labels):
        finding = erased.in_records(layer, records, is_raw=True)
        remains = erased.remains(layer, records, finding)
        ledger.replace_rejects(
            [places[row] for row in np.flatnonzero(~remains.is_untouched)],
            remains.records,
            "a vehicle was erased from it, and so was the reason",
            [dict.fromkeys(owed[row]) for row in remains.rows],  # A key may be the vehicle's id.
        )
        done.counts.update(finding.counts(REJECTS))


def _erase_features(
    ledger: Ledger, layer: Layer, table: Table, erased: Erased, done: ErasedRows
) -> None:
    fields, name = layer.settings.fields, f"the table {table.handler.table}"
    if (vehicle := _as_sent(table, fields.vehicle_id)) is None:
        done.out_of_reach.append(f"{name}, which has no column for `fields.vehicle_id`")
        return
    ours: sql.Composable = sql.Literal(True)
    if MARK_COLUMN in table.columns:
        ours = sql.SQL("{} = {}").format(sql.Identifier(MARK_COLUMN), ledger.loader)

    def distinct(document: sql.Composable) -> tuple[np.ndarray, Sightings]:
        """The documents that the rows have, and what the layer's codec sees in them."""
        query = sql.SQL("SELECT DISTINCT ({})::text FROM {} WHERE {}")
        found = ledger.connection.execute(query.format(document, table.name, ours))
        texts = [text for (text,) in found]
        columns = {
            OVERFLOW_COLUMN: pa.array(texts, JSON),
            "_received": pa.nulls(len(texts), UTC_TIME),
        }
        return np.array(texts, object), layer.codec.sightings(pa.table(columns))

    def among(document: sql.Composable, texts: np.ndarray) -> sql.Composable:
        return sql.SQL("{} AND ({})::text = ANY ({})").format(ours, document, texts.tolist())

    texts, seen = distinct(vehicle)
    if not (found := erased.among(seen.vehicles)):
        return
    ours = among(vehicle, texts[seen.rows[np.any([each for _, each in found], axis=0)]])
    document = _as_sent(table, fields.vehicle_id, fields.timestamp) or vehicle
    texts, seen = distinct(document)
    is_dated = seen.times.is_valid().to_numpy(zero_copy_only=False)
    for erasure, is_theirs in erased.among(seen.vehicles):
        covered = is_theirs & erasure.covers(seen.times, pa.nulls(len(is_theirs)))
        certain = covered & (is_dated | (erasure.period == Period()))
        # A row goes whole, so only if it tells of no other vehicle.
        going = np.setdiff1d(seen.rows[certain], seen.rows[~is_theirs])
        delete = sql.SQL("DELETE FROM {} WHERE {}").format(
            table.name, among(document, texts[going])
        )
        if len(going):
            done.counts[erasure.id, "features"] += ledger.connection.execute(delete).rowcount
        if len(np.setdiff1d(seen.rows[covered], going)):
            done.out_of_reach.append(
                f"{name}, whose rows of the vehicle also tell of others, or have no time"
            )


def _as_sent(table: Table, *paths: str | None) -> sql.Composable | None:
    """A JSON document of the columns that hold these paths. None if the table lacks one."""
    handler = table.handler
    properties: dict[str, sql.Composable] = {}
    meta: dict[str, sql.Composable] = {}
    for path in paths:
        first, *rest = steps_of(path or "")
        if first == META_COLUMN and rest:
            members, name, column = meta, rest[0], handler.metafield_map.get(rest[0])
        elif handler.property_map is None:
            members, name, column = properties, first, table.column_for(first)
        else:
            members, name, column = properties, first, handler.property_map.get(first)
        if not path or column not in table.columns or column in handler.predefined_values:
            return None
        members[name] = sql.Identifier(column)
    return _json_object(properties | ({META_COLUMN: _json_object(meta)} if meta else {}))


def _json_object(members: dict[str, sql.Composable]) -> sql.Composable:
    pairs = (sql.SQL("{}::text, {}").format(name, value) for name, value in members.items())
    return sql.SQL("jsonb_build_object({})").format(sql.SQL(", ").join(pairs))
