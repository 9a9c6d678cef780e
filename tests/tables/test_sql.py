import json
import re
import shutil
from datetime import timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from roadlake.archive.compaction import retype
from roadlake.base.clock import Period, iso_time
from roadlake.base.duckdb_connection import open_duckdb
from roadlake.base.far_times import AS_COUNTS
from roadlake.errors import InputError, ServiceError, SettingsError
from roadlake.tables.time_filters import may_read, scans_in
from tests.support.archive import archive, live_paths
from tests.support.gtfs import gtfs_feed, position
from tests.support.projects import LAST_WEEK, import_fixes, refresh, roadlake
from tests.support.two_maps import trip, write_maps

SECOND_DAY = (LAST_WEEK + timedelta(days=1)).date()


def values(project, query, *parameters):
    return project.sql(query, parameters).to_arrow().column(0).to_pylist()


def test_only_the_days_that_a_query_needs_are_read(three_days):
    project = three_days()
    project.tables.publisher.publish()
    for path in live_paths(project, "records", "fixes"):
        if str(SECOND_DAY) not in path:
            Path(project.storage.uri(path)).unlink()
    within = f"timestamp >= '{SECOND_DAY}' AND timestamp < DATE '{SECOND_DAY}' + 1"

    for table in ("gps", "MATCHED_FIXES"):
        assert values(project, f"SELECT count(DISTINCT timestamp) FROM {table} WHERE {within}") == [
            44
        ]
        assert values(project, f"SELECT count(*) FROM {table} WHERE {within} AND false") == [0]
        with pytest.raises(ServiceError, match=r"\.parquet"):
            values(
                project, f"SELECT count(vehicle_id) FROM {table} WHERE {within} OR vehicle_id > ''"
            )
    by_date = "SELECT count(vehicle_id) FROM gps WHERE date_trunc('day', timestamp) = ?"
    assert values(project, by_date, SECOND_DAY) == [44]


def test_each_use_of_a_table_gets_its_own_days(three_days):
    project = three_days()
    uses = [f"(SELECT count(*) FROM gps WHERE timestamp {sign} '{SECOND_DAY}')" for sign in "<>"]
    shared = (
        f"WITH t AS MATERIALIZED (FROM gps) SELECT count(*) FROM t WHERE timestamp < '{SECOND_DAY}'"
    )

    assert values(project, f"SELECT [{', '.join(uses)}]") == [[44, 88]]
    assert values(project, f"{shared} UNION ALL SELECT count(*) FROM t ORDER BY 1") == [44, 132]
    assert values(project, "SELECT count(*) FROM (FROM gps ORDER BY timestamp DESC LIMIT 50)") == [
        50
    ]


_times = st.integers(0, 5).map(lambda ms: f"'{iso_time(ms)}'") | st.just(
    "'1970-01-01 00:00:00.0025Z'"
)
_comparisons = st.one_of(
    st.builds("t {} {}".format, st.sampled_from(["<", "<=", "=", ">", ">=", "<>"]), _times),
    st.builds("{} < t".format, _times),
    st.builds("t BETWEEN {} AND {}".format, _times, _times),
    st.builds("t IN ({}, {})".format, _times, _times),
    st.sampled_from(["t IS NOT NULL", "epoch_ms(t) % 2 = 0", "other = ' AND t < 0'"]),
)
_conditions = st.recursive(
    _comparisons,
    lambda inner: (
        st.builds("NOT ({})".format, inner)
        | st.builds("({} {} {})".format, inner, st.sampled_from(["AND", "OR"]), inner)
    ),
    max_leaves=4,
)


@given(_conditions)
def test_no_filter_rules_out_a_row_that_it_wants(condition):
    with open_duckdb() as database:
        database.execute("CREATE TABLE fixes (t timestamptz, other varchar)")
        scans = scans_in(
            database, query := f"SELECT epoch_ms(t) FROM fixes WHERE {condition}", None
        )
        database.execute("INSERT INTO fixes SELECT to_timestamp(range / 1000), '' FROM range(6)")
        for (ms,) in database.execute(query).fetchall():
            assert may_read(scans["fixes"], {"t": Period(ms, ms + 1)})


def test_it_sees_what_is_not_published_yet_and_snapped_positions_lie_on_their_roads(three_days):
    project = three_days()
    project.tables.publisher.publish()
    import_fixes(project, trip("van-0", 2, minutes=4))
    refresh(project)

    rows = project.sql(
        "FROM matched_fixes JOIN segments USING (profile, map_id, segment)"
    ).to_pandas()

    assert values(project, "SELECT count(*) FROM matched_fixes") == [7 * 22] and len(rows) > 6 * 22
    places, lines = (
        shapely.points(rows[["snapped_lon", "snapped_lat"]]),
        shapely.from_wkb(rows["geometry"]),
    )
    assert shapely.distance(places, lines).max() < 1e-6
    along_m = shapely.line_locate_point(lines, places, normalized=True) * rows["length_m"]
    assert np.abs(along_m - rows["offset_m"]).max() < 0.2


def test_the_roads_of_a_new_profile_come_with_its_first_results(new_project):
    project = new_project(layers={"gps": {}, "buses": {"profile": "bus"}})
    project.maps.add(write_maps(project.folder)[0])
    project.tables.publisher.publish()
    import_fixes(project, trip(), "buses")

    refresh(project.of_profile("bus"))

    joined = "SELECT DISTINCT profile FROM speeds JOIN segments USING (profile, map_id, segment)"
    assert values(project, joined) == ["bus"]


