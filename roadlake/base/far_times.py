"""Times so far off that microseconds cannot hold them, such as a producer's mark for "never".

Such a column is stored with null in their place, and once more with each time's count of units.
Tables show the first, and roadlake reads the second.
"""

import pyarrow as pa
import pyarrow.compute as pc

from roadlake.base.conforming import conform_table
from roadlake.base.stored_columns import children_of, stored_schema, with_children

#: Ends the name of the second.
AS_COUNTS = " (roadlake's counts)"

_MOST = {"s": 2**63 // 10**6, "ms": 2**63 // 10**3}


def with_far_times(table: pa.Table) -> pa.Table:
    """In the types of `stored_schema`."""
    for field in table.schema:
        column = table.select([field.name])
        try:
            conform_table(column, stored_schema(column.schema))
        except pa.ArrowInvalid:
            counts = conform_table(column, pa.schema([_as_counts(field)]))
            table = table.append_column(field.name + AS_COUNTS, counts[0])
    return conform_table(table, stored_schema(table.schema), _cast_near_ones)


def from_counts(table: pa.Table) -> pa.Table:
    for name in [name for name in table.column_names if name.endswith(AS_COUNTS)]:
        place = table.column_names.index(own := name.removesuffix(AS_COUNTS))
        table = table.set_column(place, own, table[name]).drop_columns(name)
    return table


def _as_counts(field: pa.Field) -> pa.Field:
    if children := children_of(field.type):
        return field.with_type(with_children(field.type, list(map(_as_counts, children))))
    return field.with_type(pa.int64()) if _may_be_far(field.type) else field


def _cast_near_ones(values: pa.Array, kind: pa.DataType) -> pa.Array:
    if _may_be_far(values.type):
        counts, most = values.cast(pa.int64()), _MOST[values.type.unit]
        values = pc.if_else(pc.and_(pc.less(counts, most), pc.greater(counts, -most)), values, None)
    return values.cast(kind)


def _may_be_far(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) and kind.unit in _MOST)
