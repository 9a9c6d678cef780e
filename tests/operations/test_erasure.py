"""After an erasure, nothing that the project stores has the vehicle's id in it."""

import json
from datetime import timedelta
from pathlib import Path

import pyarrow.compute as pc
import pytest

from roadlake.apps.embedded import Embedded
from roadlake.apps.jobs import JobSpec
from roadlake.apps.schema import embedded
from roadlake.archive import rewriting
from roadlake.archive.compaction import compact
from roadlake.archive.expiry import expire
from roadlake.archive.landing import land
from roadlake.archive.quarantine import quarantined
from roadlake.archive.rebuild import rebuild_catalog
from roadlake.archive.rewriting import reindex, replay_quarantine
from roadlake.archive.totals import totals, unaccounted
from roadlake.archive.verify import verify
from roadlake.base.clock import Period, period_between, to_ms
from roadlake.codecs.gps_messages import to_records
from roadlake.errors import RoadlakeError
from roadlake.operations import erasure, erasure_search, promotion
from roadlake.operations.status import status
from roadlake.streams.writer import Writer
from tests.support.archive import before_writes, live_paths, lose_catalog, set_aside
from tests.support.dagster import catch_up
from tests.support.erasure import receipts, traces_of
from tests.support.map_edits import copy_of, shifting
from tests.support.projects import (
    LAST_WEEK,
    drive,
    gps_message,
    import_file,
    import_fixes,
    is_killed,
    refresh,
    roadlake,
    write_csv,
)
from tests.support.sdii import sdii_message

VEHICLE = "van-00003"


def without(fixes, vehicle=VEHICLE):
    return fixes.filter(pc.field("vehicle_id") != vehicle)


def speeds(project):
    order = [("window_start", "ascending"), ("segment", "ascending")]
    return project.speeds.read().to_arrow().sort_by(order)


@pytest.fixture(scope="module")
def fixes(town_graph):
    return drive(town_graph, minutes=15, vehicles=6).fixes


@pytest.mark.parametrize("file_format", ["parquet", "avro"])
def test_no_trace_is_left_and_none_comes_back(
    new_project, broker, town, fixes, postgis_url, tmp_path, file_format, request
):
    catalog = {"catalog": request.getfixturevalue("postgres_url")} if file_format == "avro" else {}
    index = ["time:timewindow:3600000", "tile:xyz:8", *(["vehicle_id:string"] * (not catalog))]
    layers = {"gps": {"topic": broker.new_topic("gps"), "format": file_format, "index": index}}
    project = new_project(kafka=broker.settings, postgis=postgis_url, layers=layers, **catalog)
    databases = postgis_url, *catalog.values()
    project.maps.add(town)
    faulty = [gps_message(VEHICLE, lat=99), gps_message(VEHICLE)[:-9], gps_message("other", lat=99)]
    for part in (fixes[:500], fixes[500:]):
        Writer(project.kafka, "gps").send(to_records(part))
        broker.produce("gps", faulty)
        catch_up(project)
    compact(project.layer("gps"))
    own_file = write_csv(
        tmp_path / f"{VEHICLE}.csv", fixes.filter(pc.field("vehicle_id") == VEHICLE)
    )
    import_file(project, own_file)
    found = traces_of(VEHICLE, project, *databases)
    assert postgis_url in found
    assert all(
        any(part in place for place in found) for part in ("archive", "quarantine", "results")
    )

    assert (
        "Would erase 360 records, 4 quarantined"
        in roadlake(project.folder, "erase", "--vehicle", VEHICLE).stdout
    )
    assert len(project.query("gps").to_arrow()) == len(fixes) + 180
    done = roadlake(project.folder, "erase", "--vehicle", VEHICLE, "--yes")

    assert json.loads(done.stdout)["removed"]["records"] == 360
    assert VEHICLE not in done.stdout + done.stderr
    assert traces_of(VEHICLE, project, *databases) == []
    never_there = new_project()
    never_there.maps.add(town)
    import_fixes(never_there, without(fixes))
    refresh(never_there)
    assert speeds(project) == speeds(never_there)

    broker.produce("gps", [gps_message(VEHICLE, seconds=1), *faulty])
    import_file(project, write_csv(own_file, fixes.filter(pc.field("vehicle_id") == VEHICLE)[1:]))
    replay_quarantine(project.layer("gps"))
    catch_up(project)
    assert traces_of(VEHICLE, project, *databases) == []
    counted = totals(project.layer("gps"))
    assert (counted.rows, counted.quarantined, unaccounted(project.layer("gps"))) == (
        len(without(fixes)),
        3,
        0,
    )
    assert verify(project.lake).problems == []


