"""`roadlake erase`: remove a vehicle for good."""

import sys
from contextlib import suppress
from typing import Annotated

import typer

import roadlake
from roadlake.errors import InputError, RoadlakeError
from roadlake_cli.options import End, Start, parse_time
from roadlake_cli.terminal import counted, note, print_json

commands = typer.Typer()


@commands.command()
def erase(
    vehicle: Annotated[str, typer.Option(help="Its id, exactly as `query` shows it.")],
    start: Start = None,
    end: End = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
) -> None:
    """Remove a vehicle from the archive and all results, and keep it out. Prints a receipt."""
    from roadlake.base.clock import period_between
    from roadlake.features.ledger import REJECTS
    from roadlake.operations import erasure
    from roadlake_cli.running import catch_up

    period = period_between(parse_time("--from", start), parse_time("--to", end))
    with roadlake.open() as project:
        if dry_run or not yes:
            survey = erasure.survey(project, vehicle, period)
            found = survey.found
            print(
                f"Would erase {counted(found['records'], 'record')}, {found['quarantine']:,} "
                f"quarantined, and {counted(found['pieces'], 'matched piece')}."
            )
            if rows := found["features"] + found[REJECTS]:
                print(f"Would erase {counted(rows, 'row')} of feature tables and their rejects.")
            for what, why in survey.unfinished.items():
                note(f"Cannot search {what} now: {why}")
            if not found:
                note(erasure.NOT_FOUND)
            if end is None:
                print("With no --to, all that the vehicle sends from now on is dropped too.")
            print("Out of reach:", *survey.out_of_reach, sep="\n  ", flush=True)
            if dry_run:
                return
            if not sys.stdin.isatty():
                note("Nothing was erased. To erase, add --yes.")
                return
            if not typer.confirm("This cannot be undone. Erase?", err=True):
                raise InputError("Nothing was erased.")
        print_json(receipt := erasure.erase(project, vehicle, period))
        if receipt["outcome"] == "unfinished":
            with suppress(RoadlakeError):  # The receipt says what is wrong.
                catch_up(project)
            raise RoadlakeError(erasure.UNFINISHED)
        if yes and receipt["outcome"] == "not_found":
            note(erasure.NOT_FOUND)
        catch_up(project)
