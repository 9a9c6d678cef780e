"""The traffic graph in Python, in files, in PostGIS and in Dagster."""

import csv
import io
import json
import os
from datetime import UTC, datetime, timedelta

import psycopg
import pyarrow.parquet as pq
import pyogrio
import pytest

from platform_defs.catch_up import CatchUp
from platform_defs.definitions import assemble, shape_of
from platform_defs.instance import open_instance
from roadlake.errors import InputError
from roadlake.maps.area import parse_bbox
from roadlake.operations import promotion, publishing
from roadlake.traffic.formats import FILE_NAMES, write_speeds
from tests.support.dagster import Daemon, catch_up, materialized
from tests.support.projects import refresh, roadlake
from tests.support.streets import MONDAY, Streets, eastward

TEN = MONDAY + timedelta(days=1, hours=10)


def minutes(count):
    return timedelta(minutes=count)


def written(project, rows, file_format):
    write_speeds(rows, file_format, project.maps, out := io.BytesIO())
    return out.getvalue()


def jammed(project, at=TEN):
    """Streets A and B usually flow at 50 km/h, but now three vans crawl along A."""
    streets = Streets(project)
    for street in (0, 1):
        streets.drive(street, at - timedelta(days=1), 50, vans=10)
    streets.measure()
    publishing.train(project, project.result_sets.active())
    return streets.drive(0, at, 10, vans=3).measure()


def test_a_jam_is_observed_at_once_and_fades_into_the_profile(new_project):
    project = jammed(new_project()).project

    before, fresh, *later = (
        eastward(project.speeds.at(TEN + minutes(after)), 0) for after in (-1, 10, 30, 60, 100)
    )

    assert (before["source"], before["speed_kmh"]) == ("predicted", pytest.approx(50, abs=1))
    assert (fresh["source"], fresh["speed_kmh"]) == ("observed", pytest.approx(10, abs=0.1))
    assert (fresh["recent_traversals"], fresh["profile_traversals"]) == (3, 10)
    assert {row["source"] for row in later} == {"predicted"}
    assert 11 < later[0]["speed_kmh"] < later[1]["speed_kmh"] < later[2]["speed_kmh"]
    assert 1 > later[0]["recent_share"] > later[1]["recent_share"] > later[2]["recent_share"] == 0
    assert later[2]["speed_kmh"] == later[2]["typical_kmh"] == pytest.approx(50, abs=1)


def test_the_future_is_never_observed(new_project, clock):
    project = jammed(new_project()).project
    clock.set(TEN + minutes(10))

    assert eastward(project.speeds.at(), 0)["source"] == "observed"
    assert eastward(project.speeds.at(TEN + minutes(11)), 0)["source"] == "predicted"
    with pytest.raises(InputError, match="zone"):
        project.speeds.at(TEN.replace(tzinfo=None))
    with pytest.raises(InputError, match="years"):
        project.speeds.at(datetime.max.replace(tzinfo=UTC))


@pytest.mark.parametrize("is_trained", [False, True])
def test_a_van_at_18_is_18_whatever_the_tag_and_an_undriven_road_says_so(new_project, is_trained):
    streets = Streets(project := new_project(), maxspeed="80")
    streets.drive(0, TEN, 18).drive(1, TEN, 75, vans=20).measure()
    if is_trained:
        publishing.train(project, project.result_sets.active())

    rows = project.speeds.at(TEN + minutes(5))
    driven, undriven = eastward(rows, 0), eastward(rows, 2)

    assert (driven["source"], driven["speed_kmh"]) == ("observed", pytest.approx(18, abs=0.1))
    assert len(rows.to_arrow()) == streets.map.segments
    assert (undriven["source"], undriven["vehicles"]) == ("predicted", 0)
    if is_trained:
        assert eastward(project.speeds.at(), 0)["speed_kmh"] == pytest.approx(18, rel=0.1)


