"""Times so far off that microseconds cannot hold them, such as a producer's mark for "never".

Such a column is stored with null in their place, and once more with each time's count of units.
Tables show the first, and roadlake reads the second.
"""

import pyarrow as pa
import pyarrow.compute as pc

from roadlake.base.conforming import conform_table
from roadlake.base.stored_columns import children_of, stored_field, stored_schema, with_children

#: Follows the name of the first in that of the second.
AS_COUNTS = " (roadlake's counts)"

_MOST = {"s": 2**63 // 10**6, "ms": 2**63 // 10**3}
# No column has this id, so the counts never get that of a column with their name.
_PARENT_OF_COUNTS = 1


def with_far_times(table: pa.Table) -> pa.Table:
    """In the types of `stored_schema`. The counts come after all other columns."""
    stored = stored_schema(table.schema)
    for field in table.schema:
        column = table.select([field.name])
        try:
            conform_table(column, stored_schema(column.schema))
        except pa.ArrowInvalid:
            counts, name = _as_counts(field), field.name + AS_COUNTS
            while name in table.column_names:
                name += "_"
            table = table.append_column(name, conform_table(column, pa.schema([counts]))[0])
            stored = stored.append(stored_field(counts.with_name(name), _PARENT_OF_COUNTS))
    return conform_table(table, stored, _cast_near_ones)


def columns_to_read(stored: list[str], own: list[str]) -> dict[str, str]:
    """By the name of each of a file's own columns, that of the stored one with all its values."""
    counts = {name.rpartition(AS_COUNTS)[0]: name for name in stored[len(own) :]}
    return {name: counts.get(name, name) for name in own}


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
