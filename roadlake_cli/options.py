"""Arguments and options that several commands share."""

from datetime import UTC, date, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from roadlake.errors import InputError

if TYPE_CHECKING:
    from roadlake.tracefiles.options import ReadOptions

LayerName = Annotated[str, typer.Argument(metavar="LAYER", help="A layer of roadlake.yaml.")]
Filter = Annotated[
    str | None, typer.Option("--filter", help="RSQL, such as 'time>=2025-06-01;tile==8/121/95'.")
]
Output = Annotated[
    Path | None, typer.Option("--output", "-o", help="A file; left out: standard output.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Port = Annotated[
    int | None, typer.Option(min=1, max=65535, help="The UI's; left out: the first free from 3000.")
]
Columns = Annotated[
    list[str] | None,
    typer.Option("--column", metavar="NAME=HEADER", help="The header that holds a field."),
]
Timezone = Annotated[
    str | None, typer.Option(help="Of times that have none, such as UTC or Europe/Lisbon.")
]
DateOrder = Annotated[str | None, typer.Option(help="dmy or mdy, for dates like 01/02/2025.")]


def read_options(
    columns: list[str] | None, timezone: str | None, date_order: str | None
) -> "ReadOptions":
    from roadlake.tracefiles.options import ReadOptions

    pairs = [column.partition("=") for column in columns or []]
    for name, equals, _ in pairs:
        if not equals:
            raise InputError(f"--column {name}: write it like --column lat=Breite.")
    return ReadOptions({name: header for name, _, header in pairs}, timezone, date_order)


def parse_time(option: str, text: str | None) -> datetime | None:
    if text is None:
        return None
    try:
        moment = datetime.fromisoformat(text)
        if moment.tzinfo is None and date.fromisoformat(text):
            return moment.replace(tzinfo=UTC)
    except ValueError:
        raise InputError(
            f"{option} {text}: write a UTC day like 2025-06-01, or a time with its zone like "
            "2025-06-01T08:00Z."
        ) from None
    return moment
