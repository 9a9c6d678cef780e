"""The `avro` codec: bare records of one schema, or framed ones whose schemas a registry holds."""

from collections import defaultdict
from functools import partial

import pyarrow as pa

from roadlake.codecs.avro_schemas import AvroReader
from roadlake.codecs.base import Decoded
from roadlake.codecs.inference import Document, to_table
from roadlake.codecs.messages import FRAME_BYTES, RejectedError, convert_sound, joined, read_each
from roadlake.codecs.records import RecordCodec
from roadlake.codecs.registry import Registry
from roadlake.codecs.schemas import merge_groups
from roadlake.errors import SettingsError
from roadlake.settings.codecs import FieldSettings, RegistrySettings


class AvroCodec(RecordCodec):
    def __init__(
        self, fields: FieldSettings, schema: bytes | None, registry: RegistrySettings | None
    ) -> None:
        super().__init__(fields)
        self._readers: dict[int, AvroReader] = {}
        self._fixed: AvroReader | None = None
        if schema is not None:
            try:
                self._fixed = AvroReader([schema])
            except ValueError as error:
                raise SettingsError(f"schema_file is not a usable Avro schema: {error}") from error
        elif registry:
            self._registry = Registry(registry)
        else:
            raise SettingsError("The avro codec needs a `schema_file` or a `schema_registry`.")

    def decode(self, values: pa.BinaryArray) -> Decoded:
        # Remembered for this batch only: an unknown schema may be registered at any moment.
        refusals: dict[int, str] = {}
        records, rejected = read_each(values, lambda value: self._read(value, refusals))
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

    def _read(self, value: bytes, refusals: dict[int, str]) -> tuple[AvroReader, Document]:
        if self._fixed:
            return self._fixed, self._fixed.read(value)
        if value[0] != 0 or len(value) < FRAME_BYTES:
            raise RejectedError("the message has no Schema Registry framing")
        schema_id = int.from_bytes(value[1:FRAME_BYTES])
        if schema_id not in self._readers and schema_id not in refusals:
            try:
                self._readers[schema_id] = AvroReader(self._registry.avro_schemas(schema_id))
            except RejectedError as reason:
                refusals[schema_id] = str(reason)
            except ValueError as error:
                refusals[schema_id] = f"schema {schema_id} is not usable: {error}"
        if schema_id in refusals:
            raise RejectedError(refusals[schema_id])
        reader = self._readers[schema_id]
        return reader, reader.read(value[FRAME_BYTES:])
