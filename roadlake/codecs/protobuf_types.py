"""Tell whether a framed protobuf message is of the type that a layer reads.

The bytes of one type often parse as another, so only the frame can tell.
"""

import base64
import re
from functools import partial
from typing import Any

from google.protobuf.descriptor import Descriptor
from google.protobuf.descriptor_pb2 import DescriptorProto, FileDescriptorProto
from google.protobuf.message import DecodeError, Message
from google.protobuf.unknown_fields import UnknownFieldSet

from roadlake.codecs.frames import Frame, SchemaId
from roadlake.codecs.messages import RejectedError
from roadlake.codecs.registry import KnownSchemas, SchemaRegistry

TypeNames = dict[tuple[int, ...], str]

_NOT_CODE = re.compile(r"""//[^\n]*|/\*.*?\*/|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'""", re.DOTALL)
_DECLARATIONS = re.compile(r"\bpackage\s+([\w.]+)\s*;|\bmessage\s+(\w+)\s*\{|([{}])")


class TypeCheck:
    def __init__(self, wanted: Descriptor, registry: SchemaRegistry | None) -> None:
        self._name = wanted.full_name
        self._own_file = _names_in(FileDescriptorProto.FromString(wanted.file.serialized_pb))
        self.registered = KnownSchemas(partial(_registered_names, registry))

    def check(self, frame: Frame, message: Message) -> None:
        if names := self.registered.get(frame.schema_id):
            if (name := names.get(frame.indexes)) != self._name:
                raise RejectedError(f"the message is {name or 'of no type'}, not {self._name}")
        elif self._own_file.get(frame.indexes) != self._name or _has_misfits(message):
            raise RejectedError(
                f"the message is of another type than {self._name}, going by `schema_file`; "
                "with a `schema_registry`, its name decides"
            )


def _registered_names(registry: SchemaRegistry | None, schema_id: SchemaId) -> TypeNames:
    """Empty when no registry can tell."""
    if registry is None:
        return {}
    text = registry.protobuf_schema(schema_id)
    try:
        return _names_in(FileDescriptorProto.FromString(base64.b64decode(text, validate=True)))
    except (ValueError, DecodeError):
        return _names_in(_outline(text))


def _outline(source: str) -> FileDescriptorProto:
    """The package and message types of a `.proto` file, without their fields."""
    file = FileDescriptorProto()
    scopes: list[Any] = [file.message_type]
    for package, message, brace in _DECLARATIONS.findall(_NOT_CODE.sub(" ", source)):
        if package and len(scopes) == 1:
            file.package = package
        elif message:
            scopes.append(scopes[-1].add(name=message).nested_type)
        elif brace == "{":
            scopes.append(scopes[-1])
        elif brace and len(scopes) > 1:
            scopes.pop()
    return file


def _names_in(file: FileDescriptorProto) -> TypeNames:
    names: TypeNames = {}

    def add(kind: DescriptorProto, indexes: tuple[int, ...], scope: str) -> None:
        names[indexes] = name = f"{scope}.{kind.name}".lstrip(".")
        # Producers differ on whether the types that protoc makes for maps are counted.
        declared = [each for each in kind.nested_type if not each.options.map_entry]
        has_maps = len(declared) < len(kind.nested_type)
        for listed in (kind.nested_type, declared) if has_maps else (declared,):
            for index, nested in enumerate(listed):
                if not nested.options.map_entry:
                    add(nested, (*indexes, index), name)

    for index, kind in enumerate(file.message_type):
        add(kind, (index,), file.package)
    return names


def _has_misfits(message: Message) -> bool:
    """A field of a known number is left unknown when it holds another kind of value."""
    known = message.DESCRIPTOR.fields_by_number
    return any(field.field_number in known for field in UnknownFieldSet(message))