@pytest.mark.parametrize("far_day", [0, 1])
def test_a_far_time_in_one_file_of_several(new_project, far_day):
    project, kind = new_project(), pa.timestamp("ms", "UTC")
    import_fixes(project, pa.concat_tables(trip(days=day)[:1] for day in range(2)))
    sent = [2**63 - 1 if day == far_day else 1000 for day in range(2)]
    files = project.lake.catalog.rows((layer := project.layer("gps")).live_files("records"))
    for file, ms in zip(sorted(files, key=lambda file: file.path), sent, strict=True):
        retype(layer, file, lambda rows, ms=ms: rows.append_column("due", pa.array([ms], kind)))

    rows = project.sql("FROM gps ORDER BY timestamp").to_arrow()

    assert not [name for name in rows.column_names if AS_COUNTS in name]
    assert rows["due"].cast(pa.int64()).to_pylist() == [
        None if day == far_day else 1_000_000 for day in range(2)
    ]
    own = project.query("gps").to_arrow().sort_by("timestamp")
    assert own["due"].cast(pa.int64()).to_pylist() == sent


@pytest.mark.parametrize(
    ("query", "told"),
    [
        ("FROM speed", "no table 'speed'; .*speeds"),
        ("SELECT sped FROM gps", '"sped" not found.*LINE 1: SELECT sped'),
        ("SELEC 1", "syntax error"),
        ("", "one query"),
        ("FROM gps; FROM gps", "one query"),
        ("COPY gps TO 'out.csv'", "one query"),
        ("DROP TABLE gps", "one query"),
        ("SELECT ?", "parameter"),
        ("FROM gps JOIN 'nope.csv' USING (vehicle_id)", "No files found.*nope.csv"),
    ],
)
def test_a_wrong_query_is_explained(new_project, query, told):
    with pytest.raises(InputError, match=f"(?is){told}"):
        new_project().sql(query).to_arrow()


def test_a_saved_query_with_comments_and_a_recursive_one_on_one_core(three_days, monkeypatch):
    monkeypatch.setattr("roadlake.tables.sql.usable_cores", lambda: 1)
    project = three_days()
    step = "SELECT (SELECT min(timestamp) FROM gps WHERE timestamp > t + INTERVAL 12 HOUR)"
    first = "SELECT TIMESTAMPTZ '2000-01-01'"
    days = f"WITH RECURSIVE r(t) AS ({first} UNION ALL {step} FROM r WHERE t IS NOT NULL)"

    assert values(project, f"{days} SELECT count(t) FROM r") == [4]
    assert values(project, "-- Über;\nSELECT 'äöü;' FROM gps LIMIT 1; -- bye\n/* ; */") == ["äöü;"]


def test_which_tables_there_are(new_project):
    layers = {"gps": {}, "Speeds": {}, "raw": {"format": "avro"}, "order": {}}
    project = new_project(layers=layers)
    results = ["matched_fixes", "matched_traces", "segments", "speeds"]

    assert set(values(project, "SHOW TABLES")) >= {"gps", "Speeds_layer", "order", *results}
    assert values(project, 'SELECT count(*) AS raw FROM "order", speeds_layer, speeds;') == [0]
    with pytest.raises(SettingsError, match="stored as Avro"):
        project.sql("FROM raw")


def test_a_feed_is_a_row_with_a_list_of_vehicles(new_project, broker):
    layers = {"buses": {"codec": "gtfs-rt", "topic": (topic := broker.new_topic())}}
    project = new_project(kafka=broker.settings, layers=layers)
    broker.produce(topic, [gtfs_feed(position("a"), position("b"))])
    archive(project, "buses")

    assert sorted(values(project, "SELECT unnest(entity).vehicle_id FROM buses")) == [
        "a",
        "b",
    ]


def test_the_command_starts_without_the_libraries_that_it_does_not_need(new_project):
    import_fixes(project := new_project(), trip())
    query = "SELECT max(timestamp) AS t, [count(*)] AS n, 'x'::blob AS b FROM gps"

    done = roadlake(project.folder, "sql", query, env={"PYTHONVERBOSE": "1"})

    imported = set(re.findall(r"(?m)^import '([\w.]+)'", done.stderr))
    assert done.stdout.endswith("Z,[22],eA==\n") and "duckdb" in imported
    needless = "alembic confluent_kafka numba pandas pyproj shapely sqlalchemy.dialects.postgresql"
    assert not imported.intersection(needless.split())


def test_the_command_writes_each_format_from_a_copy_in_an_awkward_folder(three_days, tmp_path):
    project = three_days()
    project.lake.catalog.close()
    folder = shutil.copytree(project.folder, tmp_path / "it's [a] *copy*" / "map_id=1")
    query = (
        "SELECT '=1+1' AS a, sum(1) AS a, max(timestamp) - min(timestamp) AS span, "
        "min(timestamp) AS first FROM gps"
    )
    first = LAST_WEEK.strftime("%Y-%m-%dT%H:%M:%S")

    header, row = roadlake(folder, "sql", query).stdout.splitlines()
    roadlake(folder, "sql", query, "-o", "out.parquet")

    assert header == "a,a_,span,first"
    assert row.startswith(f"'=1+1,132,2 days 01:03:30,{first}") and row.endswith("Z")
    assert json.loads(roadlake(folder, "sql", query, "--format", "jsonl").stdout)["a_"] == 132
    assert pq.read_table(folder / "out.parquet")["first"].to_pylist() == [LAST_WEEK]
    failing = "SELECT vehicle_id::int FROM gps"
    assert "convert" in roadlake(folder, "sql", failing, "-o", "bad.csv", succeeds=False).stderr
    assert not (folder / "bad.csv").exists()