def test_osrm_gets_every_pair_of_nodes_in_whole_kmh_of_at_least_one(new_project):
    project = Streets(new_project()).drive(0, TEN, 30.4).measure().project
    rows = project.speeds.at(TEN, min_vehicles=1)
    table = rows.to_arrow()
    standing = table.set_column(table.schema.get_field_index("speed_kmh"), "speed_kmh", [[0.2]])

    assert written(project, rows, "osrm") == b"1,2,30\n2,3,30\n3,4,30\n4,5,30\n5,6,30\n"
    stopped = type(rows)(rows.schemas, lambda: iter([standing]))
    assert written(project, stopped, "osrm").startswith(b"1,2,1\n")


def test_min_vehicles_hides_what_one_van_did_however_often(new_project):
    streets = jammed(project := new_project())
    for day in range(6):
        streets.drive(2, TEN - timedelta(days=day), 30, van="lonely")
    streets.drive(1, TEN, 12, van="slow").measure()
    publishing.train(project, project.result_sets.active())

    published = project.speeds.at(TEN + minutes(5), min_vehicles=3)

    assert published.to_arrow()["name"].to_pylist() == ["A", "B"]
    assert eastward(published, 0)["source"] == "observed"
    assert eastward(published, 1)["recent_traversals"] == 0
    assert set(project.speeds.read(min_vehicles=3).to_arrow()["vehicles"].to_pylist()) == {3, 10}


@pytest.mark.parametrize("file_format", FILE_NAMES)
def test_every_format_can_be_empty(new_project, file_format):
    project = Streets(new_project()).drive(0, TEN, 30).measure().project
    nowhere = parse_bbox("0,0,1,1")

    for rows in (project.speeds.read(area=nowhere), project.speeds.at(area=nowhere)):
        content = written(project, rows, file_format)
        count = {
            "csv": lambda content: len(content.splitlines()) - 1,
            "geojson": lambda content: len(json.loads(content)["features"]),
            "geoparquet": lambda content: len(pq.read_table(io.BytesIO(content))),
            "osrm": len,
        }
        assert count[file_format](content) == 0


def test_the_command_writes_each_format_for_a_time_and_an_area(new_project):
    streets = jammed(project := new_project())
    (west, east), (south, north) = streets.roads.lon_lat([(240, -50), (260, 50)])
    street_a = f"--bbox={west},{south},{east},{north}"

    def speeds(*arguments, **options):
        return roadlake(project.folder, "speeds", *arguments, **options)

    speeds("--format", "geojson", street_a, "-o", "a.geojson")
    speeds("--format", "geoparquet", "--from", TEN.isoformat(), "-o", "a.parquet")
    (now,) = csv.DictReader(io.StringIO(speeds("--at", TEN.isoformat(), street_a).stdout))
    osrm = speeds("--format", "osrm", "--to", TEN.isoformat())

    about, features = pyogrio.read_arrow(project.folder / "a.geojson")
    assert (about["geometry_type"], features["name"].to_pylist()) == ("LineString", ["A", "A"])
    assert features["speed_kmh"].to_pylist() == pytest.approx([50, 10], abs=0.1)
    parquet = pq.read_table(project.folder / "a.parquet")
    assert json.loads(parquet.schema.metadata[b"geo"])["primary_column"] == "geometry"
    assert parquet.schema.metadata[b"roadlake.map"].decode() == streets.map.id
    assert parquet["vehicles"].to_pylist() == [3]
    assert (now["name"], now["source"], round(float(now["speed_kmh"]))) == ("A", "observed", 10)
    assert [line.rpartition(",")[2] for line in osrm.stdout.split()] == ["50"] * 10
    assert streets.map.id in osrm.stderr
    assert "--at" in speeds("--at", "now", "--to", "2025-01-01", succeeds=False).stderr


