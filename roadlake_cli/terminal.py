"""Results go to standard output, and all else to standard error."""

import json
import logging
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from numbers import Integral
from pathlib import Path
from typing import Any, BinaryIO

from roadlake.base.atomic_files import replacing
from roadlake.errors import InputError

_PROGRESS_EVERY_S = 2


class _Progress(logging.Handler):
    """Shows every warning, and of progress a line now and then: short work stays silent."""

    def __init__(self) -> None:
        super().__init__()
        self._last = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            note(f"Warning: {record.getMessage()}")
        elif time.monotonic() - self._last >= _PROGRESS_EVERY_S:
            self._last = time.monotonic()
            note(_with_separators(record))


def _with_separators(record: logging.LogRecord) -> str:
    """The whole numbers of a progress line are counts."""
    if not record.args:
        return record.getMessage()
    values = (f"{each:,}" if isinstance(each, Integral) else each for each in record.args)
    return str(record.msg).replace("%d", "%s") % tuple(values)


def show_progress() -> None:
    engine = logging.getLogger("roadlake")
    engine.setLevel(logging.INFO)
    engine.handlers = [_Progress()]
    engine.propagate = False


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Nothing is cut or wrapped, so that ids and paths can be copied."""
    lines = [list(header), *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip(), flush=True)


def print_list(items: Sequence[Mapping[str, Any]], columns: Sequence[str], as_json: bool) -> None:
    """JSON has all that the items hold, and the table only these columns."""
    if as_json:
        print_json(items)
    else:
        print_table(columns, ([item[name] for name in columns] for item in items))


def _cell(value: Any) -> str:
    text = "" if value is None else str(value)
    # Control characters in a record could otherwise drive the terminal.
    return text if text.isprintable() else ascii(text)


@contextmanager
def output_to(path: Path | None, is_binary: bool = False) -> Iterator[BinaryIO]:
    """A file appears whole or not at all."""
    if path is None or str(path) == "-":
        if is_binary and sys.stdout.isatty():
            raise InputError("This format is not text. Name a file with --output.")
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    elif path.exists() and not path.is_file():  # such as /dev/null or a pipe
        with path.open("wb") as out:
            yield out
    else:
        if not path.parent.is_dir():
            raise InputError(f"{path}: the folder {path.parent} does not exist.")
        # Resolved, so that a link stays and its target is replaced.
        with replacing(path.resolve()) as draft, draft.open("wb") as out:
            yield out
