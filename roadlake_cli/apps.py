"""Commands about apps."""

import typer

commands = typer.Typer()
