"""Rewrite a protobuf message type into one that reads the same bytes and fits into columns."""

from collections import deque

from google.protobuf import descriptor_pb2, descriptor_pool
from google.protobuf.descriptor import Descriptor, FieldDescriptor

from roadlake.codecs.schemas import MAX_COLUMN_DEPTH, MAX_COLUMNS

_Field = descriptor_pb2.FieldDescriptorProto

#: The new name of `seconds` in a google.protobuf.Timestamp, by which its column is recognised.
TIMESTAMP_SECONDS = "timestamp_seconds_since_1970"


def columnar(root: Descriptor) -> Descriptor:
    """Enums become integers, so that unknown values survive.

    A message stays as bytes where it is empty, contains itself, or is past the limits of depth
    and width. That depends on the place, so every use of a message type gets its own copy.
    """
    files = [_new_file(0, root)]
    waiting = deque([(files[0], files[0].message_type[0], [root])])
    columns = len(root.fields)
    while waiting:
        file, copy, enclosing = waiting.popleft()
        for oneof in enclosing[-1].oneofs:
            if len(oneof.fields) > 1:
                copy.oneof_decl.add(name=oneof.name)
        for field in _readable(enclosing[-1]):
            added, inner = _add_field(file, copy, field), field.message_type
            if inner is None:
                continue
            if (
                not _readable(inner)
                or inner in enclosing
                or 2 * len(enclosing) > MAX_COLUMN_DEPTH
                or columns + len(inner.fields) - 1 > MAX_COLUMNS
            ):
                added.type = _Field.TYPE_BYTES
            else:
                columns += len(inner.fields) - 1
                if inner.GetOptions().map_entry:
                    home, nested = file, copy.nested_type.add(name=inner.name)
                    nested.options.map_entry = True
                    added.type_name = f".{copy.name}.{nested.name}"
                else:
                    files.append(home := _new_file(len(files), inner))
                    file.dependency.append(home.name)
                    nested = home.message_type[0]
                    added.type_name = f".{nested.name}"
                waiting.append((home, nested, [*enclosing, inner]))
    pool = descriptor_pool.DescriptorPool()
    for file in reversed(files):
        pool.Add(file)
    return pool.FindMessageTypeByName(files[0].message_type[0].name)


def _readable(message: Descriptor) -> list[FieldDescriptor]:
    return [field for field in message.fields if field.type != _Field.TYPE_GROUP]


def _new_file(number: int, message: Descriptor) -> descriptor_pb2.FileDescriptorProto:
    """Only proto3 has scalars that read as zero when absent, and only proto2 has required ones."""
    reads_as_zero = any(not (field.has_presence or field.is_repeated) for field in message.fields)
    return descriptor_pb2.FileDescriptorProto(
        name=f"{number}.proto",
        syntax="proto3" if reads_as_zero else "proto2",
        message_type=[descriptor_pb2.DescriptorProto(name=f"Message{number}")],
    )


def _add_field(
    file: descriptor_pb2.FileDescriptorProto,
    copy: descriptor_pb2.DescriptorProto,
    field: FieldDescriptor,
) -> descriptor_pb2.FieldDescriptorProto:
    is_seconds = field.full_name == "google.protobuf.Timestamp.seconds"
    added = copy.field.add(
        name=TIMESTAMP_SECONDS if is_seconds else field.name,
        json_name=f"field{field.number}",
        number=field.number,
        type=_Field.TYPE_INT32 if field.enum_type else field.type,
        label=_Field.LABEL_REPEATED if field.is_repeated else _Field.LABEL_OPTIONAL,
    )
    oneof = field.containing_oneof
    if oneof and len(oneof.fields) > 1:
        added.oneof_index = [known.name for known in copy.oneof_decl].index(oneof.name)
    elif file.syntax == "proto2":
        if field.is_required:
            added.label = _Field.LABEL_REQUIRED
    elif field.has_presence and not copy.options.map_entry:
        added.proto3_optional = True
        added.oneof_index = len(copy.oneof_decl)
        copy.oneof_decl.add(name=f"_{field.name}_presence")
    return added
