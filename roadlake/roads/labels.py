"""The columns that tell readers whose a row is, and which map it is on."""

import pyarrow as pa

from roadlake.roads.result_sets import ResultSet

LABELS = ["profile", "map_id"]


def with_labels(schema: pa.Schema) -> pa.Schema:
    """Before `geometry`, which stays last."""
    *others, geometry = schema
    return pa.schema([*others, *((name, pa.string()) for name in LABELS), geometry])


def labels_of(result_set: ResultSet) -> dict[str, str]:
    return dict(zip(LABELS, (result_set.profile, result_set.map_id), strict=True))


def labelled(rows: pa.Table, result_set: ResultSet) -> pa.Table:
    for name, value in labels_of(result_set).items():
        rows = rows.add_column(rows.num_columns - 1, name, pa.repeat(value, len(rows)))
    return rows
