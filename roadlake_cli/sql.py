"""The command that answers SQL."""

import sys
from typing import Annotated, Literal

import typer

import roadlake
from roadlake_cli.options import FORMAT, TABLE_ENDINGS, Output, format_for
from roadlake_cli.program import without_pandas
from roadlake_cli.terminal import output_to

commands = typer.Typer()


@commands.command()
def sql(
    query: Annotated[str, typer.Argument(help="In DuckDB's SQL, or - to read standard input.")],
    file_format: Annotated[Literal["csv", "jsonl", "parquet"] | None, FORMAT] = None,
    output: Output = None,
) -> None:
    """Query the layers and results as tables. "SHOW TABLES" names them."""
    from roadlake.archive.export import write_rows

    chosen = file_format or format_for(output, TABLE_ENDINGS)
    with roadlake.open() as project, output_to(output, chosen == "parquet") as out:
        rows = project.sql(sys.stdin.read() if query == "-" else query)
        with without_pandas():  # Planning may run the user's codec, but this runs only DuckDB.
            write_rows(rows, chosen, out)
