"""The command that lends a machine to a project."""

from typing import Annotated

import typer

import roadlake

commands = typer.Typer()


@commands.command()
def worker(
    slots: Annotated[int, typer.Option(min=1, max=256, help="How many runs at a time.")] = 4,
) -> None:
    """Land and match for a `roadlake up` that runs elsewhere, until Ctrl-C."""
    from platform_defs.worker import work

    with roadlake.open() as project:
        work(project, slots)
