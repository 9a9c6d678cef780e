"""Commands that read the archive and keep it honest."""

import sys
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

import roadlake
from roadlake.base.failures import each_alone
from roadlake.errors import InputError, RoadlakeError
from roadlake_cli.options import (
    FORMAT,
    TABLE_ENDINGS,
    AsJson,
    Filter,
    LayerName,
    Output,
    format_for,
)
from roadlake_cli.terminal import counted, note, output_to, print_list, print_table

if TYPE_CHECKING:
    from roadlake.archive.landing import Landed
    from roadlake.archive.layer import Layer
    from roadlake.project import Project

commands = typer.Typer()
partition = typer.Typer(no_args_is_help=True, help="List index entries, and fetch their files.")
quarantine = typer.Typer(no_args_is_help=True, help="Records that could not be archived.")
commands.add_typer(partition, name="partition")
commands.add_typer(quarantine, name="quarantine")

AnyLayer = Annotated[str | None, typer.Argument(metavar="[LAYER]", help="Left out: all layers.")]


@commands.command()
def query(
    layer: LayerName,
    rsql: Filter = None,
    file_format: Annotated[Literal["csv", "jsonl", "parquet"] | None, FORMAT] = None,
    original: Annotated[
        bool, typer.Option("--original", help="Add each record's bytes, key, headers and offset.")
    ] = False,
    output: Output = None,
) -> None:
    """Write a layer's records, each once."""
    from roadlake.archive.export import write_rows
    from roadlake.archive.reading import for_people

    chosen = file_format or format_for(output, TABLE_ENDINGS)
    with roadlake.open() as project, output_to(output, chosen == "parquet") as out:
        rows = project.query(layer, rsql, original)
        shown = rows if chosen == "parquet" else for_people(project.layer(layer), rows)
        write_rows(shown, chosen, out)


@partition.command("list")
def list_partitions(layer: LayerName, rsql: Filter = None, as_json: AsJson = False) -> None:
    """List the index entries: one for each file and combination of attribute values."""
    from roadlake.archive.reading import list_entries

    with roadlake.open() as project:
        entries = list_entries(project.layer(layer), rsql)
        attributes = [attribute.name for attribute in project.layer(layer).settings.index]
    print_list(entries, ["dataHandle", *attributes, "rows", "size", "checksum", "CRC"], as_json)
    sizes = {entry["dataHandle"]: entry["size"] for entry in entries if entry["path"]}
    note(
        f"{counted(len(entries), 'partition')} in {counted(len(sizes), 'file')}; "
        f"total size {counted(sum(sizes.values()), 'byte')}"
    )
    if waiting := sum(not entry["path"] for entry in entries):
        note(f"Yet to get a file of their own: {waiting:,}. `partition get` fetches those too.")


@partition.command()
def get(
    layer: LayerName,
    rsql: Filter = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="A folder.")] = Path(),
) -> None:
    """Copy the files of the index entries into a folder, checked, and print their paths."""
    from roadlake.archive.reading import fetch_files, list_entries

    with roadlake.open() as project:
        handles = [entry["dataHandle"] for entry in list_entries(project.layer(layer), rsql)]
        output.mkdir(parents=True, exist_ok=True)
        sizes = []
        for name, content in fetch_files(project.layer(layer), handles):
            with output_to(output / name) as out:
                sizes.append(out.write(content))
            print(output / name, flush=True)
    note(f"{counted(len(sizes), 'file')}; total size {counted(sum(sizes), 'byte')}")


@commands.command()
def preview(
    layer: LayerName,
    count: Annotated[int, typer.Option(min=1, max=10_000, help="Of messages.")] = 10,
) -> None:
    """Show how the topic's next messages would be decoded and indexed. Commits nothing."""
    from roadlake.archive.export import write_jsonl
    from roadlake.archive.previewing import preview_tables

    with roadlake.open() as project:
        if not project.layer(layer).settings.topic:
            raise InputError(f"The layer {layer} has no `topic` to preview.")
        tables = preview_tables(project.layer(layer), project.kafka, count)
    write_jsonl(tables, sys.stdout.buffer)
    if not tables:
        note("No message waits: all that the topic holds is archived.")


