"""Write tables as standard Avro container files, and read them back unchanged."""

import base64
import io
import json
import zlib
from itertools import pairwise
from types import SimpleNamespace
from typing import IO, Any

import fastavro
import numpy as np
import pyarrow as pa
from fastavro.write import Writer

from roadlake.codecs.avro_encoding import ORIGINAL_NAME, avro_schema, encode, longs
from roadlake.codecs.avro_schemas import for_reading
from roadlake.errors import InputError

#: The header entry that holds the exact Arrow schema; its number is the version of this mapping.
_SCHEMA_KEY = "roadlake.arrow_schema.1"
_BLOCK_BYTES = 2**18
_ROWS_PER_STEP = 16_384


def write_avro(table: pa.Table) -> bytes:
    """Columns are encoded whole, which is many times faster than fastavro's way, by row."""
    file = io.BytesIO()
    packed_schema = base64.b64encode(zlib.compress(table.schema.serialize())).decode()
    writer = Writer(
        file,
        avro_schema(table.schema),
        codec="deflate",
        compression_level=1,
        metadata={_SCHEMA_KEY: packed_schema},
    )
    for start in range(0, table.num_rows, _ROWS_PER_STEP):
        records = encode(table.slice(start, _ROWS_PER_STEP).to_struct_array().combine_chunks())
        _, offset_buffer, data = records.buffers()
        offsets = np.frombuffer(offset_buffer, np.int32, len(records) + 1)
        cuts = np.searchsorted(offsets, np.arange(_BLOCK_BYTES, offsets[-1], _BLOCK_BYTES))
        for first, end in pairwise(sorted({0, *cuts.tolist(), len(records)})):
            content = io.BytesIO(data[offsets[first] : offsets[end]])
            block: Any = SimpleNamespace(num_records=end - first, bytes_=content)
            writer.write_block(block)
    writer.flush()
    return file.getvalue()


def read_avro(file: IO[bytes]) -> pa.Table:
    try:
        blocks: Any = fastavro.block_reader(file)
        schema = _schema_in(blocks)
        record = _with_original_names(for_reading(json.loads(blocks.metadata["avro.schema"])))
        # A block is an Avro array without its count and its end, and reads fastest as one.
        array = fastavro.parse_schema({"type": "array", "items": record})
        kind = pa.struct(schema)
        plain = _plain_type(kind)
        batches = []
        for block in blocks:
            count = longs(np.array([block.num_records]))[0].as_py()
            stream = io.BytesIO(count + block.bytes_.getvalue() + b"\0")
            records = pa.array(fastavro.schemaless_reader(stream, array), plain)
            batches.append(pa.RecordBatch.from_struct_array(records.cast(kind)))
    except (ValueError, EOFError, LookupError, zlib.error) as error:
        raise InputError(
            "An Avro file is damaged or was not written by roadlake. `roadlake verify` names it."
        ) from error
    return pa.Table.from_batches(batches, schema).combine_chunks()


def read_avro_schema(file: IO[bytes]) -> pa.Schema:
    return _schema_in(fastavro.block_reader(file))


def _schema_in(blocks: Any) -> pa.Schema:
    packed_schema = zlib.decompress(base64.b64decode(blocks.metadata[_SCHEMA_KEY]))
    return pa.ipc.read_schema(pa.py_buffer(packed_schema))


def _with_original_names(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_with_original_names(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    restored = {key: _with_original_names(value) for key, value in schema.items()}
    return restored | ({"name": schema[ORIGINAL_NAME]} if ORIGINAL_NAME in schema else {})


def _plain_type(kind: pa.DataType) -> pa.DataType:
    """The nearest type that Arrow builds straight from what fastavro reads."""
    if pa.types.is_struct(kind):
        return pa.struct({field.name: _plain_type(field.type) for field in kind})
    if pa.types.is_map(kind):
        return pa.map_(_plain_type(kind.key_type), _plain_type(kind.item_type))
    if pa.types.is_list(kind):
        return pa.list_(_plain_type(kind.value_type))
    return pa.decimal128(20) if kind == pa.uint64() else kind
