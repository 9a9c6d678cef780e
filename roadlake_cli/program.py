"""How each of our programs starts, stops and fails."""

import errno
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer

from roadlake.base.garbage import collect_less_often
from roadlake.errors import RoadlakeError
from roadlake_cli.terminal import show_progress


def new_app(**options: Any) -> typer.Typer:
    # Typer's own tracebacks would show local variables, and so passwords.
    return typer.Typer(
        add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None, **options
    )


def printing(text: Callable[[], str], *flags: str, help: str) -> Any:
    """An option that prints a text and exits, whatever other options are missing."""

    def show(asked: bool) -> None:
        if asked:
            print(text())
            raise typer.Exit

    return typer.Option(*flags, callback=show, is_eager=True, help=help)


def _version() -> str:
    from importlib.metadata import version  # Slow to import.

    return version("roadlake")


PrintVersion = Annotated[bool, printing(_version, "--version", help="Print the version.")]


@contextmanager
def plain_interrupts() -> Iterator[None]:
    """The Kafka client may overlook an interrupt, which Python then wraps in a SystemError."""
    try:
        yield
    except SystemError as error:
        if isinstance(error.__cause__, KeyboardInterrupt):
            raise error.__cause__ from None
        raise


class _NoPandas:
    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


@contextmanager
def without_pandas() -> Iterator[None]:
    """Arrow imports it for its first array, which takes longer than most queries.

    Having missed it once, Arrow may not know a frame later. So only a program's end can use this.
    """
    sys.meta_path.insert(0, refusal := _NoPandas())
    try:
        yield
    finally:
        sys.meta_path.remove(refusal)


def run_program(app: Callable[[], object]) -> None:
    collect_less_often()
    # Or a thread for each core spins for a while when NumPy is imported.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    show_progress()
    # A shell's background jobs ignore SIGINT, and Dagster would copy that to SIGTERM.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as nohup leaves it
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    try:
        with plain_interrupts():
            app()
    except RoadlakeError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:  # Typer catches it only once it has read the command line.
        sys.exit(128 + signal.SIGINT)
    except OSError as error:
        if error.errno == errno.EPIPE:  # The reader, such as `head`, has had enough.
            os._exit(1)
        if not error.errno:
            raise
        sys.exit(f"{error.filename or 'roadlake'}: {os.strerror(error.errno)}.")
