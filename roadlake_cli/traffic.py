"""Commands that hand out speeds."""

import threading
from contextlib import suppress
from typing import Annotated, Literal

import typer

import roadlake
from roadlake_cli.options import Output, parse_time
from roadlake_cli.terminal import output_to

commands = typer.Typer()

_SPEED_COLUMNS = [
    *("window_start", "way_id", "from_node", "to_node"),
    *("length_m", "speed_kmh", "traversals", "vehicles"),
]


@commands.command()
def speeds(
    file_format: Annotated[Literal["csv"], typer.Option("--format")] = "csv",
    start: Annotated[str | None, typer.Option("--from", help="A UTC day or ISO time.")] = None,
    end: Annotated[str | None, typer.Option("--to", help="The same; not included.")] = None,
    output: Output = None,
) -> None:
    """Write the measured speed of each directed road segment and window."""
    from roadlake.export import CsvWriter

    with roadlake.open() as project, output_to(output) as out:
        project.maps.require_active()
        rows = project.speeds.read(parse_time("--from", start), parse_time("--to", end))
        writer = CsvWriter(out, _SPEED_COLUMNS)
        for table in rows:
            writer.write(table)


@commands.command()
def serve(
    port: Annotated[
        int | None,
        typer.Option(min=1, max=65535, help="Left out: `http.port`, or the first free from 8470."),
    ] = None,
    host: Annotated[str, typer.Option(help="Any but loopback needs ROADLAKE_TOKEN.")] = "127.0.0.1",
) -> None:
    """Serve the speed map and the HTTP APIs until Ctrl-C."""
    from roadlake.web.server import serving

    with roadlake.open() as project, serving(project, port, host) as url:
        print(f"Speed map and HTTP API: {url}  (Ctrl-C stops it)", flush=True)
        with suppress(KeyboardInterrupt):
            threading.Event().wait()
