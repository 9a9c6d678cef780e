"""`roadlake match`: the matcher alone, without a project."""

import io
from typing import Annotated, Literal

import typer

from roadlake.errors import InputError
from roadlake_cli.file_options import FileOptions, with_file_options
from roadlake_cli.options import (
    FORMAT,
    MapFields,
    MapLayer,
    Output,
    Profile,
    format_for,
    line_fields,
)
from roadlake_cli.terminal import counted, note, output_to

commands = typer.Typer()

_ENDINGS = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl", ".geojson": "geojson"}


@commands.command()
@with_file_options
def match(
    file_options: FileOptions,
    traces: Annotated[list[str], typer.Argument(help="Files or folders, as for `import`.")],
    map_file: Annotated[str, typer.Option("--map", help="OSM or a line layer, as for `map add`.")],
    profile: Profile = "car",
    fields: MapFields = None,
    layer: MapLayer = None,
    file_format: Annotated[Literal["jsonl", "geojson"] | None, FORMAT] = None,
    engine: Annotated[
        Literal["builtin", "osrm"], typer.Option(help="What chooses the roads.")
    ] = "builtin",
    url: Annotated[str | None, typer.Option(help="Of osrm-routed, on the same map.")] = None,
    skip_bad_rows: Annotated[
        bool, typer.Option("--skip-bad-rows", help="Leave out unreadable rows.")
    ] = False,
    output: Output = None,
) -> None:
    """Match GPS traces to roads: a JSON line for each matched piece. Needs no project."""
    from roadlake.archive.tracefiles.files import read_fixes
    from roadlake.matching.output import write_geojson, write_jsonl
    from roadlake.settings.matching import URL_RULE, MatchingSettings, is_web_address
    from roadlake.standalone.matching import MOSTLY_OUTSIDE, RoadMap, match_fixes

    if (engine == "osrm") != (url is not None):
        raise InputError("Give both or neither: --engine osrm --url http://127.0.0.1:5000")
    if url is not None and not is_web_address(url):
        raise InputError(f"--url {URL_RULE}.")
    chosen = file_format or format_for(output, _ENDINGS)
    fixes = read_fixes(traces, file_options(), skip_bad_rows=skip_bad_rows)
    graph = RoadMap(map_file, line_fields(fields), layer).graph(profile)
    settings = MatchingSettings.model_validate({"engine": engine, "url": url})
    matches = (found := match_fixes(graph, fixes, settings)).matches
    with output_to(output) as out:
        text = io.TextIOWrapper(out, encoding="utf-8")
        if chosen == "geojson":
            write_geojson(graph, fixes, matches, settings.max_gap, text)
        else:
            write_jsonl(graph, matches, text)
        text.detach()
    matched, pieces = matches.fixes["reason"].null_count, counted(len(matches.pieces), "piece")
    note(f"Matched {matched:,} of {len(matches.fixes):,} fixes, in {pieces}")
    reasons = {
        each["values"]: each["counts"]
        for each in matches.fixes["reason"].drop_null().value_counts().to_pylist()
    }
    if reasons:
        note("Unmatched: " + ", ".join(f"{reasons[name]:,} {name}" for name in sorted(reasons)))
    if found.is_mostly_outside:
        note(MOSTLY_OUTSIDE)
