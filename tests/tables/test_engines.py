"""Spark, PyIceberg, DuckDB and `project.sql` give exactly roadlake's rows."""

import tarfile
from datetime import timedelta

import pyarrow as pa
import pyarrow.compute as pc
import pytest

import roadlake as api
from roadlake.archive.compaction import retype
from roadlake.archive.rebuild import rebuild_catalog
from roadlake.base.clock import ALWAYS
from roadlake.errors import SettingsError
from roadlake.operations import promotion
from roadlake.operations.erasure import erase
from roadlake.operations.upkeep import compact_files, expire_matches, expire_records
from tests.releases.test_releases import PINS, Pinned
from tests.support.archive import archive, lose_catalog, sweep_all
from tests.support.engines import own_rows, plain, reading
from tests.support.erasure import traces_of
from tests.support.every_type import EVERY_TYPE, TYPES
from tests.support.projects import gps_message, import_fixes, refresh, roadlake
from tests.support.two_maps import trip, write_maps

FLEET = "trips", "stops"
TIME_COLUMNS = {
    "gps": "timestamp",
    "speeds": "window_start",
    "matched_traces": "start",
    "matched_fixes": "timestamp",
    "trips": "start",
}


def assert_all_agree(readers, tables=None, is_static=False):
    """Returns how many rows each table has."""
    own = own_rows(readers.project)
    for name in tables or own:
        rows = own[name]
        cases = [((), rows)]
        if (column := TIME_COLUMNS.get(name)) and len(rows):
            times = sorted(set(rows[column].to_pylist()))
            since, until = times[len(times) // 3], times[-1] + timedelta(seconds=len(times) < 3)
            some = rows.filter((pc.field(column) >= since) & (pc.field(column) < until))
            assert len(some)
            cases.append(((column, since, until), some))
        for period, wanted in cases:
            for engine, found in readers.rows(name, *period, is_static=is_static).items():
                assert plain(found, wanted.column_names) == plain(wanted), (engine, name, period)
    return {name: len(rows) for name, rows in own.items()}


@pytest.mark.parametrize("storage", ["disk", "s3"])
def test_through_all_that_happens_to_a_project(
    new_project, engines, clock, broker, request, storage, tmp_path
):
    topic = broker.new_topic()
    settings = {
        "kafka": broker.settings,
        "layers": {"gps": {"ttl": "30 days"}, "events": {"topic": topic, **EVENTS}},
        "matching": {"ttl": "1 day"},
    }
    if storage == "s3":
        bucket = request.getfixturevalue("s3_bucket")
        settings |= {"storage": f"{bucket.url}/lake", "s3": {"endpoint_url": bucket.endpoint}}
    project = new_project(tmp_path / "a project", **settings)
    old_map, new_map = write_maps(project.folder)

    def published(tables=TIME_COLUMNS, is_static=False):
        project.pipeline.trips.run()
        project.tables.publisher.publish()
        assert not project.tables.publisher.is_due()
        return assert_all_agree(readers, tables, is_static)

    with reading(project, engines) as readers:
        project.maps.add(old_map)
        trips = (trip(f"van-{n}", n % 3, days=n // 3, minutes=3 * n) for n in range(6))
        import_fixes(
            project, pa.concat_tables([*trips, trip("goes-away", 2, minutes=4), trip(hours=1)])
        )
        refresh(project)
        import_fixes(project, pa.concat_tables([trip("van-1", 2, minutes=7), trip("late", 1)]))
        refresh(project)
        assert published()["gps"] == 10 * 22
        for name in ("speeds", "matched_traces", "matched_fixes"):
            assert (
                project.tables.load(name)[1]["snapshots"][0]["summary"]["total-delete-files"] != "0"
            )
        extremes = "SELECT min(timestamp) a, max(timestamp) b, count(*) n FROM {lake}.matched_fixes"
        wanted = plain(project.sql(extremes.replace("{lake}.", "")).to_arrow())
        assert [plain(readers.ask(engine, extremes)) for engine in engines] == [wanted] * 2

        compact_files(project)
        published()

        for others in (
            {"load": 1, "door": None},
            {"load": 2.5, "door": {"open": True}, "new": "x"},
        ):
            broker.produce(topic, [gps_message(**others)])
            archive(project, "events")
            published(["events"])

        assert erase(project, "goes-away", ALWAYS)["outcome"] == "erased"
        assert traces_of("goes-away", project) == []
        assert assert_all_agree(readers, TIME_COLUMNS)["gps"] == 9 * 22

        added = project.maps.add(new_map)
        refresh(project)
        promotion.promote(project, added, force=True)
        published()
        roads = readers.rows("segments")
        assert {row["map_id"] for row in roads["Spark"]} == {added.id}
        assert all(plain(rows) == plain(roads["roadlake"]) for rows in roads.values())

        clock.skip(days=20)
        import_fixes(project, trip("later", days=3))
        clock.skip(days=11)
        assert expire_records(project) and expire_matches(project)
        refresh(project)
        counts = published()
        assert counts["gps"] == counts["matched_fixes"] == 22
        sweep_all(project, clock)

    import_fixes(project, trip("later", days=3, minutes=10))
    compact_files(project)  # The rebuilt catalog will not know these files.
    project.tables.publisher.publish()
    lose_catalog(project)
    project = new_project(project.folder, **settings)
    rebuild_catalog(project.unclaimed_lake)
    refresh(project)
    with reading(project, engines) as readers:
        project.tables.publisher.publish()
        sweep_all(project, clock)
        assert published(None, is_static=True)["matched_fixes"] == 44


EVENTS = {
    "codec": "json",
    "fields": {name: name for name in ("vehicle_id", "lon", "lat", "timestamp")},
}


def test_the_project_of_the_first_release(engines, tmp_path):
    with tarfile.open(next(pin for pin in PINS if "sqlite" in pin.name)) as packed:
        packed.extractall(tmp_path, filter="data")
    pinned = Pinned(tmp_path)
    pinned.set(postgis=None)
    with api.open(pinned.folder) as project, reading(project, engines) as readers:
        before = own_rows(project)
        project.tables.publisher.publish()
        assert project.tables.published() == ["segments", "stops", "trips"]
        with pytest.raises(Exception, match="gps is not whole yet"):
            readers.catalog.load_table("roadlake.gps")
        with pytest.raises(SettingsError, match="speeds is not whole yet"):
            project.sql("FROM speeds")

        compact_files(project)
        project.tables.publisher.publish()
        assert all(n for name, n in assert_all_agree(readers).items() if name not in FLEET)
        assert {n: plain(t) for n, t in own_rows(project).items()} == {
            n: plain(t) for n, t in before.items()
        }
    roadlake(pinned.folder, "run")
    with api.open(pinned.folder) as project, reading(project, engines) as readers:
        assert assert_all_agree(readers, ["speeds", *FLEET])["trips"]


def test_columns_that_come_go_and_change_their_type(new_project, engines, broker):
    topic = broker.new_topic()
    project = new_project(kafka=broker.settings, layers={"events": {"topic": topic, **EVENTS}})
    big = 2**53 + 1
    sent = [
        {"n": 1, "id": big, "odd": 1, "in": {"a": None, "b": [1]}, "Odd": True, "_pos": 1},
        {"n": 0.5, "id": 0.5, "odd": "x", "in": {"a": "y", "b": [0.5]}, "all": [{"a": 1}]},
        {"n": 2, "in": {"a": None}, "all": [{"a": None}, {"a": None}], "none": None},
        {"in": {"c": 1}, "all": [{"b": "z"}]},
    ]
    for number, others in enumerate(sent):
        broker.produce(topic, [gps_message(seconds=number, **others)])
        archive(project, "events")
    blank = dict.fromkeys(["n", "id_long", "id_double", "odd_long", "odd_string", "Odd"])
    blank |= dict.fromkeys(["in", "all", "none", "_pos_"])
    inner = dict.fromkeys("abc")
    wanted = [
        {
            "n": 1.0,
            "id_long": big,
            "odd_long": 1,
            "in": inner | {"b": [1.0]},
            "Odd": True,
            "_pos_": 1,
        },
        {"n": 0.5, "id_double": 0.5, "odd_string": "x", "in": inner | {"a": "y", "b": [0.5]}}
        | {"all": [{"a": 1, "b": None}]},
        {"n": 2.0, "in": inner, "all": [{"a": None, "b": None}] * 2},
        {"in": inner | {"c": 1}, "all": [{"a": None, "b": "z"}]},
    ]

    project.tables.publisher.publish()

    with reading(project, engines) as readers:
        for engine, rows in readers.rows("events").items():
            assert plain(rows, blank) == plain([blank | row for row in wanted]), engine


def test_every_type_and_an_empty_table(new_project, engines):
    project = new_project(layers={"gps": {}, "empty": {}})
    import_fixes(project, trip()[:1])
    (file,) = project.lake.catalog.rows((layer := project.layer("gps")).live_files("records"))
    columns = EVERY_TYPE.append_column("nested", EVERY_TYPE.to_struct_array())
    retype(
        layer,
        file,
        lambda t: pa.table(
            [*t.columns, *columns.columns], [*t.schema.names, *columns.schema.names]
        ),
    )
    shown = {name: value for name, (_, _, value) in TYPES.items()}

    project.tables.publisher.publish()

    with reading(project, engines) as readers:
        for engine, rows in readers.rows("gps").items():
            assert plain(rows, columns.schema.names) == plain([shown | {"nested": shown}]), engine
        assert [len(rows) for rows in readers.rows("empty").values()] == [0] * 4
        listed = readers.ask("Spark", "SHOW TABLES IN {lake}")
        assert len(listed) == len(readers.catalog.list_tables("roadlake")) == 8