def test_a_period_leaves_the_vehicles_other_records_and_lets_new_ones_in(new_project, fixes):
    project = new_project()
    import_fixes(project, fixes[:900])
    period = period_between(LAST_WEEK + timedelta(minutes=5), LAST_WEEK + timedelta(minutes=14))

    erasure.erase(project, VEHICLE, period)
    import_fixes(project, fixes[900:])

    times = project.query("gps", f"vehicle_id=={VEHICLE}").to_pandas()["timestamp"]
    assert sorted(set(times.dt.minute)) == [0, 1, 2, 3, 4, 14]
    assert len(project.query("gps").to_arrow()) == len(fixes) - 9 * 12


def test_a_short_id_takes_no_one_elses_records(new_project, broker):
    project = new_project(kafka=broker.settings, layers={"gps": {"topic": broker.new_topic("gps")}})
    ours = [gps_message(7), gps_message(7, lat=99)]
    theirs = [gps_message(77, lon=7), gps_message(77, lon=7, lat=99), b'{"speed": 7']
    broker.produce("gps", ours + theirs)
    land(project.layer("gps"), project.kafka)

    erasure.erase(project, "7", Period())

    counted = totals(project.layer("gps"))
    assert (counted.rows, counted.quarantined) == (1, 2)


def test_matches_whose_fixes_have_expired_are_erased_on_every_map(
    new_project, town, fixes, clock, tmp_path
):
    project = new_project(layers={"gps": {"ttl": "2 days"}})
    old = project.maps.add(town)
    import_file(project, write_csv(tmp_path / "fixes.csv", fixes))
    refresh(project)
    driven_m = speeds(project).to_pandas()["distance_m"].sum()
    own_m = project.matches.read().to_pandas().query("vehicle_id == @VEHICLE")["distance_m"].sum()
    clock.skip(days=3)
    expire(project.layer("gps"))
    new = project.maps.add(
        copy_of(town, tmp_path / "b.osm.pbf", move=shifting(2.19, 54.79, 2.2, 54.8))
    )
    refresh(project)
    promotion.promote(project, new)
    carried = speeds(project)

    erasure.erase(project, VEHICLE, Period())

    assert traces_of(VEHICLE, project) == []
    assert speeds(project) == carried
    promotion.promote(project, old)
    assert speeds(project).to_pandas()["distance_m"].sum() == pytest.approx(
        driven_m - own_m, rel=0.01
    )


def test_upkeep_finishes_an_erasure_that_was_killed(new_project, town, fixes, tmp_path):
    project = new_project()
    project.maps.add(town)
    import_file(project, write_csv(tmp_path / "fixes.csv", fixes))
    refresh(project)
    assert is_killed(project.folder, "erase", "--vehicle", VEHICLE, "--yes", commit=3)
    assert traces_of(VEHICLE, project)
    assert "An erasure is not finished" in status(project)["notices"][0]

    roadlake(project.folder, "run", "--upkeep")

    assert status(project)["notices"] == []
    (receipt,) = receipts(project)
    assert (receipt["outcome"], receipt["removed"]["records"]) == ("erased", 180)
    assert traces_of(VEHICLE, project) == []


def test_a_rebuilt_catalog_still_keeps_the_vehicle_out(new_project, fixes, tmp_path):
    with new_project() as project:
        import_file(project, write_csv(tmp_path / "a.csv", fixes[:500]))
        erasure.erase(project, VEHICLE, Period())
    for path in project.state_folder.glob("catalog.sqlite*"):
        path.unlink()

    roadlake(project.folder, "verify", "--rebuild")
    import_file(project := new_project(project.folder), write_csv(tmp_path / "b.csv", fixes[500:]))

    assert len(project.query("gps").to_arrow()) == len(without(fixes))
    assert traces_of(VEHICLE, project) == []


@pytest.fixture
def landed(new_project, broker):
    """Lands messages in one project, and returns it."""
    project = new_project(kafka=broker.settings, layers={"gps": {"topic": broker.new_topic("gps")}})

    def send(*messages):
        broker.produce("gps", list(messages))
        land(project.layer("gps"), project.kafka)
        return project

    return send


@pytest.mark.parametrize("vehicle", ["Mü 1/2", 'van "7"', "ü"])
def test_an_id_that_json_escapes_is_found_in_the_quarantine(landed, vehicle):
    project = landed(gps_message(vehicle, lat=99), gps_message("other", lat=99))

    assert erasure.erase(project, vehicle, Period())["removed"]["quarantine"] == 1


def test_a_short_id_takes_no_one_elses_records_once_a_long_one_is_erased_too(landed):
    project = landed(b'{"speed": 7', b'{"unit": "van-00003"')

    for vehicle in ("7", VEHICLE):
        erasure.erase(project, vehicle, Period())

    assert [t["value"].to_pylist() for t in quarantined(project.layer("gps"))] == [[b'{"speed": 7']]


