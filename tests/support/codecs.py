"""Open codecs and check what they decode."""

import io
import json
import warnings
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from avro.datafile import DataFileReader
from avro.io import DatumReader

from roadlake.archive.avro_files import read_avro, write_avro
from roadlake.codecs.choose import open_codec
from roadlake.codecs.schemas import merge_tables
from roadlake.settings.codecs import CodecSettings
from roadlake.streams.records import HEADERS


def make_codec(codec="gps", folder=Path(), registry=None, **settings):
    return open_codec(CodecSettings(codec=codec, **settings), folder, registry)


def decode(codec, messages, headers=None):
    """Messages are bytes, or documents to write as JSON. Each must be accounted for once."""
    values = [m if isinstance(m, bytes) else json.dumps(m).encode() for m in messages]
    sent = headers and pa.array([[("__value_schema_id", b"?")], *headers], HEADERS)[1:]
    decoded = codec.decode(pa.array([b"before the slice", *values], pa.binary())[1:], sent)
    for part in decoded.parts:
        part.table.validate(full=True)
        assert len(part.rows) == part.table.num_rows
        assert list(part.rows) == sorted(part.rows)
    placed = [row for part in decoded.parts for row in part.rows]
    assert sorted([*placed, *decoded.rejected]) == list(range(len(values)))
    return decoded


def one_table(codec, messages, headers=None):
    decoded = decode(codec, messages, headers)
    assert decoded.rejected == {}
    (part,) = decoded.parts
    return part.table


def apache_records(content):
    with warnings.catch_warnings(action="ignore"):  # about logical types newer than the reader
        return list(DataFileReader(io.BytesIO(content), DatumReader()))


def assert_storable(table):
    """It survives both file formats, and what landing and queries do to it."""
    backwards = table.take(list(reversed(range(table.num_rows))))
    assert backwards[:1].equals(table[table.num_rows - 1 :])
    assert table.filter([True] * table.num_rows).equals(table)
    assert merge_tables([table.schema.empty_table(), table])[0].equals(table)
    parquet = io.BytesIO()
    pq.write_table(table, parquet)
    assert pq.read_table(parquet).equals(table)
    content = write_avro(table)
    assert read_avro(io.BytesIO(content)).equals(table)
    assert len(apache_records(content)) == table.num_rows
