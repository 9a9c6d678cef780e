"""`roadlake match`: the matcher alone, without a project."""

import io
from typing import Annotated, Literal

import typer

from roadlake_cli.options import (
    Columns,
    DateOrder,
    MapFields,
    MapLayer,
    Output,
    Timezone,
    line_fields,
    read_options,
)
from roadlake_cli.terminal import counted, note, output_to

commands = typer.Typer()


@commands.command()
def match(
    traces: Annotated[list[str], typer.Argument(help="Files or folders, as for `import`.")],
    map_file: Annotated[str, typer.Option("--map", help="OSM or a line layer, as for `map add`.")],
    fields: MapFields = None,
    layer: MapLayer = None,
    file_format: Annotated[Literal["jsonl", "geojson"], typer.Option("--format")] = "jsonl",
    columns: Columns = None,
    timezone: Timezone = None,
    date_order: DateOrder = None,
    output: Output = None,
) -> None:
    """Match GPS traces to roads: a JSON line for each matched piece. Needs no project."""
    from roadlake.maps.sources import read_map
    from roadlake.matching.matcher import match_traces
    from roadlake.matching.output import write_geojson, write_jsonl
    from roadlake.matching.settings import MatchingSettings
    from roadlake.tracefiles.files import read_fixes

    fixes = read_fixes(traces, read_options(columns, timezone, date_order))
    graph = read_map(map_file, fields=line_fields(fields), layer=layer)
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
