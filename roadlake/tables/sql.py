"""Answer a query with DuckDB, from the files that the catalog lists now."""

import glob
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from roadlake.archive.rows import Rows
from roadlake.base.cores import usable_cores, usable_memory
from roadlake.base.duckdb_connection import open_duckdb
from roadlake.errors import InputError, RoadlakeError, ServiceError
from roadlake.lake.files import Lake
from roadlake.settings.base import suggestion
from roadlake.tables.listing import Listing
from roadlake.tables.source import DataFile, Part, TableSource
from roadlake.tables.time_filters import Scans, may_read, scans_in
from roadlake.tables.views import empty_table, quoted, replace_with_view

_ROWS_AT_ONCE = 122_880
# Arrow has nothing better than a decimal for a sum of whole numbers, and files have no intervals.
_SHOWN_AS = {"HUGEINT": "BIGINT", "INTERVAL": "VARCHAR"}
_SETTINGS = """
SET TimeZone = 'UTC';
SET python_enable_replacements = false;
SET enable_geoparquet_conversion = false;
"""
_LISTS_TABLES = re.compile(r"(?i)\b(show|information_schema|duckdb_(tables|columns))\b")


def answer(lake: Lake, sources: Sequence[TableSource], query: str, parameters: Any = None) -> Rows:
    """The files are chosen now, and read each time that the rows are."""
    # Planning opens none of the project's files, only those that the query names.
    with _database(file_error=InputError) as database:
        # On a line of its own, so that errors do not quote what is put before it.
        query = _one_select(database, f"\n{query}")
        chosen = _choose_files(database, lake, sources, query, parameters)
        schema = _relation(database, query, parameters).limit(0).to_arrow_table().schema

    def tables() -> Iterator[pa.Table]:
        with _database(file_error=ServiceError) as database:
            address = _addresses(database, lake, [f for _, found in chosen for _, f in found])
            for listing, found in chosen:
                database.execute(empty_table(listing))
                replace_with_view(database, listing, found, address)
            for batch in _relation(database, query, parameters).to_arrow_reader(_ROWS_AT_ONCE):
                yield pa.Table.from_batches([batch]).cast(schema)

    return Rows([schema], tables)


def _choose_files(
    database: duckdb.DuckDBPyConnection,
    lake: Lake,
    sources: Sequence[TableSource],
    query: str,
    parameters: Any,
) -> list[tuple[Listing, list[tuple[Part, DataFile]]]]:
    """The query is planned on empty tables, which tells what it needs of each."""
    words, listings, problems = set(re.findall(r"\w+", query.casefold())), [], {}
    is_listing = _LISTS_TABLES.search(query)
    with lake.catalog.read() as tx:  # One moment, so that tables agree about the map.
        for source in (each for each in sources if is_listing or each.name.casefold() in words):
            try:
                database.execute(empty_table(listing := Listing.read(tx, source)))
                listings.append(listing)
            except RoadlakeError as error:  # The word may be no table's name here.
                problems[source.name.casefold()] = error
        try:
            scans = scans_in(database, query, parameters)
        except duckdb.CatalogException as error:
            if not (missing := re.search(r"Table with name (.+?) does not exist", str(error))):
                raise
            hint = suggestion(name := missing[1].strip('"'), [each.name for each in sources])
            unknown = InputError(f"The project has no table {name!r}; {hint}")
            raise problems.get(name.casefold(), unknown) from None

        def needed(listing: Listing, its_scans: Scans) -> Iterator[tuple[Part, DataFile]]:
            source = listing.source
            for part in listing.parts:
                if may_read(its_scans, source.bounds(part.period)):
                    for file in listing.files.get(part.key) or source.files(tx, part):
                        if may_read(its_scans, source.bounds(file.period)):
                            yield part, file

        return [(each, list(needed(each, scans[each.source.name]))) for each in listings]


@contextmanager
def _database(file_error: type[RoadlakeError]) -> Iterator[duckdb.DuckDBPyConnection]:
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="roadlake-sql-"))
        threads = max(2, usable_cores())  # With one, a recursive query never ends.
        database = stack.enter_context(open_duckdb(folder, usable_memory(), threads))
        database.execute(_SETTINGS)
        try:
            yield database
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            message = re.sub(r"(?m)^LINE (\d+):", lambda m: f"LINE {int(m[1]) - 1}:", str(error))
            if isinstance(error, duckdb.OutOfMemoryException):
                raise ServiceError(message) from None
            is_file = isinstance(error, duckdb.IOException)
            raise (file_error if is_file else InputError)(message) from None


def _one_select(database: duckdb.DuckDBPyConnection, query: str) -> str:
    statements = database.extract_statements(query)
    if [each.type for each in statements] != [duckdb.StatementType.SELECT]:
        raise InputError(
            "Give one query that only reads: SELECT, WITH, FROM, DESCRIBE, SUMMARIZE or SHOW.\n"
            "A PIVOT must list its values, as in ON highway IN ('primary', 'residential')."
        )
    # Without its semicolons, after which a comment would not be allowed. Places count bytes.
    text = bytearray(query.encode())
    for place, _ in duckdb.tokenize(query):
        if text[place : place + 1] == b";":
            text[place] = ord(" ")
    return text.decode()


def _relation(
    database: duckdb.DuckDBPyConnection, query: str, parameters: Any
) -> duckdb.DuckDBPyRelation:
    """With names that differ, and types that every format has."""
    relation, names, columns = database.sql(query, params=parameters), set(), []
    for number, (name, kind) in enumerate(zip(relation.columns, relation.types, strict=True), 1):
        while name in names:
            name += "_"
        names.add(name)
        shown = _SHOWN_AS.get(str(kind))
        columns.append(
            f"{f'CAST(#{number} AS {shown})' if shown else f'#{number}'} AS {quoted(name)}"
        )
    return relation.select(", ".join(columns))


def _addresses(database: duckdb.DuckDBPyConnection, lake: Lake, found: list[DataFile]) -> Any:
    """A function from a file's path to what DuckDB opens."""
    if Path(root := lake.storage.uri("tables").removesuffix("tables")).is_absolute():
        return partial(str.__add__, glob.escape(root))
    from roadlake.tables.file_system import SCHEME, StorageFiles  # Slow to import.

    database.register_filesystem(StorageFiles(lake.storage, {f.path: f.size for f in found}))
    return partial(str.__add__, f"{SCHEME}://")
