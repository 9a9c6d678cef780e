"""NGSI-LD's query language, less regular expressions."""

import json
import operator
import re
from collections.abc import Callable
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

from roadlake.apps.ngsi.documents import Document, UnsupportedError, value_of
from roadlake.errors import InputError

if TYPE_CHECKING:
    from lark import Lark

_MAX_CHARACTERS = 2000
_MAX_BRACKETS = 50
_GRAMMAR = r"""
    ?any_of: all_of ("|" all_of)*
    ?all_of: term (";" term)*
    ?term: "(" any_of ")"
        | PATH -> has
        | PATH (EQUALITY | ORDER) VALUE -> compares
        | PATH EQUALITY VALUE ("," VALUE)+ -> compares
        | PATH EQUALITY VALUE ".." VALUE -> within

    PATH: /[^\s"'=!~<>;|(),\[\]]+(\[[^\]]+\])*/
    VALUE: /"(?:[^"\\]|\\.)*"|(?:(?!\.\.)[^\s"'=!~<>;|(),])+/
    EQUALITY: "==" | "!="
    ORDER: /[<>]=?/
    %ignore /\s+/
"""
_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    **{"==": operator.eq, "!=": operator.eq},
    **{"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
}


@lru_cache(maxsize=1000)
def parse_query(text: str) -> Callable[[Document], bool]:
    from lark.exceptions import UnexpectedInput

    if len(text) > _MAX_CHARACTERS or text.count("(") > _MAX_BRACKETS:
        raise InputError(f"q is limited to {_MAX_CHARACTERS} characters and {_MAX_BRACKETS} `(`.")
    try:
        tree = _parser().parse(text)
    except UnexpectedInput as error:
        if "~=" in text:
            raise UnsupportedError("q: regular expressions (~=) are not supported.") from None
        raise InputError(
            f'q cannot be read at character {error.column}. Write it like state=="RUNNING";size>2.'
        ) from None
    return lambda entity: _holds(tree, entity)


@cache
def _parser() -> "Lark":
    from lark import Lark  # Sensors read entities, but never parse a query.

    return Lark(_GRAMMAR, start="any_of", parser="lalr")


def _holds(node: Any, entity: Document) -> bool:
    if node.data in ("any_of", "all_of"):
        combine = any if node.data == "any_of" else all
        return combine(_holds(child, entity) for child in node.children)
    found = _look_up(entity, node.children[0])
    if found is None or node.data == "has":
        return found is not None
    sign, wanted = node.children[1], [_literal(text) for text in node.children[2:]]
    values = found if isinstance(found, list) else [found]
    if node.data == "within":
        hit = any(_is(v, ">=", wanted[0]) and _is(v, "<=", wanted[1]) for v in values)
    else:
        hit = any(_is(value, sign, other) for value in values for other in wanted)
    return hit != (sign == "!=")


def _look_up(entity: Document, path: str) -> Any:
    """`a.b` leads to a sub-attribute, and `a[b]` into a value."""
    found: Any = entity
    for name in path.partition("[")[0].split("."):
        found = found.get(name) if isinstance(found, dict) else None
    found = value_of(found) if isinstance(found, dict) else found
    for key in ".".join(re.findall(r"\[(.+?)\]", path)).split(".") if "[" in path else ():
        found = found.get(key) if isinstance(found, dict) else None
    return found.get("@value", found) if isinstance(found, dict) else found


def _literal(text: str) -> Any:
    try:
        return json.loads(text) if text[0] not in "[{" else str(text)
    except ValueError:  # URIs and times have no quotes.
        return text.strip('"')


def _is(value: Any, sign: str, other: Any) -> bool:
    kinds = {type(value), type(other)}
    are_alike = kinds <= {int, float} or kinds in ({str}, {bool})
    return are_alike and _COMPARISONS[sign](value, other)
