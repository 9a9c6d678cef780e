"""The `roadlake` command. Commands import the engine when called, so `--help` is instant."""

from roadlake_cli import (
    apps,
    archive,
    demo,
    erase,
    herd,
    loading,
    maps,
    match,
    project,
    route,
    running,
    speeds,
    sql,
    trips,
    worker,
)
from roadlake_cli.program import PrintVersion, new_app, run_program

app = new_app(no_args_is_help=True)
for part in (
    project,
    demo,
    running,
    worker,
    loading,
    archive,
    sql,
    erase,
    maps,
    match,
    speeds,
    trips,
    route,
    herd,
    apps,
):
    app.add_typer(part.commands)


@app.callback()
def _root(_: PrintVersion = False) -> None:
    """Archive vehicle streams, match them to roads and get road speeds.

    Commands work on the project in the current folder, or in ROADLAKE_PROJECT.
    """


def main() -> None:
    run_program(app)
