"""Iceberg cannot read whole numbers as floating ones, so such files are rewritten."""

from contextlib import suppress

import pyarrow as pa

from roadlake.base.conforming import conform_table
from roadlake.errors import ConflictError
from roadlake.tables.listing import Listing, keep_exact
from roadlake.tables.source import TableSource


def widened_listing(source: TableSource) -> Listing:
    """If it had to change anything, it raises `ConflictError` to be asked again."""
    with source.lake.catalog.read() as tx:
        listing = Listing.read(tx, source)
    columns = listing.columns
    if not columns.widened:
        return listing
    narrow = {shape for shape, own in listing.shapes.items() if columns.narrow_ids(own)}
    keys = {key for key, row in listing.stored.items() if narrow.intersection(row.shapes)}
    with source.lake.catalog.read() as tx:
        found = Listing.read(tx, source, lambda part: part.key in keys).files.values()

    def widen(table: pa.Table) -> pa.Table:
        for number in columns.narrow_ids(table.schema):
            try:
                table = conform_table(table, columns.widen(table.schema, number))
            except pa.ArrowInvalid:
                keep_exact(source, number)
                raise
        return table

    with suppress(pa.ArrowInvalid):
        for file in (file for files in found for file in files if file.shape in narrow):
            source.retype(file, widen)
    raise ConflictError(f"The table {source.name} keeps getting files with other types.")
