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
from roadlake.archive.rewriting import compact, replay_quarantine
from roadlake.archive.totals import totals
from roadlake.archive.verify import verify
from roadlake.clock import Period, period_between
from roadlake.codecs.gps_messages import to_records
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

    roadlake(project.folder, "run", "--upkeep")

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