def test_after_a_period_the_vehicles_new_faulty_records_wait_in_the_quarantine(landed):
    project = landed(gps_message(VEHICLE, lat=99))

    erasure.erase(project, VEHICLE, period_between(None, LAST_WEEK + timedelta(days=1)))
    assert totals(project.layer("gps")).quarantined == 0
    landed(gps_message(VEHICLE, lat=99, seconds=3 * 86_400))

    assert totals(project.layer("gps")).quarantined == 1


def test_a_files_unreadable_rows_are_erased_whatever_its_id_column_is_called(new_project, tmp_path):
    rows = ["M-1,2,99,1700000000", " AB 1234 ,2,x,1700000000", "AB 1234,2,50", "M-2,2,50,x"]
    (path := tmp_path / "a.csv").write_text("\n".join(["Plate,lon,lat,time", *rows]))
    import_file(project := new_project(), path)

    removed = [erasure.erase(project, v, Period())["removed"] for v in ("M-1", "AB 1234")]

    assert [each["quarantine"] for each in removed] == [1, 2]
    assert replay_quarantine(project.layer("gps")).quarantined == 1


def test_json_and_sdii_layers_are_searched_and_one_without_ids_keeps_landing(new_project, broker):
    index = ["ingestionTime:timewindow:3600000"]
    layers = {
        "events": {"codec": "json", "fields": {"vehicle_id": "unit.id"}, "index": index},
        "sdii": {"codec": "sdii"},
        "logs": {"codec": "json", "index": index},
    }
    messages = {
        "events": [b'{"unit":{"id":1234567}}', b'{"unit":{"id":"1234567"}}', b'{"unit":{"id":1}}'],
        "sdii": [sdii_message(persistentVehicleUUID=each) for each in ("1234567", "other")],
        "logs": [b'{"level": "info"}'],
    }
    topics = {name: {"topic": broker.new_topic(name)} | layers[name] for name in layers}
    project = new_project(kafka=broker.settings, layers={"gps": {}} | topics)

    for _ in range(2):
        for name in layers:
            broker.produce(name, messages[name])
            land(project.layer(name), project.kafka)
        erasure.erase(project, "1234567", Period())

    assert [totals(project.layer(name)).rows for name in layers] == [2, 2, 2]
    assert traces_of("1234567", project) == []


def test_a_layer_that_cannot_be_searched_is_named_and_stops_no_other(new_project, fixes, tmp_path):
    layers = {"gps": {}, "changed": {}, "gone": {}}
    before = new_project(layers=layers)
    for name in layers:
        import_file(before, write_csv(tmp_path / "fixes.csv", fixes[:60]), name)
    own = 60 - len(without(fixes[:60]))
    edited = {"gps": {}, "changed": {"format": "avro"}}
    project = new_project(before.folder, layers=edited)

    receipt = erasure.erase(project, VEHICLE, Period())

    assert (receipt["outcome"], receipt["removed"]["records"]) == ("unfinished", own)
    assert {"the layer changed", "the layer gone"} <= set(receipt["unfinished"])
    assert totals(project.layer("gps")).rows == 60 - own
    with pytest.raises(RoadlakeError, match="layer gone"):
        erasure.clear(project)
    assert "An erasure is not finished" in status(project)["notices"][0]

    project = new_project(before.folder, layers=layers | edited)
    reindex(project.layer("changed"))
    erasure.clear(project)

    (stored,) = receipts(project)
    assert (stored["outcome"], stored["removed"]["records"]) == ("erased", 3 * own)
    assert traces_of(VEHICLE, project) == []


def test_a_damaged_file_keeps_the_vehicle_in_no_other(landed):
    project = landed(*(gps_message(VEHICLE, seconds=3600 * hour) for hour in range(3)))
    damaged = Path(project.storage.uri(live_paths(project, "records")[0]))
    content = damaged.read_bytes()
    damaged.write_bytes(content[:-9])

    receipt = erasure.erase(project, VEHICLE, Period())

    assert (receipt["outcome"], receipt["removed"]["records"]) == ("unfinished", 2)
    assert damaged.name in receipt["unfinished"]["the layer gps"]
    damaged.write_bytes(content)
    erasure.clear(project)
    assert traces_of(VEHICLE, project) == []


