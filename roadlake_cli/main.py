"""The `roadlake` command. Commands import the engine when called, so `--help` is instant."""

import errno
import os
import signal
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from roadlake.errors import RoadlakeError
from roadlake_cli import archive, demo, loading, project, roads, running
from roadlake_cli.terminal import show_progress

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    # Its tracebacks would show local variables, and so passwords.
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for part in (project, demo, running, loading, archive, roads):
    app.add_typer(part.commands)


def _print_version(asked: bool) -> None:
    if asked:
        print(version("roadlake"))
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Archive vehicle streams, match them to roads and get road speeds.

    Commands work on the project in the current folder, or in ROADLAKE_PROJECT.
    """


def main() -> None:
    show_progress()
    for stop in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(stop) != signal.SIG_IGN:  # as nohup leaves it
            signal.signal(stop, signal.default_int_handler)
    try:
        app()
    except RoadlakeError as error:
        sys.exit(str(error))
    except OSError as error:
        if error.errno == errno.EPIPE:  # The reader, such as `head`, has had enough.
            os._exit(1)
        if not error.errno:
            raise
        sys.exit(f"{error.filename or 'roadlake'}: {os.strerror(error.errno)}.")
