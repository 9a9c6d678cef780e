"""What an embedded application is, and how an installed one is found."""

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from typing import Any, Protocol

from roadlake.errors import InputError
from roadlake.settings.base import suggestion

SCHEME = "python:"

_GROUP = "roadlake.applications"


@dataclass
class MessageBatch:
    #: JSON objects, in the order in which the broker received them.
    messages: list[dict[str, Any]]
    #: Change it in place. It is kept as JSON, and is empty at first.
    state: dict[str, Any]
    now_ms: int
    #: Append (key, JSON object). Results with the same key stay in order.
    results: list[tuple[str, dict[str, Any]]] = field(default_factory=list)
    #: Count here the messages that were of no use, by a reason that quotes none of them.
    skipped: Counter[str] = field(default_factory=Counter)


class Application(Protocol):
    """Made from the processor's arguments; it raises `InputError` if they are wrong."""

    def process(self, batch: MessageBatch) -> None: ...


def load_application(name: str) -> tuple[Callable[[Mapping[str, str]], Application], str]:
    """The entry point's object and where it is. No other code is ever loaded."""
    installed = entry_points(group=_GROUP)
    if name not in installed.names:
        hint = suggestion(name, sorted(installed.names))
        raise InputError(f"No application {name!r} is installed; {hint}")
    try:
        return installed[name].load(), installed[name].value
    except Exception as error:
        raise InputError(f"Cannot load {name}: {type(error).__name__}: {error}") from error


def positive_number(name: str, text: str, most: int) -> float:
    with suppress(ValueError):
        if 0.001 <= float(text) <= most:
            return float(text)
    raise InputError(f"The argument {name} must be a number from 0.001 to {most:,}.")
