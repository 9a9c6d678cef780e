"""The `avro` codec: bare records of one schema, or framed ones whose schemas a registry holds."""

from collections import defaultdict
from functools import partial

import pyarrow as pa

from roadlake.codecs.avro_schemas import AvroReader
from roadlake.codecs.base import Decoded
from roadlake.codecs.editing import Editable
from roadlake.codecs.frames import SCHEMA_ID_HEADER, SchemaId, header_values, read_frame
from roadlake.codecs.inference import Document, to_table
from roadlake.codecs.messages import RejectedError, convert_sound, joined, read_each
from roadlake.codecs.records import RecordCodec
from roadlake.codecs.registry import KnownSchemas, SchemaRegistry
from roadlake.codecs.schemas import merge_groups
from roadlake.errors import SettingsError
from roadlake.settings.codecs import FieldSettings


class AvroCodec(RecordCodec):
    def __init__(
        self, fields: FieldSettings, schema: bytes | None, registry: SchemaRegistry | None
    ) -> None:
        super().__init__(fields)
        if schema is None and registry is None:
            raise SettingsError("The avro codec needs a `schema_file` or a `schema_registry`.")
        self._registry, self._readers = registry, KnownSchemas(self._registered_reader)
        try:
            self._fixed = None if schema is None else AvroReader([schema])
        except ValueError as error:
            raise SettingsError(f"schema_file is not a usable Avro schema: {error}") from error

    def decode(self, values: pa.BinaryArray, headers: pa.Array | None = None) -> Decoded:
        self._readers.forget_refusals()
        records, rejected = read_each(values, self._read, header_values(headers, SCHEMA_ID_HEADER))
        by_reader: dict[AvroReader, dict[int, Document]] = defaultdict(dict)
        for row, (reader, record) in records.items():
            by_reader[reader][row] = record
        versions = [
            part
            for reader, group in by_reader.items()
            for part in convert_sound(group, partial(to_table, kind=reader.type), rejected)
        ]
        parts = [
            joined([versions[member].rows for member in members], table)
            for members, table in merge_groups([version.table for version in versions])
        ]
        return Decoded(parts, rejected)

    def _read(self, value: bytes, header: bytes | None) -> tuple[AvroReader, Document]:
        reader, body = self._reader_and_body(value, header)
        return reader, reader.read(body)

    def _open(self, value: bytes, headers: pa.Array) -> Editable:
        reader, body = self._reader_and_body(value, header_values(headers, SCHEMA_ID_HEADER).get(0))
        document, write = reader.open(body)
        return Editable(document, lambda: value.removesuffix(body) + write())

    def _reader_and_body(self, value: bytes, header: bytes | None) -> tuple[AvroReader, bytes]:
        if self._fixed:
            return self._fixed, value
        frame = read_frame(value, header)
        return self._readers.get(frame.schema_id), frame.body

    def _registered_reader(self, schema_id: SchemaId) -> AvroReader:
        assert self._registry
        texts = self._registry.avro_schemas(schema_id)
        try:
            return AvroReader(texts)
        except ValueError as error:
            raise RejectedError(f"schema {schema_id} is not usable: {error}") from None
