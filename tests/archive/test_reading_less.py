"""Queries and compaction touch no more than they need, and give the same records."""

from datetime import timedelta
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from roadlake.archive import formats
from roadlake.archive.compaction import compact
from roadlake.base.clock import to_ms
from roadlake.base.parallel import in_parallel
from roadlake.base.parquet import Among, read_parquet
from roadlake.lake.merging import worth_merging
from tests.support.archive import live_paths
from tests.support.projects import LAST_WEEK, import_fixes
from tests.support.truth import fixes_table

VANS, SECONDS = 40, 3 * 3600


def fleet(vans, seconds):
    rng, count = np.random.default_rng(len(seconds)), len(vans) * len(seconds)
    times = np.repeat(LAST_WEEK.timestamp() + seconds, len(vans))
    places = 2.2 + rng.random(count) / 10, 54.8 + rng.random(count) / 10
    return fixes_table(list(vans) * len(seconds), *places, times)


@pytest.fixture(scope="module")
def fixes():
    return fleet([f"van-{n}" for n in range(VANS)], np.arange(0, SECONDS, 2))


@pytest.fixture
def project(new_project, fixes):
    import_fixes(project := new_project(), fixes)
    return project


def at(minutes):
    return LAST_WEEK + timedelta(minutes=minutes)


def test_filters_on_vehicles_and_times_give_what_a_plain_filter_does(project, fixes):
    van, time = pc.field("vehicle_id"), pc.field("timestamp")
    edge = to_ms(at(60))
    cases = {
        "vehicle_id==van-7": van == "van-7",
        "vehicle_id=in=(van-0,van-9,none)": van.isin(["van-0", "van-9"]),
        "vehicle_id==van-1;vehicle_id==van-2": van == "",
        "vehicle_id==van-1,lon>2.29": (van == "van-1") | (pc.field("lon") > 2.29),
        "vehicle_id!=van-1": van != "van-1",
        f"timestamp=={edge + 2000}": time == at(60) + timedelta(seconds=2),
        f"timestamp!={edge}": time != at(60),
        f"timestamp<={edge}": time <= at(60),
        f"timestamp>{to_ms(at(119))};vehicle_id==van-3": (time > at(119)) & (van == "van-3"),
        f"timestamp<{edge},vehicle_id==van-3": (time < at(60)) | (van == "van-3"),
    }
    order = [("vehicle_id", "ascending"), ("timestamp", "ascending")]
    for rsql, plain in cases.items():
        found = project.query("gps", rsql).to_arrow().select(["vehicle_id", "timestamp"])
        assert found.sort_by(order) == fixes.filter(plain).select(found.column_names).sort_by(
            order
        ), rsql


def test_one_vehicles_hour_decodes_a_part_of_one_file_and_not_its_bytes(project):
    decoded = []

    def noting(file, wanted, among):
        stored = pq.ParquetFile(file).metadata
        ranges = (stored.row_group(n).column(0).statistics for n in range(stored.num_row_groups))
        decoded.append((sum(r.min <= "van-7" <= r.max for r in ranges), wanted("_value"), among))
        return read_parquet(file, wanted, among)

    hour = f"timestamp>={to_ms(at(0))};timestamp<{to_ms(at(60))}"
    with patch.object(formats, "read_parquet", noting):
        assert len(project.query("gps", f"vehicle_id==van-7;{hour}").to_arrow()) == 1800

    assert decoded == [(1, False, Among("vehicle_id", {"van-7"}))]


def test_a_large_file_is_not_rewritten_to_add_a_few_late_records(project):
    compact(project.layer("gps"))
    large = set(live_paths(project, "records"))
    for second in (1, 3):
        import_fixes(project, fleet(["late"], np.array([second])))

    assert compact(project.layer("gps")) == 1

    assert len(set(live_paths(project, "records")) - large) == 1


@given(st.lists(st.integers(1, 1 << 25), max_size=12))
def test_a_merge_is_at_least_a_third_other_files_than_its_largest(sizes):
    chosen = worth_merging(sizes, lambda size: size)

    assert len(chosen) != 1
    assert not chosen or max(chosen) <= max(1 << 20, 2 * sum(chosen) / 3)
    if len(small := [size for size in sizes if size <= 1 << 20]) > 1:
        assert sorted(chosen)[: len(small)] == sorted(small)


@given(st.lists(st.text(max_size=3), max_size=30), st.lists(st.text(max_size=3), max_size=4))
def test_statistics_never_hide_a_row(values, wanted):
    table, sink = pa.table({"id": pa.array(sorted(values), pa.string())}), pa.BufferOutputStream()
    pq.write_table(table, sink, row_group_size=4)
    among = Among("id", [*wanted, *values[:2]])

    found, numbers = read_parquet(pa.BufferReader(sink.getvalue()), lambda _: True, among)

    assert found["id"].to_pylist() == [value for value in sorted(values) if value in among.values]
    assert table.take(numbers) == found


def test_reading_ahead_keeps_the_order_and_holds_few_large_files():
    begun = []

    results = in_parallel(lambda n: begun.append(n) or n, range(100), lambda _: 30 << 20)

    assert (next(results), max(begun) <= 1) == (0, True)
    assert list(results) == list(range(1, 100))
