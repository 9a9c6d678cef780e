import pyarrow as pa
import pyarrow.parquet as pq
from hypothesis import given
from hypothesis import strategies as st

from roadlake.base.fixes import FIXES
from roadlake.base.parquet import read_parquet, write_parquet
from roadlake.base.stored_columns import id_of, stored_schema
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


def test_ids_are_a_stored_format():
    assert [id_of(field) for field in stored_schema(FIXES)][:2] == [1440469800, 365561668]
