"""The `protobuf` codec: any message type of a descriptor set."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.descriptor import Descriptor
from google.protobuf.message import DecodeError
from ptars import HandlerPool

from roadlake.codecs.base import Decoded, Part
from roadlake.codecs.messages import FRAME_BYTES, RejectedError, convert_sound, read_each
from roadlake.codecs.protobuf_schemas import TIMESTAMP_SECONDS, columnar
from roadlake.codecs.records import RecordCodec
from roadlake.codecs.schemas import column_name
from roadlake.errors import SettingsError
from roadlake.settings.base import suggestion
from roadlake.settings.codecs import FieldSettings

_NOT_PROTOBUF = "the message is cut off, too deeply nested or not protobuf of this type"


def find_message(descriptor_set: bytes, name: str) -> Descriptor:
    pool = descriptor_pool.DescriptorPool()
    try:
        files = descriptor_pb2.FileDescriptorSet.FromString(descriptor_set).file
        for file in files:
            pool.Add(file)
    except (DecodeError, TypeError) as error:
        raise SettingsError(
            "schema_file is not a complete protobuf descriptor set. Make one with "
            "`protoc --include_imports --descriptor_set_out=FILE your.proto`."
        ) from error
    try:
        return pool.FindMessageTypeByName(name)
    except KeyError:
        known = [f"{f.package}.{kind.name}".lstrip(".") for f in files for kind in f.message_type]
        raise SettingsError(
            f"schema_file has no message {name!r}; {suggestion(name, known)}"
        ) from None


class ProtobufCodec(RecordCodec):
    def __init__(self, fields: FieldSettings, descriptor: Descriptor) -> None:
        super().__init__(fields)
        if not descriptor.fields:
            raise SettingsError(f"The message {descriptor.full_name} has no fields to archive.")
        rewritten = columnar(descriptor)
        self._message = message_factory.GetMessageClass(rewritten)
        self._handler = HandlerPool([rewritten.file]).get_for_message(rewritten)

    def decode(self, values: pa.BinaryArray) -> Decoded:
        if not len(values):
            return Decoded([Part(np.arange(0), self._to_table([]))], {})
        messages, rejected = read_each(values, self._read)
        return Decoded(convert_sound(messages, self._to_table, rejected), rejected)

    def _read(self, value: bytes) -> bytes:
        """ptars fails a whole batch for one bad message, so Google's parser sees each first."""
        body = _unframed(value) if value[0] == 0 else value
        try:
            message = self._message.FromString(body)
        except DecodeError:
            raise RejectedError(_NOT_PROTOBUF) from None
        if not message.IsInitialized():
            raise RejectedError(f"{message.FindInitializationErrors()[0]} is missing")
        # Written again, a message has each field once, as ptars expects.
        return message.SerializeToString()

    def _to_table(self, messages: list[bytes]) -> pa.Table:
        batch = self._handler.list_to_record_batch(messages)
        names = [column_name(name) for name in batch.schema.names]
        return pa.table([_finished(column) for column in batch.columns], names=names)


def _unframed(value: bytes) -> bytes:
    """No protobuf starts with a zero byte. After the frame come a count and as many varints."""
    start, left = FRAME_BYTES + 1, value[FRAME_BYTES] // 2 if len(value) > FRAME_BYTES else 1
    while left and start < len(value):
        left -= value[start] < 0x80
        start += 1
    if left:
        raise RejectedError(_NOT_PROTOBUF)
    return value[start:]


def _finished(values: pa.Array) -> pa.Array:
    """Let every member be null, as Parquet needs, and make times, which ptars would overflow."""
    if not pa.types.is_nested(values.type):
        return values
    if pa.types.is_map(values.type):
        return pa.MapArray.from_arrays(values.offsets, values.keys, _finished(values.items))
    if pa.types.is_list(values.type):
        return pa.ListArray.from_arrays(values.offsets, _finished(values.values))
    members = values.flatten()
    if values.type.names[0] == TIMESTAMP_SECONDS:
        seconds, nanos = members
        micros = pc.add_checked(pc.multiply_checked(seconds, 10**6), pc.divide(nanos, 1000))
        return micros.cast(pa.timestamp("us", "UTC"))
    return pa.StructArray.from_arrays(
        list(map(_finished, members)), values.type.names, mask=values.is_null()
    )
