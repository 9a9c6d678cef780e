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
from roadlake_cli.file_options import FileOptions, with_file_options
from roadlake_cli.options import (
    TABLE_ENDINGS,
    LayerName,
    Output,
    Profile,
    format_for,
    parse_time,
)
from roadlake_cli.program import plain_interrupts
from roadlake_cli.terminal import counted, note, output_to

if TYPE_CHECKING:
    import pyarrow as pa

    from roadlake.archive.file_versions import FileVersion
    from roadlake.archive.rehearsing import Rehearsal
    from roadlake.settings.layers import LayerSettings
    from roadlake.simulation.fleet import Drive, Fleet

commands = typer.Typer()
stream = typer.Typer(no_args_is_help=True, help="Write to a Kafka topic, or go on reading one.")
commands.add_typer(stream, name="stream")

_FIXES_PER_SLICE = 500_000


@commands.command("import")
@with_file_options
def import_files(
    file_options: FileOptions,
    layer: LayerName,
    places: Annotated[
        list[str], typer.Argument(metavar="FILE...", help="Files, folders or s3:// addresses.")
    ],
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what would be imported, and change nothing.")
    ] = False,
    undo: Annotated[bool, typer.Option("--undo", help="Remove these files' records.")] = False,
    replace: Annotated[
        bool, typer.Option("--replace", help="Remove what earlier files of these names added.")
    ] = False,
    skip_bad_rows: Annotated[
        bool, typer.Option("--skip-bad-rows", help="Quarantine unreadable rows.")
    ] = False,
) -> None:
    """Archive GPS fixes from files, each row once.

    It reads CSV, JSON, Parquet, workbooks, GPX, NMEA, GeoJSON, GeoPackage, Shapefiles and KML.
    A gtfs-rt layer takes GTFS-Realtime feeds, one in each file.
    """
    from roadlake.archive.importing import find_imports, remove_versions
    from roadlake.archive.rehearsing import refuse_if_needed, rehearse_all

    if undo and (dry_run or replace):
        raise InputError("Give --undo alone, without --dry-run or --replace.")
    with roadlake.open() as project:
        target = project.layer(layer)
        options = file_options(fields=target.settings.fields)
        imports = find_imports(target, places, project.settings.s3, options)
        going: dict[str, FileVersion] = {}
        for each in imports if undo or replace else []:
            going |= each.versions(earlier_too=replace, only_its_table=bool(options.table))
        if not options.force:
            refuse_if_needed(target, going)
        if undo and target.settings.holds_feeds:  # At once, since thousands may share a file.
            print(f"Removed {counted(remove_versions(target, going), 'feed')}")
            return
        if undo:
            for each in imports:
                print(f"{each.file.name}: removed {counted(removed := each.undo(), 'record')}")
                if not removed:
                    note("  If it was edited since its import, use --replace.")
            return
        rehearsals = rehearse_all(imports, options, skip_bad_rows, going)
        if replace:
            records = sum(version.records for version in going.values())
            records = remove_versions(target, going) if going and not dry_run else records
            verb = "Would remove" if dry_run else "Removed"
            print(f"{verb} {counted(records, 'record')} of earlier versions")
        for each, rehearsed in zip(imports, rehearsals, strict=True):
            if (rehearsed.landed.rows or rehearsed.landed.quarantined) and not dry_run:
                rehearsed.landed = each.run(options)
            if target.settings.holds_feeds:
                _report_feed(each.file.name, rehearsed, dry_run)
            else:
                _report(each.file.name, rehearsed, dry_run, target.settings)


def _report_feed(name: str, done: "Rehearsal", dry_run: bool) -> None:
    verb, rows = "would import" if dry_run else "imported", done.vehicles * done.landed.rows
    print(f"{name}: {verb} {counted(rows, 'row')}", flush=True)
    if rows and done.invalid:
        note(f"  Stale or incomplete, so not to be matched: {counted(done.invalid, 'row')}.")
    elif done.landed.quarantined:
        note(f"  To the quarantine: {next(iter(done.landed.reasons))}")
    elif done.landed.rows and not rows:
        note("  It holds no vehicle positions.")
    elif not rows:
        note("  It is empty." if done.is_empty else "  Imported before.")


def _report(name: str, done: "Rehearsal", dry_run: bool, layer: "LayerSettings") -> None:
    verb = "would import" if dry_run else "imported"
    print(f"{name}: {verb} {counted(done.landed.rows, 'row')}", flush=True)
    for field, header in done.columns.items() if dry_run else []:
        print(f"  {field} from {header!r}")
    if done.is_empty:
        note("  It is empty.")
    if done.held:
        note(f"  Imported before: {counted(done.held, 'row')}. To read them anew, add --replace.")
    if done.lacking and done.held:
        note(f"  An earlier version has {counted(done.lacking, 'row')} that this one lacks.")
    if done.invalid:
        note(f"  Flagged invalid, so not to be matched: {counted(done.invalid, 'row')}.")
    for added in layer.fields.added_columns if done.columns else []:
        value = "null" if added in layer.fields.extra else layer.default_profile
        if added not in done.columns:
            remedy = f"Name one with --column {added}=HEADER."
            note(f"  No column for {added}, so it is {value}. {remedy}")
    for reason, count in done.landed.reasons.most_common(5):
        note(f"  To the quarantine, {counted(count, 'row')}: {reason}")


@stream.command()
@with_file_options
def put(
    file_options: FileOptions,
    topic: str,
    inputs: Annotated[
        list[Path], typer.Option("--input", help="A file or a folder of them; repeatable.")
    ],
) -> None:
    """Send files to a topic.

    Tables, GPX and NMEA give a GPS message for each fix, and JSON a message for each line or
    array element. Any other file is one message.
    """
    from roadlake.archive.tracefiles.messages import records_in
    from roadlake.streams.writer import Writer

    options = file_options()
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
    profile: Profile = "car",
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
        maps = None if map_file else project.of_profile(profile).maps
        graph = (
            maps.graph(maps.require_active().id)
            if maps
            else read_osm(str(map_file), profile=profile)
        )
        fleet = Fleet(graph, begin, vehicles, interval, noise, seed, rough=rough)
        writer = Writer(project.kafka, topic) if topic else None
        fix = FIXES.empty_table().select(["vehicle_id", "lon", "lat", "timestamp"]).schema
        to_file = output or not topic
        fixes_file = stack.enter_context(_table_file(output, fix)) if to_file else None
        truth_file = stack.enter_context(_table_file(truth, TRUTH)) if truth else None
        step = timedelta(seconds=1 if live else max(1, _FIXES_PER_SLICE * interval // vehicles))
        count = 0
        with suppress(KeyboardInterrupt), plain_interrupts():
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
