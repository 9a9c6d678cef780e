"""Go on after a part of some work has failed, and fail at the end."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

from roadlake.base.parallel import in_parallel
from roadlake.errors import DamagedFileError, MissingFileError, RoadlakeError

Item = TypeVar("Item")
Items = TypeVar("Items", range, list)
Result = TypeVar("Result")

#: These concern one file. After any other error, the next file would only fail likewise.
FILE_ERRORS = (DamagedFileError, MissingFileError)

_Kinds = tuple[type[Exception], ...]
_SHOWN = 10


@dataclass
class Failures:
    errors: list[RoadlakeError] = field(default_factory=list)

    @contextmanager
    def noting(self, *kinds: type[RoadlakeError]) -> Iterator[None]:
        """With no kinds named, it notes every error that roadlake raises on purpose."""
        try:
            yield
        except RoadlakeError as error:
            if kinds and not isinstance(error, kinds):
                raise
            self.errors.append(error.with_traceback(None))  # Its frames may hold large tables.

    def read_sound(
        self, files: Iterable[Item], read: Callable[[Item], Result]
    ) -> tuple[list[Item], list[Result]]:
        """The files that could be read, and what they hold. The others are noted."""

        def attempt(file: Item) -> tuple[Item, Result] | None:
            with self.noting(*FILE_ERRORS):
                return file, read(file)
            return None

        pairs = list(filter(None, in_parallel(attempt, files)))
        return [file for file, _ in pairs], [content for _, content in pairs]

    def raise_any(self) -> None:
        messages = list(dict.fromkeys(map(str, self.errors)))
        if len(messages) == 1:
            raise self.errors[0]
        if len(messages) > _SHOWN:
            messages[_SHOWN:] = [f"And {len(messages) - _SHOWN:,} more."]
        if messages:
            raise RoadlakeError("\n".join(messages))


def each_alone(items: Iterable[Item], work: Callable[[Item], Result]) -> list[Result]:
    """Work on all of the items, and only then raise what failed."""
    failures, results = Failures(), []
    for item in items:
        with failures.noting():
            results.append(work(item))
    failures.raise_any()
    return results


def in_halves(
    items: Items,
    work: Callable[[Items], Result],
    instead: Callable[[Items, Exception], Result],
    on: _Kinds,
    but: _Kinds = (),
) -> list[Result]:
    """Work on all items at once. Where that fails, halve them until the one to blame is alone.

    That one goes to `instead`. Errors of the kinds in `but` blame no item, and are raised.
    """
    try:
        return [work(items)]
    except but:
        raise
    except on as error:
        if not items:
            raise
        if len(items) == 1:
            return [instead(items, error)]
    halves = items[: len(items) // 2], items[len(items) // 2 :]
    return [result for half in halves for result in in_halves(half, work, instead, on, but)]
