"""Commands that say where each vehicle drove and stood."""

from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

import roadlake
from roadlake.errors import InputError
from roadlake.settings.choices import VehicleProfile
from roadlake_cli.options import (
    FORMAT,
    TABLE_ENDINGS,
    End,
    Output,
    Profile,
    Start,
    format_for,
    parse_period,
)
from roadlake_cli.profiles import with_results
from roadlake_cli.terminal import counted, note, output_to

if TYPE_CHECKING:
    from roadlake.archive.rows import Rows
    from roadlake.project import Project

commands = typer.Typer()

Vehicle = Annotated[str | None, typer.Option(help="Its id, exactly as `query` shows it.")]
Format = Annotated[Literal["csv", "jsonl", "parquet"] | None, FORMAT]


@commands.command()
def trips(
    vehicle: Vehicle = None,
    start: Start = None,
    end: End = None,
    file_format: Format = None,
    share: Annotated[
        bool, typer.Option("--share", help="Give each trip a random id, and trim its ends.")
    ] = False,
    trim: Annotated[
        float | None,
        typer.Option(metavar="METRES", help="With --share: at least so far. Left out: 300."),
    ] = None,
    profile: Profile = "car",
    output: Output = None,
) -> None:
    """Write the trips that start in a time: each is a drive from one stop to the next."""
    if trim is not None and not share:
        raise InputError("--trim belongs to --share. Give both, or neither.")
    if share and vehicle is not None:
        raise InputError("--share hides whose a trip is, so it cannot go with --vehicle.")

    def read(project: "Project", since: datetime | None, until: datetime | None) -> "Rows":
        if share:
            return project.trips.to_share(since, until, *([] if trim is None else [trim]))
        return project.trips.read(since, until, vehicle)

    _write(read, start, end, file_format, profile, output)


@commands.command()
def stops(
    vehicle: Vehicle = None,
    start: Start = None,
    end: End = None,
    file_format: Format = None,
    profile: Profile = "car",
    output: Output = None,
) -> None:
    """Write the stops that overlap a time, each with its place and zone."""
    _write(lambda p, *time: p.stops.read(*time, vehicle), start, end, file_format, profile, output)


def _write(
    read: Callable[["Project", datetime | None, datetime | None], "Rows"],
    start: str | None,
    end: str | None,
    file_format: str | None,
    profile: VehicleProfile,
    output: Path | None,
) -> None:
    from roadlake.archive.export import write_rows
    from roadlake.base.clock import DAY_MS, Period, period_between

    since, until = parse_period(start, end)
    chosen = file_format or format_for(output, TABLE_ENDINGS)
    with roadlake.open() as whole, output_to(output, chosen == "parquet") as out:
        project = with_results(whole, profile)
        write_rows(read(project, since, until), chosen, out)
        first, last = period_between(since, until)
        if due := project.trip_days.due(Period(first - DAY_MS + 1, last)):
            note(f"Not up to date: {counted(len(due), 'day')}. `roadlake run` or `up` does them.")
        elif not project.trip_days.is_begun():
            note("No fixes have been matched yet. `roadlake run` or `up` does that.")
