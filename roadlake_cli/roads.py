"""Commands about maps, matches and speeds."""

import io
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer

import roadlake
from roadlake_cli.options import (
    AsJson,
    Columns,
    DateOrder,
    Output,
    Timezone,
    read_options,
)
from roadlake_cli.terminal import counted, note, output_to, print_json, print_table

commands = typer.Typer()
maps = typer.Typer(no_args_is_help=True, help="Base maps.")
commands.add_typer(maps, name="map")


@maps.command()
def add(
    file: Annotated[Path, typer.Argument(help="An .osm.pbf or .osm file.")],
    bbox: Annotated[str | None, typer.Option(help="Keep only west,south,east,north.")] = None,
    polygon: Annotated[Path | None, typer.Option(help="Keep only this file's area.")] = None,
) -> None:
    """Add a base map. The first one is active."""
    from roadlake.maps.area import parse_area

    with roadlake.open() as project:
        added = project.maps.add(file, parse_area(bbox, polygon))
    state = "active" if added.active else "not active"
    print(f"{added.name} is map {added.id}: {counted(added.segments, 'segment')}, {state}")


@maps.command("list")
def list_maps(as_json: AsJson = False) -> None:
    """List the base maps, oldest first."""
    with roadlake.open() as project:
        listed = project.maps.all()
    if as_json:
        print_json([asdict(base_map) for base_map in listed])
    else:
        rows = ((m.id, m.name, f"{m.segments:,}", "active" if m.active else "") for m in listed)
        print_table(["map", "name", "segments", "state"], rows)


@commands.command()
def match(
    traces: Annotated[list[str], typer.Argument(help="Files or folders, as for `import`.")],
    map_file: Annotated[Path, typer.Option("--map", help="An .osm.pbf or .osm file.")],
    file_format: Annotated[Literal["jsonl", "geojson"], typer.Option("--format")] = "jsonl",
    columns: Columns = None,
    timezone: Timezone = None,
    date_order: DateOrder = None,
    output: Output = None,
) -> None:
    """Match GPS traces to roads: a JSON line for each matched piece. Needs no project."""
    from roadlake.maps.osm import read_osm
    from roadlake.matching.matcher import match_traces
    from roadlake.matching.output import write_geojson, write_jsonl
    from roadlake.matching.settings import MatchingSettings
    from roadlake.tracefiles.files import read_fixes

    fixes = read_fixes(traces, read_options(columns, timezone, date_order))
    graph = read_osm(map_file)
    matches = match_traces(graph, fixes, MatchingSettings())
    with output_to(output) as out:
        text = io.TextIOWrapper(out, encoding="utf-8")
        if file_format == "geojson":
            write_geojson(graph, fixes, matches, text)
        else:
            write_jsonl(graph, matches, text)
        text.detach()
    matched, pieces = matches.fixes["reason"].null_count, counted(len(matches.pieces), "piece")
    note(f"Matched {matched:,} of {len(matches.fixes):,} fixes, in {pieces}")
