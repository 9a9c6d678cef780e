"""Iceberg's table metadata, in format version 2."""

import json
import uuid
import zlib
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from roadlake.base.clock import MINUTE_MS, system_clock
from roadlake.base.fixes import UTC_TIME
from roadlake.base.stored_columns import children_of, iceberg_name, id_of, stored_field
from roadlake.tables.columns import label_field
from roadlake.tables.source import TableSource

Document = dict[str, Any]

#: The ids of a table's two partition specs. Both begin with its labels.
WITHOUT_DAY, WITH_DAY = 0, 1
_FIRST_PARTITION_ID = 1000
_PROPERTIES = {
    # Bounds are those of windows and days. Spark would give them as a column's min and max.
    "write.metadata.metrics.default": "none",
    # The files are roadlake's, so no engine may delete any.
    "gc.enabled": "false",
}


def time_field(name: str) -> pa.Field:
    return stored_field(pa.field(name, UTC_TIME))


def partition_fields(source: TableSource, spec: int) -> list[Document]:
    fields = [(name, label_field(name), "identity") for name in source.label_names]
    if spec == WITH_DAY and source.time_column:
        fields.append((f"{source.time_column}_utc_day", time_field(source.time_column), "day"))
    return [
        {"name": name, "source-id": id_of(column), "field-id": number, "transform": transform}
        for number, (name, column, transform) in enumerate(fields, _FIRST_PARTITION_ID)
    ]


def schema_document(fields: Iterable[pa.Field]) -> Document:
    struct = _type(pa.struct(fields))
    return {**struct, "schema-id": zlib.crc32(json.dumps(struct).encode()) >> 1}


def snapshot_id(location: str, version: int) -> int:
    return version << 32 | zlib.crc32(location.encode())


def table_document(
    source: TableSource,
    schema: pa.Schema,
    location: str,
    version: int,
    manifest_list: str,
    summary: dict[str, int],
) -> Document:
    """It has one snapshot: an older one could show a vehicle that has been erased."""
    described, snapshot = schema_document(schema), snapshot_id(location, version)
    # DuckDB refuses a table that changed after its transaction began, by its own clock.
    now_ms = system_clock() - MINUTE_MS
    specs = [WITHOUT_DAY, WITH_DAY] if source.time_column else [WITHOUT_DAY]
    return {
        "format-version": 2,
        "table-uuid": str(uuid.uuid5(uuid.NAMESPACE_URL, location)),
        "location": location,
        "last-sequence-number": version,
        "last-updated-ms": now_ms,
        "last-column-id": _last_id(schema),
        "current-schema-id": described["schema-id"],
        "schemas": [described],
        "default-spec-id": specs[-1],
        "partition-specs": [{"spec-id": n, "fields": partition_fields(source, n)} for n in specs],
        "last-partition-id": _FIRST_PARTITION_ID + len(partition_fields(source, WITH_DAY)) - 1,
        "default-sort-order-id": 0,
        "sort-orders": [{"order-id": 0, "fields": []}],
        "properties": _PROPERTIES,
        "current-snapshot-id": snapshot,
        "refs": {"main": {"snapshot-id": snapshot, "type": "branch"}},
        "snapshots": [
            {
                "snapshot-id": snapshot,
                "sequence-number": version,
                "timestamp-ms": now_ms,
                "manifest-list": manifest_list,
                "schema-id": described["schema-id"],
                "summary": {"operation": "overwrite"} | {k: str(n) for k, n in summary.items()},
            }
        ],
        "snapshot-log": [{"snapshot-id": snapshot, "timestamp-ms": now_ms}],
        "metadata-log": [],
    }


def _type(kind: pa.DataType) -> Any:
    children = children_of(kind)
    if pa.types.is_struct(kind):
        fields = [
            {"id": id_of(each), "name": each.name, "required": False, "type": _type(each.type)}
            for each in children
        ]
        return {"type": "struct", "fields": fields}
    if not children:
        return iceberg_name(kind)
    names = ["key", "value"] if pa.types.is_map(kind) else ["element"]
    described: Document = {"type": "map" if names[1:] else "list", f"{names[-1]}-required": False}
    for name, child in zip(names, children, strict=True):
        described |= {f"{name}-id": id_of(child), name: _type(child.type)}
    return described


def _last_id(fields: Iterable[pa.Field]) -> int:
    return max((max(id_of(each), _last_id(children_of(each.type))) for each in fields), default=0)
