"""The files below a table's metadata: its manifest list, manifests and delete files."""

import io
import json
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, NamedTuple

import fastavro
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from roadlake.base.clock import DAY_MS, Period
from roadlake.base.parquet import FILE_OPTIONS
from roadlake.base.stored_columns import id_of
from roadlake.tables.columns import label_field
from roadlake.tables.iceberg import (
    WITH_DAY,
    WITHOUT_DAY,
    Document,
    partition_fields,
    schema_document,
    time_field,
)
from roadlake.tables.source import Part, TableSource

DATA, DELETES = 0, 1
_ADDED = 1
_PATH_ID, _POSITION_ID = 2147483546, 2147483545
_DELETE_FILE = pa.schema(
    pa.field(name, kind, nullable=False, metadata={"PARQUET:field_id": str(number)})
    for name, kind, number in [
        ("file_path", pa.string(), _PATH_ID),
        ("pos", pa.int64(), _POSITION_ID),
    ]
)


class Entry(NamedTuple):
    address: str
    size: int
    rows: int
    period: Period | None = None
    #: For a delete file, the address of the one data file that it is about.
    deletes_from: str | None = None


class Manifest(NamedTuple):
    """A row of the manifest list. The catalog keeps it, so that it is reused."""

    file_id: str
    address: str
    size: int
    content: int
    version: int
    snapshot: int
    files: int
    rows: int
    labels: list[str]
    day: int | None


def delete_file(address: str, rows: np.ndarray) -> pa.Buffer:
    table = pa.table([pa.repeat(address, len(rows)), rows], schema=_DELETE_FILE)
    encodings = {"use_dictionary": ["file_path"], "column_encoding": {"pos": "DELTA_BINARY_PACKED"}}
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, **FILE_OPTIONS, **encodings)
    return sink.getvalue()


def manifest(
    source: TableSource, part: Part, content: int, entries: list[Entry], version: int, snapshot: int
) -> bytes:
    spec = WITHOUT_DAY if part.day is None else WITH_DAY
    fields = partition_fields(source, spec)
    values = _partition([part.labels[name] for name in source.label_names], part.day)
    partition = {field["name"]: value for field, value in zip(fields, values, strict=True)}
    times = {name: time_field(name) for name in source.bounds(Period())}

    def record(entry: Entry) -> Document:
        bounds = {
            id_of(times[name]): (_micros(period.start * 1000), _micros(period.end * 1000 - 1))
            for name, period in source.bounds(entry.period).items()
        }
        if entry.deletes_from:
            bounds = {_PATH_ID: (entry.deletes_from.encode(), entry.deletes_from.encode())}
        file = {
            "content": content,
            "file_path": entry.address,
            "file_format": "PARQUET",
            "partition": partition,
            "record_count": entry.rows,
            "file_size_in_bytes": entry.size,
            "lower_bounds": [{"key": key, "value": low} for key, (low, _) in bounds.items()],
            "upper_bounds": [{"key": key, "value": high} for key, (_, high) in bounds.items()],
            "referenced_data_file": entry.deletes_from,
        }
        numbers = {"sequence_number": version, "file_sequence_number": version}
        return {"status": _ADDED, "snapshot_id": snapshot, **numbers, "data_file": file}

    # Only the columns that it speaks of, so that it outlasts every change of the others.
    schema = schema_document([*map(label_field, source.label_names), *times.values()])
    header = {
        "schema": json.dumps(schema),
        "schema-id": schema["schema-id"],
        "partition-spec": json.dumps(fields),
        "partition-spec-id": spec,
        "content": "data" if content == DATA else "deletes",
    }
    return _avro(_entry_schema(header["partition-spec"]), map(record, entries), header)