@commands.command()
def reindex(layer: LayerName) -> None:
    """Rebuild a layer from its original bytes, after its codec, fields, format or index changed."""
    from roadlake.archive.rewriting import reindex

    with roadlake.open() as project:
        _print_landed(layer, reindex(project.layer(layer)))
        project.tables.follow_at_once()


@quarantine.command("list")
def list_quarantined(
    layer: AnyLayer = None,
    limit: Annotated[int, typer.Option(min=0, max=100_000, help="Of records in the table.")] = 20,
    as_json: AsJson = False,
) -> None:
    """Count the quarantined records by reason, and list the oldest.

    JSON has all of them, with their bytes as Base64.
    """
    from roadlake.archive.export import write_json_list
    from roadlake.archive.quarantine import quarantined, summary

    with roadlake.open() as project:
        layers = _layers(project, layer)
        tables = (table for each in layers for table in quarantined(each, with_bytes=as_json))
        if as_json:
            write_json_list(tables, sys.stdout.buffer)
            return
        counts = [(each.name, n, reason) for each in layers for reason, n in summary(each).items()]
        print_table(["layer", "records", "reason"], counts)
        header = ["layer", "source", "partition", "offset", "reason"]
        rows = (row for table in tables for row in table.select(header)[:limit].to_pylist())
        if listed := [list(row.values()) for row in islice(rows, limit)]:
            print()
            print_table(header, listed)
    if len(listed) < (total := sum(count for _, count, _ in counts)):
        note(f"Listed {len(listed):,} of {counted(total, 'record')}. See --limit and --json.")


@quarantine.command()
def replay(layer: AnyLayer = None) -> None:
    """After mending the cause, try again what the archive and feature tables have set aside."""
    from roadlake.archive.rewriting import replay_quarantine

    def replay_layer(each: "Layer") -> None:
        _print_landed(each.name, replay_quarantine(each))
        if project.settings.layers[each.name].postgis:
            done = project.feature_tables(each.name).replay()
            print(
                f"{each.name}: {counted(done.features, 'feature')} loaded, "
                f"{done.rejected:,} set aside again"
            )

    with roadlake.open() as project:
        each_alone(_layers(project, layer), replay_layer)


@commands.command()
def verify(
    rebuild: Annotated[
        bool, typer.Option("--rebuild", help="First restore a lost catalog from storage.")
    ] = False,
    take_over: Annotated[
        bool,
        typer.Option(
            "--take-over", help="Own the storage, PostGIS and Flink, and stop their old owner."
        ),
    ] = False,
    repairs: Annotated[
        bool, typer.Option("--repair", help="Remove repeated records, and archive missed ones.")
    ] = False,
) -> None:
    """Check every file against the catalog, and account for every offset."""
    from roadlake.archive.rebuild import rebuild_catalog
    from roadlake.archive.repair import repair
    from roadlake.archive.verify import verify

    with roadlake.open() as project:
        if rebuild:
            adopted = rebuild_catalog(project.unclaimed_lake, take_over)
            print(f"Rebuilt the catalog; {adopted:,} commits were newer than its snapshot.")
        elif take_over:
            project.lake.ownership.claim(take_over=True)
        if take_over:
            print("This project has taken over. Stop any other copy of it that still runs.")
        streams = [(x, project.kafka) for x in project.layers if project.is_streamed(x.name)]
        if repairs:
            done, verdict = repair(project.lake, project.layers, streams)
            print(
                f"Removed {done.removed:,} repeated and archived {done.restored:,} missed records."
            )
        else:
            verdict = verify(project.lake, streams)
    for warning in verdict.losses + verdict.unchecked:
        note(f"Warning: {warning}")
    for problem in verdict.problems:
        print(problem)
    if verdict.problems:
        raise RoadlakeError(f"Found {counted(len(verdict.problems), 'problem')}.")
    print(f"{counted(verdict.files, 'file')} and {counted(verdict.records, 'record')}: all sound.")


def _layers(project: "Project", name: str | None) -> list["Layer"]:
    return [project.layer(name)] if name else project.layers


def _print_landed(layer: str, landed: "Landed") -> None:
    print(f"{layer}: {counted(landed.rows, 'record')} archived, {landed.quarantined:,} quarantined")
    for reason, count in landed.reasons.most_common(5):
        note(f"  {count:,}: {reason}")
