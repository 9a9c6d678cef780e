"""A parsed filter."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from roadlake.archive.rsql.areas import Area
from roadlake.errors import InputError

Operator = Literal["in", "out", "lt", "le", "gt", "ge"]


@dataclass(frozen=True)
class ValueTest:
    """`==` is `in` with one value, and `!=` is `out`. Values are text until a type is known."""

    name: str
    position: int
    operator: Operator
    values: tuple[str, ...]
    lists_null: bool = False


@dataclass(frozen=True)
class Within:
    name: str
    position: int
    area: Area


@dataclass(frozen=True)
class AllOf:
    parts: tuple["Node", ...]


@dataclass(frozen=True)
class AnyOf:
    parts: tuple["Node", ...]


Condition = ValueTest | Within
Node = Condition | AllOf | AnyOf


def conditions(node: Node) -> Iterator[Condition]:
    if isinstance(node, ValueTest | Within):
        yield node
    else:
        for part in node.parts:
            yield from conditions(part)


def required_values(node: Node, name: str) -> set[str] | None:
    """A record that matches has one of these under that name. None if it may have any."""
    if isinstance(node, AllOf | AnyOf):
        of_parts = [required_values(part, name) for part in node.parts]
        known = [values for values in of_parts if values is not None]
        if isinstance(node, AllOf):
            return set.intersection(*known) if known else None
        return set().union(*known) if len(known) == len(of_parts) else None
    if isinstance(node, ValueTest) and (node.name, node.operator) == (name, "in"):
        return None if node.lists_null else set(node.values)
    return None


def filter_error(position: int, message: str) -> InputError:
    """Messages point at the text and don't quote it, since it may hold a vehicle id."""
    end = "" if message.endswith((".", "?")) else "."
    return InputError(f"Filter, character {position}: {message}{end}")
