"""After an erasure, nothing that the project stores has the vehicle's id in it."""

import json
import subprocess
import sys
from datetime import timedelta

import fastavro
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from roadlake import erasure, promotion
from roadlake.archive.expiry import expire
from roadlake.archive.landing import land
from roadlake.archive.quarantine import quarantined
from roadlake.archive.rewriting import compact, replay_quarantine
from roadlake.archive.totals import totals
from roadlake.archive.verify import verify
from roadlake.clock import Period, period_between
from roadlake.codecs.gps_messages import to_records
from roadlake.errors import InputError
from roadlake.status import status
from roadlake.streams.writer import Writer
from tests.support import needs
from tests.support.dagster import catch_up
from tests.support.map_edits import copy_of, shifting
from tests.support.projects import (
    DYING_COMMAND,
    LAST_WEEK,
    drive,
    gps_message,
    import_file,
    import_fixes,
    refresh,
    roadlake,
    write_csv,
)
from tests.support.sdii import sdii_message

VEHICLE = "van-00003"


def unpacked(path):
    if path.suffix == ".parquet":
        table = pq.read_table(path)
        return repr([table.to_pydict(), pq.read_metadata(path).to_dict()]).encode()
    if path.suffix == ".avro":
        with path.open("rb") as file:
            return repr(list(fastavro.reader(file))).encode()
    if ".sqlite" in path.name and path.suffix != ".zst":
        # Closing the file in this process would release the locks of its open connections.
        return subprocess.run(["cat", path], check=True, capture_output=True).stdout
    with pa.input_stream(path) as file:  # Unpacks .zst.
        return file.read()


def traces_of(vehicle, project, *databases):
    """Every file and database that has the id, as text or as the hex of a dump."""
    contents = {p: unpacked(p) for p in project.folder.rglob("*") if p.is_file()}
    for url in databases:
        dump = [needs.program("pg_dump"), url]
        contents[url] = subprocess.run(dump, check=True, capture_output=True).stdout
    spellings = vehicle.encode(), vehicle.encode().hex().encode()
    return [
        str(place) for place, content in contents.items() if any(s in content for s in spellings)
    ]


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
    assert (counted.rows, counted.quarantined, counted.unaccounted) == (len(without(fixes)), 3, 0)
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
    command = [sys.executable, "-c", DYING_COMMAND, "erase", "--vehicle", VEHICLE, "--yes", "3"]
    assert subprocess.run(command, cwd=project.folder).returncode == -9
    assert traces_of(VEHICLE, project)
    assert "An erasure is not finished" in status(project)["notices"][0]

    roadlake(project.folder, "run", "--upkeep")

    assert status(project)["notices"] == []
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


def test_an_erasure_that_cannot_search_a_layer_is_refused_before_it_takes_hold(new_project, fixes):
    import_fixes(both := new_project(layers={"gps": {}, "old": {}}), fixes[:10], "old")
    project = new_project(both.folder)

    with pytest.raises(InputError, match="layer old"):
        erasure.erase(project, VEHICLE, Period())

    assert import_fixes(project, fixes).rows == len(fixes)


def test_an_id_that_is_nowhere_gets_a_warning(new_project):
    assert "Check its case" in roadlake(new_project().folder, "erase", "--vehicle", "Van").stderr
