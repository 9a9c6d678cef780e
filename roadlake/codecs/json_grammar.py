"""Regular expressions that pick out the messages which Arrow's JSON reader will take.

The reader fails a whole batch for one bad message. These patterns may pass over a good message,
which is then read by itself. They are for Arrow's RE2 on binary columns, so they match bytes.
They must stay small: RE2 is many times slower when a pattern outgrows its memory.
"""

from collections.abc import Iterable

import pyarrow as pa

_SPACE = r"[ \t\r\n]*"
_UNESCAPED = r'[^"\\\x00-\x1f]'
_ESCAPE = r'\\(?:["\\/bfnrt]|u(?:[0-9a-cefA-CEF][[:xdigit:]]|[dD][0-7])[[:xdigit:]]{2})'
_STRING = f'"(?:{_UNESCAPED}|{_ESCAPE})*"'
_INT64 = r"-?(?:0|[1-9]\d{0,17}|[1-8]\d{18})"
_FRACTION = r"(?:\.\d+)?(?:[eE](?:\+?\d\d?|-\d+))?"
_NUMBER = rf"-?(?:0|[1-9]\d*){_FRACTION}"
_SCALAR = f"{_STRING}|{_NUMBER}|true|false|null"
_TYPED_SCALARS = {
    pa.string(): _STRING,
    pa.int64(): _INT64,
    pa.float64(): _INT64 + _FRACTION,
    pa.bool_(): "true|false",
}
_TAIL = r"[\x80-\xbf]"

UTF8_PATTERN = (
    rf"^(?:[\x00-\x7f]|[\xc2-\xdf]{_TAIL}"
    rf"|(?:\xe0[\xa0-\xbf]|[\xe1-\xec\xee\xef]{_TAIL}|\xed[\x80-\x9f]){_TAIL}"
    rf"|(?:\xf0[\x90-\xbf]|[\xf1-\xf3]{_TAIL}|\xf4[\x80-\x8f]){_TAIL}{_TAIL})*$"
)


def message_pattern(layout: pa.StructType, nested_elsewhere: bool) -> str:
    """One JSON object whose keys in `layout`, where present, have the types given there."""
    unread = _unread_value() if nested_elsewhere else _SCALAR
    return f"^{_SPACE}{_typed(layout, unread)}{_SPACE}$"


def repeated_key_pattern(keys: Iterable[str]) -> str:
    quoted = [f'"{_literal(key.encode())}"' for key in keys]
    return "(?s)" + "|".join([r"\A\z", *(f"{key}.*{key}" for key in quoted)])


def _typed(kind: pa.DataType, unread: str) -> str:
    if pa.types.is_list(kind):
        return _sequence(r"\[", f"{_typed(kind.value_type, unread)}|null", r"\]")
    if not pa.types.is_struct(kind):
        return _TYPED_SCALARS[kind]
    members = [
        _member(f'"{_literal(field.name.encode())}"', f"{_typed(field.type, unread)}|null")
        for field in kind
    ]
    other_key = '"' + _rest_of_key_except({field.name.encode() for field in kind})
    member = "|".join([*members, _member(other_key, unread)])
    if unread == _SCALAR:
        return _sequence(r"\{", member, r"\}")
    # Checking commas would double a large pattern at each level, so here that is left to Arrow.
    return rf"\{{{_SPACE}(?:(?:{member}){_SPACE}(?:,{_SPACE})?)*\}}"


def _unread_value() -> str:
    """Up to three levels. To stay small, the inner two do not tell lists from objects.

    If a fault hides there, Arrow finds it, and the batch is read message by message.
    """
    item = f"(?:{_SCALAR}){_SPACE}"
    container = rf"[\[{{]{_SPACE}(?:{item}[,:]{_SPACE})*(?:{item})?[\]}}]"
    earlier = rf"(?:{item}[,:]|{container}{_SPACE},?){_SPACE}"
    inner = rf"{_SCALAR}|[\[{{]{_SPACE}(?:{earlier})*(?:{item})?[\]}}]"
    objects = _sequence(r"\{", _member(_STRING, inner), r"\}")
    return "|".join([_SCALAR, objects, _sequence(r"\[", inner, r"\]")])


def _member(key: str, value: str) -> str:
    return f"{key}{_SPACE}:{_SPACE}(?:{value})"


def _sequence(opening: str, item: str, closing: str) -> str:
    item = f"(?:{item}){_SPACE}"
    return f"{opening}{_SPACE}(?:{item}(?:,{_SPACE}{item})*)?{closing}"


def _rest_of_key_except(keys: set[bytes]) -> str:
    """RE2 has no lookahead, so this spells out where a key departs from each of `keys`."""
    initials = bytes(sorted({key[0] for key in keys if key}))
    options = [f'{_UNESCAPED[:-1]}{_literal(initials)}]{_UNESCAPED}*"']
    if b"" not in keys:
        options.append('"')
    for initial in (bytes([byte]) for byte in initials):
        rests = {key[1:] for key in keys if key.startswith(initial)}
        options.append(_literal(initial) + _rest_of_key_except(rests))
    return f"(?:{'|'.join(options)})"


def _literal(text: bytes) -> str:
    return "".join(f"\\x{byte:02x}" for byte in text)
