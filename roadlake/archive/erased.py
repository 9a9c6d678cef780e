"""Recognise the records of erased vehicles, of which only keyed hashes are kept."""

import hmac
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from roadlake.archive.layer import Layer
from roadlake.catalog.database import get_fact
from roadlake.catalog.schema import erasures
from roadlake.clock import Period

KEY_FACT = "erasure_key"

# A shorter id is too likely to turn up by chance in a record of someone else.
_TELLING_LENGTH = 5
_JSON_TEXT = rb'(?:[^"\\]|\\.)*+'
_QUOTED = re.compile(rb'"(%s)"?' % _JSON_TEXT)
_SEPARATORS = re.compile(rb"[,;|\t]")
_WORDS = re.compile(rb"[\w.@+-]+")


def keyed_hash(key: str, vehicle: bytes) -> str:
    return hmac.digest(key.encode(), vehicle, "sha256").hex()


@dataclass(frozen=True)
class Erasure:
    hash: str
    #: Of the id, in bytes.
    length: int
    period: Period
    asked_at: int


@dataclass(frozen=True)
class Erased:
    key: str
    erasures: list[Erasure]

    @classmethod
    def stored(cls, tx: sa.Connection) -> "Erased":
        rows = tx.execute(erasures.select().order_by(erasures.c.id))
        found = [Erasure(r.hash, r.length, Period(r.start, r.end), r.asked_at) for r in rows]
        return cls(get_fact(tx, KEY_FACT) or "" if found else "", found)

    def in_records(self, layer: Layer, table: pa.Table, is_quarantine: bool) -> np.ndarray:
        if not self.erasures:
            return np.zeros(len(table), bool)
        if is_quarantine:
            return self._in_quarantine(layer, table)
        times = layer.codec.event_times(table)
        return self.among(layer.codec.vehicles(table), times, times)

    def among(self, vehicles: pa.Array, first: pa.Array, last: pa.Array) -> np.ndarray:
        """Rows of an erased vehicle whose time touches its period, or is unknown."""
        found = np.zeros(len(vehicles), bool)
        ids = {
            keyed_hash(self.key, v.encode()): v for v in pc.unique(vehicles).drop_null().to_pylist()
        }
        for erasure in self.erasures:
            if erasure.hash in ids:
                begins = pc.less(first.cast(pa.int64()), erasure.period.end).fill_null(True)
                lasts = pc.greater_equal(last.cast(pa.int64()), erasure.period.start).fill_null(
                    True
                )
                ours = pc.equal(vehicles, ids[erasure.hash]).fill_null(False)
                found |= pc.and_(ours, pc.and_(begins, lasts)).to_numpy(zero_copy_only=False)
        return found

    def in_name(self, name: str) -> bool:
        """Whether a file is named after an erased vehicle."""
        text, hashes = name.encode(), {erasure.hash for erasure in self.erasures}
        starts = [0, *(mark.end() for mark in re.finditer(rb"[^A-Za-z0-9]", text))]
        return any(
            keyed_hash(self.key, text[start : start + length]) in hashes
            and not text[start + length : start + length + 1].isalnum()
            for length in {erasure.length for erasure in self.erasures}
            for start in starts
        )

    def _in_quarantine(self, layer: Layer, table: pa.Table) -> np.ndarray:
        """These records have no time to trust, and often no more than their bytes."""
        # What is sent after both the period and the erasure is new, and may yet be replayed.
        until: dict[str, int] = {}
        for each in self.erasures:
            until[each.hash] = max(until.get(each.hash, 0), each.period.end, each.asked_at)
        lengths = {erasure.length for erasure in self.erasures}
        name = re.escape((layer.codec.vehicle_field or "vehicle_id").rpartition(".")[2].encode())
        field = re.compile(rb'"%s"\s*:\s*(?:"(%s)|([^\s,}]+))' % (name, _JSON_TEXT))

        def is_ours(vehicle: str | None, key: bytes, value: bytes, received: int) -> bool:
            if vehicle:
                ids = [vehicle.encode()]
            else:
                named = [_unescaped(quoted) or bare for quoted, bare in field.findall(value)]
                ids = [key, *(named or self._possible_ids(value))]
            hashes = (keyed_hash(self.key, each) for each in ids if len(each) in lengths)
            return any(each in until and received <= until[each] for each in hashes)

        columns = (
            table["vehicle_id"] if "vehicle_id" in table.column_names else pa.nulls(len(table)),
            table["_key"].fill_null(b""),
            table["_value"].fill_null(b""),
            table["_received"].cast(pa.int64()).fill_null(0),
        )
        return np.fromiter(map(is_ours, *(column.to_pylist() for column in columns)), bool)

    def _possible_ids(self, value: bytes) -> Iterator[bytes]:
        lengths = {e.length for e in self.erasures if e.length >= _TELLING_LENGTH}
        texts = [_unescaped(text) for text in _QUOTED.findall(value)] if lengths else []
        for text in (value, *texts):
            cells = (cell.strip() for cell in _SEPARATORS.split(text))
            found = text.strip(), *cells, *_WORDS.findall(text)
            yield from (each for each in found if len(each) in lengths)
        for length in lengths:
            # Protobuf puts a text's length before it, and Avro twice that.
            prefixes = b"|".join(re.escape(bytes([n])) for n in (length, 2 * length) if n < 256)
            yield from re.findall(rb"(?s)(?=(?:%s)(.{%d}))" % (prefixes, length), value)


def _unescaped(json_text: bytes) -> bytes:
    try:
        return str(json.loads(b'"%s"' % json_text)).encode()
    except ValueError:
        return json_text
