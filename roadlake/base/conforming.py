"""Give a table the types of another schema, changing no value."""

from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

Cast = Callable[[pa.Array, pa.DataType], pa.Array]


def conform_table(table: pa.Table, schema: pa.Schema, cast: Cast = pc.cast) -> pa.Table:
    """What the table lacks is null. Arrow's `cast` raises ArrowInvalid rather than round."""
    if table.schema.equals(schema, check_metadata=True):
        return table
    present = set(table.column_names)
    columns = [
        _conform_column(table[field.name], field.type, cast)
        if field.name in present
        else pa.nulls(table.num_rows, field.type)
        for field in schema
    ]
    return pa.Table.from_arrays(columns, schema=schema)


def _conform_column(column: pa.ChunkedArray, kind: pa.DataType, cast: Cast) -> pa.ChunkedArray:
    if not kind.num_fields and column.type == kind:  # Equal nested types may differ in field ids.
        return column
    return pa.chunked_array([_conform(part, kind, cast) for part in column.chunks], kind)


def _conform(values: pa.Array, kind: pa.DataType, cast: Cast) -> pa.Array:
    """Arrow's own cast fails on some nested columns that hold only nulls."""
    if values.type == kind:
        return values
    if values.null_count == len(values):
        return pa.nulls(len(values), kind)
    if not pa.types.is_nested(kind):
        return cast(values, kind)
    mask = values.is_null() if values.null_count else None
    if pa.types.is_struct(kind):
        present = {field.name: values.field(i) for i, field in enumerate(values.type)}
        absent = pa.nulls(len(values))
        children = [_conform(present.get(field.name, absent), field.type, cast) for field in kind]
        return pa.StructArray.from_arrays(children, fields=list(kind), mask=mask)
    start, end = values.offsets[0], values.offsets[-1]
    offsets, items = pc.subtract(values.offsets, start), values.values[start.as_py() : end.as_py()]
    if pa.types.is_map(kind):
        keys, mapped = map(_conform, items.flatten(), (kind.key_type, kind.item_type), [cast] * 2)
        return pa.MapArray.from_arrays(offsets, keys, mapped, kind, mask=mask)
    return pa.ListArray.from_arrays(
        offsets, _conform(items, kind.value_type, cast), kind, mask=mask
    )