def test_an_id_that_is_nowhere_gets_no_clean_receipt(new_project, broker):
    fields = {"vehicle_id": "unit", "timestamp": "timestamp", "lon": "lon", "lat": "lat"}
    layer = {"topic": broker.new_topic("gps"), "codec": "json", "fields": fields}
    project = new_project(kafka=broker.settings, layers={"gps": layer})
    broker.produce("gps", [gps_message(VEHICLE)])
    land(project.layer("gps"), project.kafka)
    assert erasure.survey(project, VEHICLE, Period()).found == {}
    assert erasure.erase(project, VEHICLE, Period())["outcome"] == "not_found"

    done = roadlake(project.folder, "erase", "--vehicle", VEHICLE, "--yes")

    receipt = json.loads(done.stdout)
    assert (receipt["outcome"], "found nowhere" in done.stderr) == ("not_found", True)
    assert "the layer gps, whose `fields.vehicle_id` finds no id" in receipt["out_of_reach"]


def test_asking_again_for_a_vehicle_that_is_gone_is_no_mistake(landed):
    project = landed(gps_message(VEHICLE))
    assert [erasure.erase(project, VEHICLE, Period())["outcome"] for _ in "12"] == ["erased"] * 2


@pytest.mark.parametrize(
    ("key", "value"),
    [
        (None, b"\x0a\x0a1234567890\xff"),
        (None, b"\n123456 went by"),
        (b"12345", gps_message("other", lat=99)),
        (None, gps_message("other", lat=99, trailer={"vehicle_id": "12345"})),
    ],
)
def test_an_id_that_is_part_of_anothers_faulty_record_takes_nothing(landed, broker, key, value):
    broker.produce("gps", [value], key=key)
    project = landed(b"\x0a\x0512345\xff")

    erasure.erase(project, "12345", Period())

    assert [row["value"] for row in set_aside(project)] == [value]


def test_a_quarantined_array_of_fixes_keeps_those_of_other_vehicles(landed):
    project = landed(b"[%s, %s]" % (gps_message(VEHICLE), gps_message("other")))
    erasure.erase(project, VEHICLE, Period())
    assert [row["value"] for row in set_aside(project)] == [b"[%s]" % gps_message("other")]


def test_a_faulty_record_from_before_the_period_stays(landed, broker):
    broker.produce("gps", [gps_message(VEHICLE, lat=99)], timestamp=to_ms(LAST_WEEK))
    project = landed(gps_message(VEHICLE, lat=98))

    erasure.erase(project, VEHICLE, period_between(LAST_WEEK + timedelta(days=3), None))

    assert [row["value"] for row in set_aside(project)] == [gps_message(VEHICLE, lat=99)]


def test_a_short_id_takes_no_name_of_a_file_that_never_held_it(new_project, fixes, tmp_path):
    import_file(project := new_project(), write_csv(tmp_path / "week-7.csv", fixes[:10]))
    erasure.erase(project, "7", Period())
    assert traces_of("week-7.csv", project)


def test_writers_of_other_files_go_on_through_an_erasure(landed, town):
    project = landed(gps_message(VEHICLE))
    erasures = []

    def erase_once(path):
        if path.startswith("maps/") and not erasures:
            erasures.append(erasure.erase(project, VEHICLE, Period()))

    with before_writes(project, erase_once):
        project.maps.add(town)

    assert (len(erasures), len(project.maps.all())) == (1, 1)


def test_what_a_rebuild_needs_outlives_an_erasure(new_project, fixes, monkeypatch):
    """Here the layer is reindexed just after the erasure's snapshot, which lists its old files."""
    import_fixes(project := new_project(), fixes[:60])
    take = erasure_search.take_snapshot

    def then_reindex(lake):
        take(lake)
        edited = new_project(project.folder, layers={"gps": {"format": "avro"}})
        with monkeypatch.context() as patch:
            patch.setattr(rewriting, "take_snapshot", lambda _: None)  # as if it were killed
            reindex(edited.layer("gps"))
        project.settings, project._layers = edited.settings, {}
        edited.lake.catalog.close()

    monkeypatch.setattr(erasure_search, "take_snapshot", then_reindex)
    erasure.erase(project, VEHICLE, Period())
    lose_catalog(project)
    rebuild_catalog((rebuilt := new_project(project.folder)).unclaimed_lake)

    assert verify(rebuilt.lake).problems == []
    assert len(rebuilt.query("gps").to_arrow()) == len(without(fixes[:60]))


def test_the_receipt_names_what_keeps_the_vehicle_beyond_reach(landed):
    project = landed(gps_message(VEHICLE))
    (path,) = live_paths(project, "records")
    project.storage.write("archive/gps/copy.parquet", project.lake.read(path))
    spec = JobSpec("urn:counter", "TrafficRate", "in", "out", {})
    Embedded(project.lake.catalog).submit("job", spec)
    with project.lake.catalog.write() as tx:
        tx.execute(embedded.update().values(state={VEHICLE: 1}))

    *_, state, copy = erasure.erase(project, VEHICLE, Period())["out_of_reach"]

    assert "state of the processor urn:counter" in state
    assert "copy.parquet" in copy
