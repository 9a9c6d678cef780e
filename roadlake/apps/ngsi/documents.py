"""Check entities in NGSI-LD's normalized form, and show them in the forms that clients ask for.

Names are compared as they are written: a context is kept with its entity, and never fetched.
"""

import json
import math
import re
from collections.abc import Collection
from typing import Any

from roadlake.errors import InputError

Document = dict[str, Any]

PREFIX = "/ngsi-ld/v1"
JSON_LD = "application/ld+json"
CORE_CONTEXT = "https://uri.etsi.org/ngsi-ld/v1/ngsi-ld-core-context.jsonld"
CONTEXT_RELATION = "http://www.w3.org/ns/json-ld#context"
MAX_BYTES = 1 << 20

_MAX_DEPTH = 32
_SYSTEM_TIMES = ("createdAt", "modifiedAt")
_ENTITY_MEMBERS = ("id", "type", "@context", *_SYSTEM_TIMES)
_ATTRIBUTE_MEMBERS = ("type", "value", "object", "observedAt", "unitCode", "datasetId")
_URI = re.compile(r'[A-Za-z][\w+.-]{0,30}:[^\s<>"`]{1,400}')
_NAME = re.compile(r'[^\s<>"\'=;|(),]{1,200}')


class AlreadyExistsError(InputError):
    """The id is taken."""


class UnsupportedError(InputError):
    """A part of the standard that this store leaves out."""


def parse_json(content: bytes) -> Any:
    try:
        value = json.loads(content)
        _check_values(value, _MAX_DEPTH)
    except RecursionError:
        raise InputError(f"The body is nested deeper than the limit of {_MAX_DEPTH}.") from None
    except ValueError as error:
        raise InputError(f"The body is not JSON: {error}.") from None
    return value


def _check_values(value: Any, levels_left: int) -> None:
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError("a number is not finite")
    if isinstance(value, dict | list):
        if not levels_left:
            raise RecursionError
        for item in value.values() if isinstance(value, dict) else value:
            _check_values(item, levels_left - 1)


def check_uri(text: object, what: str) -> str:
    if not (isinstance(text, str) and text.isprintable() and _URI.fullmatch(text)):
        raise InputError(f"{what} must be a URI of up to 400 characters, like urn:ngsi-ld:Bus:1.")
    return text


def check_id(text: object) -> str:
    uri = check_uri(text, "The id")
    if re.search(r"/(attrs(/|$)|$)", uri):
        raise InputError("An id is part of a path, so it cannot end in / or contain /attrs.")
    return uri


def check_name(text: object, what: str) -> str:
    if not (isinstance(text, str) and text.isprintable() and _NAME.fullmatch(text)):
        raise InputError(f"{what} must be a name of up to 200 characters, with no spaces.")
    return text


def check_object(given: object, what: str) -> Document:
    if not isinstance(given, dict):
        raise InputError(f"{what} must be a JSON object.")
    return given


def attributes_of(entity: Document) -> Document:
    return {name: value for name, value in entity.items() if name not in _ENTITY_MEMBERS}


def checked_attributes(given: object) -> Document:
    """The attributes of an entity or a fragment, less the system times that a client sent back."""
    attributes = attributes_of(check_object(given, "An entity"))
    return {name: _checked_attribute(name, value) for name, value in attributes.items()}


def _checked_attribute(name: str, given: object) -> Document:
    check_name(name, "An attribute")
    if isinstance(given, list) and given and isinstance(given[0], dict):
        raise UnsupportedError(f"{name}: an attribute can have only one instance here.")
    kind = given.get("type") if isinstance(given, dict) else None
    if not isinstance(given, dict) or kind not in ("Property", "GeoProperty", "Relationship"):
        raise InputError(
            f'{name}: write an attribute like {{"type": "Property", "value": 1}} or '
            '{"type": "Relationship", "object": "urn:ngsi-ld:Bus:1"}.'
        )
    if kind == "Relationship":
        check_uri(given.get("object"), f"{name}: the object")
    elif given.get("value") is None:
        raise InputError(f"{name}: a {kind} needs a value.")
    return {
        member: value if member in _ATTRIBUTE_MEMBERS else _checked_attribute(member, value)
        for member, value in given.items()
        if member not in (*_SYSTEM_TIMES, "@context")
    }


def value_of(attribute: Any) -> Any:
    """A property's value or a relationship's object; None for what is neither."""
    return attribute.get("value", attribute.get("object")) if isinstance(attribute, dict) else None


def shown(entity: Document, options: Collection[str], names: Collection[str] = ()) -> Document:
    """With all attributes, unless `names` picks some."""
    hidden = () if "sysAttrs" in options else _SYSTEM_TIMES
    document = {name: entity[name] for name in _ENTITY_MEMBERS if name not in hidden}
    for name, attribute in attributes_of(entity).items():
        if not names or name in names:
            whole = {member: value for member, value in attribute.items() if member not in hidden}
            document[name] = value_of(attribute) if "keyValues" in options else whole
    return document


def context_link(url: str) -> str:
    return f'<{url}>; rel="{CONTEXT_RELATION}"; type="{JSON_LD}"'


def as_plain_json(documents: list[Document]) -> tuple[list[Document], dict[str, str]]:
    """The documents without their context, and a `Link` header if one address can stand for it."""
    contexts = [each.get("@context", CORE_CONTEXT) for each in documents]
    parts = [part for each in contexts for part in (each if isinstance(each, list) else [each])]
    own = [part for part in parts if part != CORE_CONTEXT] or [CORE_CONTEXT]
    is_address = isinstance(own[0], str) and re.fullmatch(r"[!#-;=?-~]{1,2000}", own[0])
    is_shared = is_address and own.count(own[0]) == len(own)
    plain = [{name: each[name] for name in each if name != "@context"} for each in documents]
    return plain, {"Link": context_link(own[0])} if is_shared else {}
