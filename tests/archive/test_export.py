import csv
import io
import json
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from roadlake.archive.export import write_rows
from roadlake.archive.rows import Rows

NOON = datetime(2025, 6, 1, 12, tzinfo=UTC)


def exported(file_format, *tables):
    write_rows(
        Rows([t.schema for t in tables], lambda: iter(tables)), file_format, out := io.BytesIO()
    )
    return out.getvalue()


def cells(*tables):
    return list(csv.reader(io.StringIO(exported("csv", *tables).decode(), newline="")))


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string()])
def test_formulas_stay_text(kind):
    formulas = ["=1+1", "@SUM(A1)", "-2+3", "+cmd|' /C calc'!A0", "\t=1", '=A1,"b"\n']
    table = pa.table({"=name": pa.array([*formulas, "-8.5", "007"], kind), "n": [-1] * 8})

    assert cells(table) == [
        ["'=name", "n"],
        *([f"'{text}", "-1"] for text in formulas),
        ["-8.5", "-1"],
        ["007", "-1"],
    ]


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (
            pa.array([{"a": [NOON], "b": b"\xff"}]),
            {"a": ["2025-06-01T12:00:00.000000Z"], "b": "/w=="},
        ),
        (pa.array([[[1.5, float("nan")], None]]), [[1.5, None], None]),
        (pa.array([[13.9]], pa.list_(pa.float32())), [13.9]),
        (pa.array([{"id": 1, "ID": 2}]), {"id": 1, "ID": 2}),
        (pa.array([{"": 1, "a": None}]), {"": 1, "a": None}),
        (pa.array([[2**64 - 1]], pa.list_(pa.uint64())), [2**64 - 1]),
        (pa.array([[("k", b"\xff")]], pa.map_(pa.string(), pa.binary())), {"k": "/w=="}),
        (pa.array([[("k", float("inf"))]], pa.map_(pa.string(), pa.float64())), {"k": None}),
        (pa.array([[b"\xff"]], pa.list_(pa.binary(1))), ["/w=="]),
        (pa.array([[b"\xff"]], pa.large_list(pa.large_binary())), ["/w=="]),
    ],
    ids=lambda value: str(getattr(value, "type", "")),
)
def test_nested_values_become_json(column, expected):
    table = pa.table({"n": [0, 1], "v": pa.concat_arrays([column, column])}).slice(1)

    assert json.loads(exported("jsonl", table)) == {"n": 1, "v": expected}
    assert json.loads(cells(table)[1][1]) == expected


def test_tables_with_different_columns_share_one_header():
    old, new = pa.table({"a": [1]}), pa.table({"b": ["x"], "a": [2.5]})

    assert cells(old, new) == [["a", "b"], ["1", ""], ["2.5", "x"]]
    read = pq.read_table(pa.BufferReader(exported("parquet", old, new)))
    assert read.to_pydict() == {"a": [1, 2.5], "b": [None, "x"]}
