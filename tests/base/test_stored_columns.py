import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from roadlake.base.far_times import AS_COUNTS
from roadlake.base.fixes import FIXES
from roadlake.base.parquet import read_parquet, write_parquet
from roadlake.base.stored_columns import id_of, stored_field, stored_schema
from tests.support.every_type import TYPES

_leaves = st.sampled_from([(kind, value) for kind, value, _ in TYPES.values()])


def _nested(inner):
    return st.one_of(
        inner.map(lambda each: (pa.list_(each[0]), [each[1], None])),
        inner.map(lambda each: (pa.map_(pa.uint32(), each[0]), [(1, each[1])])),
        st.lists(inner, min_size=1, max_size=2).map(
            lambda parts: (
                pa.struct((f"f{n}", kind) for n, (kind, _) in enumerate(parts)),
                {f"f{n}": value for n, (_, value) in enumerate(parts)},
            )
        ),
    )


@given(st.recursive(_leaves, _nested, max_leaves=4), st.integers(0, 2))
def test_any_column_comes_back_as_it_was_written(column, first):
    kind, value = column
    table = pa.table({"a": pa.array([value, None, value], kind)}, metadata={"geo": "{}"})[first:]

    content = write_parquet(table)

    read, _ = read_parquet(pa.BufferReader(content), lambda _: True)
    assert read.equals(table) and read.schema.metadata == {b"geo": b"{}"}
    assert pq.read_metadata(pa.BufferReader(content)).metadata[b"geo"] == b"{}"


@pytest.mark.parametrize("ms", [1000, 2**63 - 1], ids=["near", "far"])
def test_a_column_may_be_named_like_the_counts_of_a_far_time(ms):
    times = pa.array([ms], pa.timestamp("ms"))
    table = pa.table({"a": times, f"a{AS_COUNTS}": [7], f"b{AS_COUNTS}": times})

    content = write_parquet(table)

    for names in (table.column_names, *([name] for name in table.column_names)):
        read, _ = read_parquet(pa.BufferReader(content), names.__contains__)
        assert read.equals(table.select(names))


def test_counts_do_not_show_in_a_column_that_another_file_has_by_their_name():
    content = write_parquet(pa.table({"a": pa.array([2**63 - 1], pa.timestamp("ms"))}))

    _, counts = pq.read_schema(pa.BufferReader(content))

    assert id_of(counts) != id_of(stored_field(pa.field(counts.name, pa.int64())))


def test_ids_are_a_stored_format():
    assert [id_of(field) for field in stored_schema(FIXES)][:2] == [1440469800, 365561668]