def test_postgis_holds_the_next_hour_and_switches_with_the_map(new_project, postgis_url, clock):
    streets = jammed(project := new_project(postgis=postgis_url))
    clock.set(TEN + minutes(10))
    streets.roads.ways[0][1]["name"] = "Renamed"
    streets.roads.ways[0][1]["maxspeed"] = "40"
    streets.roads.way((0, -400), (500, -400))
    newer = project.maps.add(streets.roads.write(project.folder / "newer.osm"))
    refresh(project)
    for result_set in project.result_sets.all() * 2:
        publishing.prepare_switch(project, result_set)

    def shown():
        publishing.point_at_active(project)
        about = json.loads((project.folder / "exports/current/about.json").read_text())
        with psycopg.connect(postgis_url) as database:
            rows = database.execute(
                "SELECT name, minutes_ahead, source, speed_kmh, ST_SRID(geom), speed_limit_kmh "
                "FROM roadlake.traffic WHERE way_id = 1 ORDER BY id"
            ).fetchall()
        assert [row[1:3] for row in rows] == [(0, "observed")] + [
            (ahead, "predicted") for ahead in (15, 30, 45, 60)
        ]
        assert rows[0][3:5] == (pytest.approx(10, abs=0.1), 4326)
        return about["map"], rows[0][0], eastward(project.speeds.profiles(), 0)["name"], rows[0][5]

    assert shown() == (streets.map.id, "A", "A", None)
    promotion.promote(project, newer)
    assert shown() == (newer.id, "Renamed", "Renamed", 40)
    promotion.rollback(project)
    promotion.remove(project, newer)
    assert shown() == (streets.map.id, "A", "A", None)
    assert len(list((project.folder / "exports").iterdir())) == 2


def test_a_first_profile_does_not_wait_and_exports_are_renewed(new_project):
    project = new_project(traffic={"exports": {"formats": ["osrm", "csv"], "min_vehicles": 2}})
    streets = Streets(project)
    current = project.folder / "exports/current"
    with open_instance(project) as instance:
        daemon = Daemon(project, instance)
        assert daemon.settle("traffic_due") == []

        streets.drive(0, TEN, 30, vans=2).drive(1, TEN, 30).measure()
        results = daemon.settle("traffic_due")
        assert materialized(results) == {("speed_profiles", None), ("speed_exports", None)}
        (event,) = results[0].get_asset_materialization_events()
        metadata = event.materialization.metadata
        assert metadata["speed_map"].value == f"http://127.0.0.1:8470/#time={TEN:%FT%H}:10:00.000Z"
        assert "data:image/png" in metadata["speeds_of_the_day"].value
        assert sorted(p.name for p in current.iterdir()) == [
            *("about.json", "osrm-speeds.csv", "speeds.csv")
        ]
        assert len((current / "osrm-speeds.csv").read_text().split()) == 5

        streets.drive(1, TEN, 30).measure()
        assert daemon.settle("traffic_due") == []
        os.utime(current / "about.json", (0, 0))
        assert materialized(daemon.settle("traffic_due")) == {("speed_exports", None)}

    catch_up(project)
    assert len((current / "osrm-speeds.csv").read_text().split()) == 10
    assert not catch_up(project).done


def test_a_failed_load_of_the_traffic_graph_stays_due_and_spares_the_exports(
    new_project, postgis_url
):
    project = jammed(new_project(postgis=postgis_url)).project
    publishing.prepare_switch(project, project.result_sets.active())
    Streets(project).drive(2, TEN, 30).measure()
    with psycopg.connect(postgis_url, autocommit=True) as database:
        database.execute(
            "ALTER TABLE roadlake.traffic_rows ADD CONSTRAINT full_disk CHECK (false) NOT VALID"
        )
        with open_instance(project) as instance:
            (work := CatchUp(project, instance)).run()
        assert "full_disk" in "".join(work.problems)
        database.execute("ALTER TABLE roadlake.traffic_rows DROP CONSTRAINT full_disk")
        assert publishing.is_exported(project, project.result_sets.active())

        catch_up(project)

        assert database.execute("SELECT count(*) FROM roadlake.traffic").fetchone() == (15,)


def test_adding_postgis_or_own_assets_makes_loaded_definitions_out_of_date(new_project):
    before = new_project()
    with_postgis = new_project(before.folder, postgis="postgresql://fleet@localhost/traffic")
    with_own_assets = new_project(before.folder, dagster={"assets": "mine:my_assets"})
    with_history = new_project(before.folder, traffic={"history_days": 7})

    assert len(assemble(with_postgis).assets) > len(assemble(before).assets)
    assert shape_of(with_postgis) != shape_of(before) != shape_of(with_own_assets)
    assert shape_of(with_history) == shape_of(before)
