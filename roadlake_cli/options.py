"""Arguments and options that several commands share."""

from datetime import UTC, date, datetime, tzinfo
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from roadlake.errors import InputError
from roadlake.settings.choices import VehicleProfile

if TYPE_CHECKING:
    from roadlake.settings.maps import LineFields

_Format = TypeVar("_Format", bound=str)

FORMAT = typer.Option("--format", help="Left out: by the ending of --output, or else the first.")
LayerName = Annotated[str, typer.Argument(metavar="LAYER", help="A layer of roadlake.yaml.")]
Filter = Annotated[
    str | None, typer.Option("--filter", help="RSQL, such as 'time>=2025-06-01;tile==8/121/95'.")
]
Output = Annotated[
    Path | None, typer.Option("--output", "-o", help="A file; left out: standard output.")
]
Start = Annotated[str | None, typer.Option("--from", help="A UTC day or ISO time.")]
End = Annotated[str | None, typer.Option("--to", help="The same; not included.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Port = Annotated[
    int | None, typer.Option(min=1, max=65535, help="The UI's; left out: the first free from 3000.")
]
Profile = Annotated[VehicleProfile, typer.Option(help="The kind of vehicle.")]
MapFields = Annotated[
    list[str] | None,
    typer.Option(
        "--field",
        metavar="NAME=COLUMN",
        help="A line layer's column for id, name, highway, oneway, maxspeed or tunnel.",
    ),
]
MapLayer = Annotated[str | None, typer.Option("--layer", help="Of a file that has several.")]

# A file with such an ending must not silently get another format.
_DATA_ENDINGS = {
    *(".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".pq", ".avro", ".xlsx"),
    *(".geojson", ".geoparquet", ".gpkg", ".shp", ".gpx", ".gz", ".xz", ".bz2", ".zst", ".zip"),
}
TABLE_ENDINGS = {
    ".csv": "csv",
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], "jsonl"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
}


def format_for(output: Path | None, endings: dict[str, _Format]) -> _Format:
    """The format that the name of `--output` asks for, or else the first."""
    ending = output.suffix.lower() if output else ""
    if ending in _DATA_ENDINGS and ending not in endings:
        raise InputError(
            f"{output}: this command cannot write {ending}. End the name in {', '.join(endings)}."
        )
    return endings.get(ending, next(iter(endings.values())))


def line_fields(fields: list[str] | None) -> "LineFields | None":
    from roadlake.settings.maps import line_fields_of

    return line_fields_of(pairs("--field", fields, "oneway=DIR_TRAVEL"))


def pairs(option: str, texts: list[str] | None, example: str) -> dict[str, str]:
    parts = [text.partition("=") for text in texts or []]
    for name, equals, _ in parts:
        if not equals:
            raise InputError(f"{option} {name}: write it like {option} {example}.")
    return {name: value for name, _, value in parts}


def parse_time(option: str, text: str | None, zone: tzinfo = UTC) -> datetime | None:
    if text is None:
        return None
    try:
        moment = datetime.fromisoformat(text)
        if moment.tzinfo is None and date.fromisoformat(text):
            return moment.replace(tzinfo=zone)
    except ValueError:
        raise InputError(
            f"{option} {text}: write a UTC day like 2025-06-01, or a time with its zone like "
            "2025-06-01T08:00Z."
        ) from None
    return moment


def parse_period(
    start: str | None, end: str | None, zone: tzinfo = UTC
) -> tuple[datetime | None, datetime | None]:
    since, until = parse_time("--from", start, zone), parse_time("--to", end, zone)
    if since and until and since >= until:
        raise InputError(f"--from {start} is not before --to {end}, which is not included.")
    return since, until
