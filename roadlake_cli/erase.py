"""`roadlake erase`: remove a vehicle for good."""

import sys
from typing import Annotated

import typer

import roadlake
from roadlake.errors import InputError
from roadlake_cli.options import End, Start, parse_time
from roadlake_cli.terminal import counted, note, print_json

commands = typer.Typer()

_NOT_FOUND = "Warning: nothing has this id in that time. Check its case, spaces and leading zeros."


@commands.command()
def erase(
    vehicle: Annotated[str, typer.Option(help="Its id, exactly as `query` shows it.")],
    start: Start = None,
    end: End = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
) -> None:
    """Remove a vehicle from the archive and all results, and keep it out. Prints a receipt."""
    from roadlake import erasure
    from roadlake.clock import period_between
    from roadlake_cli.running import catch_up

    period = period_between(parse_time("--from", start), parse_time("--to", end))
    with roadlake.open() as project:
        if dry_run or not yes:
            found = erasure.survey(project, vehicle, period)
            print(
                f"Would erase {counted(found['records'], 'record')}, {found['quarantine']:,} "
                f"quarantined, and {counted(found['pieces'], 'matched piece')}."
            )
            if not found.total():
                note(_NOT_FOUND)
            if end is None:
                print("With no --to, all that the vehicle sends from now on is dropped too.")
            print("Out of reach:", *erasure.out_of_reach(project), sep="\n  ", flush=True)
            if dry_run:
                return
            if not sys.stdin.isatty():
                note("Nothing was erased. To erase, add --yes.")
                return
            if not typer.confirm("This cannot be undone. Erase?", err=True):
                raise InputError("Nothing was erased.")
        print_json(receipt := erasure.erase(project, vehicle, period))
        if yes and not any(receipt["removed"].values()):
            note(_NOT_FOUND)
        catch_up(project)
