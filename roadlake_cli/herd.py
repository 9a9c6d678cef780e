"""Commands about herd."""

import typer

commands = typer.Typer()
