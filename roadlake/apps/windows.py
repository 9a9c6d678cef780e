"""Windows over one series of fractions, each giving the sum above over the sum below.

Sums are integers, so a window that has slid for years is as exact as a new one.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

from roadlake.apps.application import positive_number
from roadlake.errors import InputError
from roadlake.settings.base import suggestion

_LONGEST = {"count": 100_000, "time": 31 * 86_400}
_CHOICES = {"window-class": ["count", "time"], "window-type": ["tumble", "slide"]}


@dataclass(frozen=True)
class Window:
    by_time: bool
    slides: bool
    #: In milliseconds or records.
    size: int

    @classmethod
    def of(cls, arguments: Mapping[str, str]) -> Self:
        for name in arguments:
            if name not in (known := [*_CHOICES, "interval", "timeout"]):
                raise InputError(f"Unknown argument {name!r}; {suggestion(name, known)}")
        kind, motion = (_choice(arguments, name) for name in _CHOICES)
        if kind == "time" and "interval" not in arguments:
            raise InputError("A time window needs the argument interval, its size in seconds.")
        size = positive_number("interval", arguments.get("interval", "1"), _LONGEST[kind])
        if kind == "count" and not size.is_integer():
            raise InputError("The interval of a count window is a whole number of records.")
        return cls(kind == "time", motion == "slide", round(size * (1000 if kind == "time" else 1)))

    def add(
        self, state: dict[str, Any], ms: int, above: int, below: int
    ) -> Iterator[tuple[int, float]]:
        """Yields the time and quotient of each window that this completes. Times never go back."""
        state.setdefault("sums", [0, 0, 0])
        if self.by_time and not self.slides:
            # A window includes its end, since a rate is stamped with the end of its period.
            end = -(-ms // self.size) * self.size
            if state["sums"][2] and state["end"] != end:
                yield state["end"], _close(state)
            state["end"] = end
        _count(state, above, below, 1)
        if self.slides:
            members = state.setdefault("members", [])
            members.append([ms, above, below])
            while members[0][0] <= ms - self.size if self.by_time else len(members) > self.size:
                _, old_above, old_below = members.pop(0)
                _count(state, -old_above, -old_below, -1)
            if self.by_time or len(members) == self.size:
                yield ms, state["sums"][0] / state["sums"][1]
        elif ms == state["end"] if self.by_time else state["sums"][2] == self.size:
            yield ms, _close(state)


def _count(state: dict[str, Any], *changes: int) -> None:
    state["sums"] = [total + change for total, change in zip(state["sums"], changes, strict=True)]


def _close(state: dict[str, Any]) -> float:
    (above, below, _), state["sums"] = state["sums"], [0, 0, 0]
    return float(above / below)


def _choice(arguments: Mapping[str, str], name: str) -> str:
    value = arguments.get(name, _CHOICES[name][0]).strip().lower()
    if value not in _CHOICES[name]:
        raise InputError(f"The argument {name} must be {' or '.join(_CHOICES[name])}.")
    return value
