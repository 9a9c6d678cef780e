"""A table's files as a DuckDB query, with the columns and rows that Iceberg readers get."""

from collections import defaultdict
from collections.abc import Callable
from itertools import count
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from roadlake.base.parallel import in_parallel
from roadlake.base.stored_columns import children_of, iceberg_name, id_of, stored_schema
from roadlake.tables.columns import Columns
from roadlake.tables.listing import Listing
from roadlake.tables.source import DataFile, Part

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_TYPES = {"long": "bigint", "string": "varchar", "binary": "blob"}


def quoted(name: str, mark: str = '"') -> str:
    return mark + name.replace(mark, 2 * mark) + mark


def empty_table(listing: Listing) -> str:
    columns = (f"{quoted(each.name)} {_sql_type(each.type)}" for each in listing.columns.schema)
    return f"CREATE TABLE {quoted(listing.source.name)} ({', '.join(columns)})"


def replace_with_view(
    database: "DuckDBPyConnection",
    listing: Listing,
    chosen: list[tuple[Part, DataFile]],
    address: Callable[[str], str],
) -> None:
    """Of the empty table."""
    source, groups, selects, numbers = listing.source, defaultdict(list), [], count()
    for part, file in chosen:
        groups[file.shape, tuple(part.labels.items()), bool(file.outdated)].append(file)
    for (shape, labels, is_outdated), files in groups.items():
        stored = stored_schema(listing.shapes[shape])
        # By position: DuckDB renames columns whose names differ only in case.
        names = [f"c{number}" for number in range(len(stored))]
        values = _values(listing.columns, listing.columns.schema, list(stored), names)
        values |= {name: quoted(value, "'") for name, value in labels}
        paths = ", ".join(quoted(address(file.path), "'") for file in files)
        select = (
            f"SELECT {', '.join(f'{value} AS {quoted(name)}' for name, value in values.items())} "
            f"FROM read_parquet([{paths}], hive_partitioning = false) AS f({', '.join(names)})"
        )
        if is_outdated:
            rows = list(in_parallel(source.deleted_rows, files))
            places = np.repeat(np.arange(len(files)), list(map(len, rows)))
            deleted = f"deleted {source.name} {next(numbers)}"
            database.register(deleted, pa.table({"file": places, "row": np.concatenate(rows)}))
            select += (
                f" ANTI JOIN {quoted(deleted)} AS d"
                " ON d.file = f.file_index AND d.row = f.file_row_number"
            )
        selects.append(select)
    if selects:
        database.execute(f"DROP TABLE {quoted(source.name)}")
        database.execute(f"CREATE TEMP VIEW {quoted(source.name)} AS {_union(selects)}")


def _union(selects: list[str]) -> str:
    """As a balanced tree, since DuckDB limits the depth of a query."""
    if half := len(selects) // 2:
        return f"({_union(selects[:half])}) UNION ALL ({_union(selects[half:])})"
    return selects[0]


def _values(
    columns: Columns, wanted: pa.Schema | pa.StructType, held: list[pa.Field], read: list[str]
) -> dict[str, str]:
    """SQL for each wanted field, given that for each field that a file holds."""
    found = {
        columns.widened.get(id_of(each), id_of(each)): (each.type, sql)
        for each, sql in zip(held, read, strict=True)
    }
    return {
        each.name: _value(columns, each.type, *found.get(id_of(each), (pa.null(), "NULL")))
        for each in wanted
    }


def _value(columns: Columns, wanted: pa.DataType, held: pa.DataType, sql: str) -> str:
    if wanted.equals(held, check_metadata=True):
        return sql
    if not (wanted.num_fields and held.num_fields):
        return f"CAST({sql} AS {_sql_type(wanted)})"
    if pa.types.is_struct(wanted):
        read = [f"struct_extract_at({sql}, {n + 1})" for n in range(held.num_fields)]
        values = _values(columns, wanted, children_of(held), read)
        packed = ", ".join(f"{quoted(name)} := {value}" for name, value in values.items())
        return f"CASE WHEN {sql} IS NOT NULL THEN struct_pack({packed}) END"
    pairs = zip(children_of(wanted), children_of(held), strict=True)
    if pa.types.is_list(wanted):
        (item,) = (_value(columns, ours.type, its.type, "e") for ours, its in pairs)
        return f"list_transform({sql}, lambda e: {item})"
    key, item = (_value(columns, ours.type, its.type, f"e.{its.name}") for ours, its in pairs)
    return f"map_from_entries(list_transform(map_entries({sql}), lambda e: ({key}, {item})))"


def _sql_type(kind: pa.DataType) -> str:
    children = children_of(kind)
    if pa.types.is_struct(kind):
        return f"STRUCT({', '.join(f'{quoted(c.name)} {_sql_type(c.type)}' for c in children)})"
    if pa.types.is_map(kind):
        return f"MAP({', '.join(_sql_type(child.type) for child in children)})"
    if children:
        return f"{_sql_type(children[0].type)}[]"
    return _TYPES.get(name := iceberg_name(kind), name)
