"""Commands that bring data in."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import roadlake
from roadlake.errors import InputError
from roadlake_cli.options import (
    TABLE_ENDINGS,
    Columns,
    DateOrder,
    LayerName,
    Output,
    Timezone,
    format_for,
    parse_time,
    read_options,
)
from roadlake_cli.terminal import counted, note, output_to

if TYPE_CHECKING:
    import pyarrow as pa

    from roadlake.simulation.fleet import Drive, Fleet

commands = typer.Typer()
stream = typer.Typer(no_args_is_help=True, help="Write to a Kafka topic, or go on reading one.")
commands.add_typer(stream, name="stream")

_FIXES_PER_SLICE = 500_000


@commands.command("import")
def import_files(
    layer: LayerName,
    places: Annotated[
        list[str], typer.Argument(metavar="FILE...", help="Files, folders or s3:// addresses.")
    ],
    columns: Columns = None,
    timezone: Timezone = None,
    date_order: DateOrder = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what would be imported, and change nothing.")
    ] = False,
    undo: Annotated[bool, typer.Option("--undo", help="Remove these files' records.")] = False,
    skip_bad_rows: Annotated[
        bool, typer.Option("--skip-bad-rows", help="Quarantine unreadable rows.")
    ] = False,
) -> None:
    """Archive GPS fixes from CSV, Parquet, GPX or JSON Lines. A file is imported once."""
    from roadlake.archive.importing import FileImport
    from roadlake.archive.tracefiles.files import find_files

    if undo and dry_run:
        raise InputError("Give either --undo or --dry-run, not both.")
    options = read_options(columns, timezone, date_order)
    with roadlake.open() as project:
        files = find_files(places, project.settings.s3)
        imports = [FileImport.of(project.layer(layer), file) for file in files]
        if undo:
            for each in imports:
                print(f"{each.file.name}: removed {counted(each.undo(), 'record')}")
            return
        # All files are checked first, so that a refusal leaves nothing half done.
        rehearsals = [each.rehearse(options, skip_bad_rows) for each in imports]
        for each, rehearsed in zip(imports, rehearsals, strict=True):
            is_new = rehearsed.rows or rehearsed.quarantined
            landed = each.run(options) if is_new and not dry_run else rehearsed
            verb = "would import" if dry_run else "imported"
            print(f"{each.file.name}: {verb} {counted(landed.rows, 'row')}", flush=True)
            if not is_new:
                note("  It is empty, or was imported before.")
            if dry_run:
                for field, header in each.file.columns(options).items():
                    print(f"  {field} from {header!r}")
            for reason, count in landed.reasons.most_common(5):
                note(f"  To the quarantine, {counted(count, 'row')}: {reason}")


@stream.command()
def put(
    topic: str,
    inputs: Annotated[
        list[Path], typer.Option("--input", help="A file or a folder of them; repeatable.")
    ],
    columns: Columns = None,
    timezone: Timezone = None,
    date_order: DateOrder = None,
) -> None:
    """Send files to a topic.

    CSV, Parquet and GPX give a GPS message for each fix, and JSON a message for each line or
    array element. Any other file is one message.
    """
    from roadlake.archive.tracefiles.messages import records_in
    from roadlake.streams.writer import Writer

    options = read_options(columns, timezone, date_order)
    with roadlake.open() as project:
        writer = Writer(project.kafka, topic)
        sent = sum(writer.send(records_in(path, options)) for path in inputs)
    print(f"Sent {counted(sent, 'message')} to {topic}")


@stream.command()
def resume(
    layer: LayerName,
    start: Annotated[str, typer.Option("--from", help="earliest, latest, a day or a time.")],
) -> None:
    """Say where a layer goes on whose topic has other offsets now, as after a failover."""
    from roadlake.archive.landing import go_on_from
    from roadlake.base.clock import to_ms

    time = None if start in ("earliest", "latest") else parse_time("--from", start)
    with roadlake.open() as project:
        if not project.layer(layer).settings.topic:
            raise InputError(f"The layer {layer} has no `topic`.")
        waiting = go_on_from(project.layer(layer), project.kafka, to_ms(time) if time else start)
    print(f"{layer} goes on with its next run; {counted(waiting, 'record')} to read")


@commands.command()
def simulate(
    map_file: Annotated[
        Path | None, typer.Option("--map", help="An OSM file; left out: the project's map.")
    ] = None,
    vehicles: int = 100,
    duration: Annotated[str, typer.Option(help="Such as '30 min' or '2 days'.")] = "1 h",
    start: Annotated[str | None, typer.Option(help="Left out: so that it ends now.")] = None,
    interval: Annotated[float, typer.Option(help="Seconds between fixes.")] = 5,
    noise: Annotated[float, typer.Option(help="Metres of GPS error.")] = 5,
    seed: int = 0,
    rough: Annotated[
        bool, typer.Option("--rough", help="With broken rules, queues, yards and faulty trackers.")
    ] = False,
    topic: Annotated[str | None, typer.Option(help="Send to this topic, not to a file.")] = None,
    live: Annotated[
        bool, typer.Option("--live", help="Start now, and keep pace with the clock.")
    ] = False,
    output: Output = None,
    truth: Annotated[Path | None, typer.Option(help="A file for the true traversals.")] = None,
) -> None:
    """Drive a seeded fleet, and send its fixes to Kafka or to a .csv, .jsonl or .parquet file."""
    from roadlake.base.fixes import FIXES
    from roadlake.codecs.gps_messages import to_records
    from roadlake.maps.osm import read_osm
    from roadlake.settings.base import parse_duration
    from roadlake.simulation.fleet import TRUTH, Fleet
    from roadlake.streams.writer import Writer

    try:
        length = parse_duration(duration)
    except ValueError as error:
        raise InputError(f"--duration: {error}") from None
    now = datetime.now(UTC).replace(microsecond=0)
    begin = parse_time("--start", start) or (now if live else now - length)
    with ExitStack() as stack:
        if topic or not map_file:
            project = stack.enter_context(roadlake.open())
        maps = None if map_file else project.maps
        graph = maps.graph(maps.require_active().id) if maps else read_osm(str(map_file))
        fleet = Fleet(graph, begin, vehicles, interval, noise, seed, rough=rough)
        writer = Writer(project.kafka, topic) if topic else None
        fix = FIXES.empty_table().select(["vehicle_id", "lon", "lat", "timestamp"]).schema
        to_file = output or not topic
        fixes_file = stack.enter_context(_table_file(output, fix)) if to_file else None
        truth_file = stack.enter_context(_table_file(truth, TRUTH)) if truth else None
        step = timedelta(seconds=1 if live else max(1, _FIXES_PER_SLICE * interval // vehicles))
        count = 0
        with suppress(KeyboardInterrupt):
            for drive in _drives(fleet, begin, begin + length, step, live):
                count += len(drive.fixes)
                if writer:
                    writer.send(to_records(drive.fixes))
                if fixes_file:
                    fixes_file(drive.fixes)
                if truth_file:
                    truth_file(drive.truth)
    note(f"Simulated {count:,} fixes")


@contextmanager
def _table_file(path: Path | None, schema: "pa.Schema") -> Iterator[Callable[["pa.Table"], None]]:
    """Gives a function that adds a table's rows, in the format that the file's name asks for."""
    from roadlake.archive.export import table_writer

    file_format = format_for(path, TABLE_ENDINGS)
    with output_to(path) as out, table_writer(schema, file_format, out) as write:
        yield lambda table: write(table.select(schema.names))


def _drives(
    fleet: "Fleet", now: datetime, end: datetime, step: timedelta, live: bool
) -> Iterator["Drive"]:
    while now < end:
        now = min(now + step, end)
        if live:
            time.sleep(max(0, (now - datetime.now(UTC)).total_seconds()))
        yield fleet.advance(now) if now < end else fleet.finish(end)
        logging.getLogger("roadlake").info("Simulated up to %s", f"{now:%Y-%m-%d %H:%M:%S%z}")
