"""Read the text of an RSQL filter."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cache
from typing import cast

from lark import Lark, Token, Tree
from lark.exceptions import UnexpectedCharacters, UnexpectedToken

from roadlake.archive.rsql.areas import Area, Box, Circle, Polygon
from roadlake.archive.rsql.literals import as_number
from roadlake.archive.rsql.tree import (
    AllOf,
    AnyOf,
    Node,
    Operator,
    ValueTest,
    Within,
    filter_error,
)
from roadlake.errors import InputError
from roadlake.settings.base import suggestion

# Together these keep the SQL within SQLite's limits on nesting and parameters.
MAX_CHARACTERS = 100_000
MAX_DEPTH = 20
MAX_CONDITIONS = 200
MAX_AREAS = 16
MAX_VALUES = 5_000

_GRAMMAR = r"""
    ?any_of: all_of (("," | _OR) all_of)*
    ?all_of: term ((";" | _AND) term)*
    ?term: condition | "(" any_of ")"
    condition: NAME OPERATOR (_value | "(" _value ("," _value)* ")")
    _value: WORD | QUOTED

    NAME: /[^\s"'();,=!~<>]+/
    WORD: /[^\s"'();,=!~<>]+/
    QUOTED: /"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'/s
    OPERATOR: /=[a-zA-Z]*=|!=|<=?|>=?/
    _AND: /and\b/i
    _OR: /or\b/i
    %ignore /\s+/
"""
_OPERATORS: dict[str, Operator] = {
    **{"==": "in", "=in=": "in", "!=": "out", "=out=": "out"},
    **{"<": "lt", "=lt=": "lt", "<=": "le", "=le=": "le"},
    **{">": "gt", "=gt=": "gt", ">=": "ge", "=ge=": "ge"},
}
_AREAS: dict[str, Callable[[list[float]], Area]] = {
    "=inboundingbox=": Box.from_numbers,
    "=incircle=": Circle.from_numbers,
    "=inpolygon=": Polygon.from_numbers,
}


def parse_filter(text: str) -> Node:
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"The filter is longer than the limit of {MAX_CHARACTERS:,} characters.")
    if unusable := re.search("[\0\ud800-\udfff]", text):
        raise filter_error(unusable.start() + 1, "this is not a character of text; remove it")
    parser = _parser().parse_interactive(text)
    seen: Counter[str] = Counter()
    try:
        for token in parser.iter_parse():
            seen["AREA"] += token.type == "OPERATOR" and token.lower() in _AREAS
            seen[token.type] += 1
            _check_limits(seen, _position(token))
        return _node(parser.feed_eof())
    except (UnexpectedCharacters, UnexpectedToken) as error:
        ended = isinstance(error, UnexpectedToken) and error.token.type == "$END"
        position = len(text) if ended else error.pos_in_stream or 0
        expected = _expectation(parser.accepts(), is_open=seen["LPAR"] > seen["RPAR"])
        raise filter_error(position + 1, f"expected {expected}") from None


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, start="any_of", parser="lalr")


def _position(token: Token) -> int:
    return (token.start_pos or 0) + 1


def _check_limits(seen: Counter[str], position: int) -> None:
    for count, limit, what in [
        (seen["LPAR"] - seen["RPAR"], MAX_DEPTH, "levels of parentheses"),
        (seen["OPERATOR"], MAX_CONDITIONS, "conditions"),
        (seen["AREA"], MAX_AREAS, "spatial conditions"),
        (seen["WORD"] + seen["QUOTED"], MAX_VALUES, "values"),
    ]:
        if count > limit:
            raise filter_error(position, f"the limit is {limit:,} {what}; split the query")


def _expectation(terminals: Iterable[str], is_open: bool) -> str:
    if "NAME" in terminals:
        return "a condition, such as eventType==probe"
    if "OPERATOR" in terminals:
        return "an operator: ==, !=, <, <=, >, >=, =in= or =out="
    if "WORD" in terminals:
        return "a value; one in quotes needs its closing quote"
    return (
        f"`;` (and), `,` (or) or {'`)`' if is_open else 'the end'}; "
        "put a value in quotes if it holds a space or any of \"'();,=!~<>"
    )


def _node(tree: Tree) -> Node:
    if tree.data == "condition":
        name, operator, *values = cast(list[Token], tree.children)
        return _condition(name, operator, values)
    parts = tuple(map(_node, tree.children))
    return AllOf(parts) if tree.data == "all_of" else AnyOf(parts)


def _condition(name: Token, written: Token, values: list[Token]) -> Node:
    operator, position = written.lower(), _position(written)
    if operator in _AREAS:
        numbers = [_number(value) for value in values]
        try:
            return Within(str(name), _position(name), _AREAS[operator](numbers))
        except ValueError as error:
            raise filter_error(position, str(error)) from None
    if operator not in _OPERATORS:
        raise filter_error(
            position, f"unknown operator; {suggestion(operator, [*_OPERATORS, *_AREAS])}"
        )
    if len(values) > 1 and operator not in ("=in=", "=out="):
        raise filter_error(position, f"{operator} takes one value; use =in= or =out= for a list")
    texts = tuple(_text(value) for value in values if value.lower() != "null")
    lists_null = len(texts) < len(values)
    if lists_null and _OPERATORS[operator] not in ("in", "out"):
        raise filter_error(position, "null has no order; write ==null or !=null")
    return ValueTest(str(name), _position(name), _OPERATORS[operator], texts, lists_null)


def _text(value: Token) -> str:
    return (
        re.sub(r"\\(.)", r"\1", value[1:-1], flags=re.S) if value.type == "QUOTED" else str(value)
    )


def _number(value: Token) -> float:
    try:
        return float(as_number(_text(value)))
    except ValueError as error:
        raise filter_error(_position(value), str(error)) from None