def manifest_list(manifests: list[Manifest], version: int, snapshot: int) -> bytes:
    def record(each: Manifest) -> Document:
        values = (
            value.encode() if isinstance(value, str) else value.to_bytes(4, "little", signed=True)
            for value in _partition(each.labels, each.day)
        )
        return {
            "manifest_path": each.address,
            "manifest_length": each.size,
            "partition_spec_id": WITHOUT_DAY if each.day is None else WITH_DAY,
            "content": each.content,
            "sequence_number": each.version,
            "min_sequence_number": each.version,
            "added_snapshot_id": each.snapshot,
            "added_files_count": each.files,
            "added_rows_count": each.rows,
            **dict.fromkeys(_NONE_OF_THESE, 0),
            "partitions": [
                {"contains_null": False, "lower_bound": each, "upper_bound": each}
                for each in values
            ],
        }

    header = {"snapshot-id": snapshot, "sequence-number": version}
    return _avro(_list_schema(), map(record, manifests), header)


def summary(manifests: list[Manifest]) -> dict[str, int]:
    data, deletes = ([m for m in manifests if m.content == content] for content in (DATA, DELETES))
    return {
        "total-records": sum(each.rows for each in data),
        "total-data-files": sum(each.files for each in data),
        "total-position-deletes": sum(each.rows for each in deletes),
        "total-delete-files": sum(each.files for each in deletes),
        "total-equality-deletes": 0,
    }


def _partition(labels: list[str], day: int | None) -> list[str | int]:
    return [*labels] if day is None else [*labels, day // DAY_MS]


def _micros(time: int) -> bytes:
    return time.to_bytes(8, "little", signed=True)


def _avro(schema: Document, records: Iterable[Document], header: Mapping[str, Any]) -> bytes:
    metadata = {name: str(value) for name, value in {**header, "format-version": 2}.items()}
    fastavro.writer(out := io.BytesIO(), schema, records, "deflate", 1 << 20, metadata)
    return out.getvalue()


def _record(name: str, *fields: tuple[int, str, Any]) -> Document:
    """A type in a list is optional."""
    described = [
        {"field-id": number, "name": field}
        | ({"type": ["null", *kind], "default": None} if isinstance(kind, list) else {"type": kind})
        for number, field, kind in fields
    ]
    return {"type": "record", "name": name, "fields": described}


def _bytes_by_id(key: int, value: int) -> list[Document]:
    items = _record(f"k{key}_v{value}", (key, "key", "int"), (value, "value", "bytes"))
    return [{"type": "array", "logicalType": "map", "items": items}]


@cache
def _entry_schema(spec: str) -> Document:
    types = {"identity": "string", "day": {"type": "int", "logicalType": "date"}}
    partition = ((f["field-id"], f["name"], [types[f["transform"]]]) for f in json.loads(spec))
    file = _record(
        "r2",
        (134, "content", "int"),
        (100, "file_path", "string"),
        (101, "file_format", "string"),
        (102, "partition", _record("r102", *partition)),
        (103, "record_count", "long"),
        (104, "file_size_in_bytes", "long"),
        (125, "lower_bounds", _bytes_by_id(126, 127)),
        (128, "upper_bounds", _bytes_by_id(129, 130)),
        (143, "referenced_data_file", ["string"]),
    )
    return _record(
        "manifest_entry",
        (0, "status", "int"),
        (1, "snapshot_id", ["long"]),
        (3, "sequence_number", ["long"]),
        (4, "file_sequence_number", ["long"]),
        (2, "data_file", file),
    )


_NONE_OF_THESE = [f"{a}_{b}_count" for a in ("existing", "deleted") for b in ("files", "rows")]


@cache
def _list_schema() -> Document:
    field_summary = _record(
        "r508",
        (509, "contains_null", "boolean"),
        (518, "contains_nan", ["boolean"]),
        (510, "lower_bound", ["bytes"]),
        (511, "upper_bound", ["bytes"]),
    )
    return _record(
        "manifest_file",
        (500, "manifest_path", "string"),
        (501, "manifest_length", "long"),
        (502, "partition_spec_id", "int"),
        (517, "content", "int"),
        (515, "sequence_number", "long"),
        (516, "min_sequence_number", "long"),
        (503, "added_snapshot_id", "long"),
        (504, "added_files_count", "int"),
        (505, "existing_files_count", "int"),
        (506, "deleted_files_count", "int"),
        (512, "added_rows_count", "long"),
        (513, "existing_rows_count", "long"),
        (514, "deleted_rows_count", "long"),
        (507, "partitions", [{"type": "array", "element-id": 508, "items": field_summary}]),
    )
