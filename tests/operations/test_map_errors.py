"""The report of where the map is wrong, as a user gets it."""

import io
import json

import numpy as np
import pandas as pd
import psycopg
import pyarrow as pa
import pytest

from roadlake.base.clock import Period
from roadlake.operations import map_errors
from roadlake.operations.doctor import examine
from roadlake.operations.erasure import erase
from tests.support.map_edits import copy_of
from tests.support.projects import import_fixes, refresh, roadlake
from tests.support.roads import Roads, drive

ROADS = Roads()
ROADS.way((-700, 0), (0, 0), maxspeed="50")
ROADS.way((200, 0), (0, 0), oneway="yes", name="=Mill Lane")
ROADS.way((200, 0), (900, 0))
ROADS.way((1300, 0), (2000, 0))


def van(number, north_m=0):
    rows = drive((0, -650, north_m), (260, 1950, north_m), noise_m=3, seed=number)
    return ROADS.fixes(np.add(rows, [600 * number, 0, 0]), f"van {number}")


@pytest.fixture
def filled(new_project, tmp_path):
    def make(*vans, **settings):
        project = new_project(**settings)
        project.maps.add(ROADS.write(tmp_path / "map.osm"))
        import_fixes(project, pa.concat_tables(vans))
        refresh(project)
        return project

    return make


def test_the_command_and_the_view_list_each_error_with_its_evidence(filled, postgis_url):
    project = filled(van(0), van(1), van(2), postgis=postgis_url)
    roadlake(project.folder, "run")

    done = roadlake(project.folder, "map", "errors")
    features = json.loads(roadlake(project.folder, "map", "errors", "--format", "geojson").stdout)
    with psycopg.connect(postgis_url) as database:
        query = (
            "SELECT kind, way_id, vehicles, ST_NPoints(geom) FROM roadlake.map_errors ORDER BY 1"
        )
        assert database.execute(query).fetchall() == [
            ("missing_road", None, 3, 3),
            ("wrong_way", 2, 3, 2),
        ]
        query = (
            "SELECT DISTINCT way_id, speed_limit_kmh, forbidden FROM roadlake.road_speeds "
            "WHERE way_id < 3 AND distance_m / duration_s BETWEEN 9 AND 11 ORDER BY 1"
        )
        assert database.execute(query).fetchall() == [(1, 50, None), (2, None, "wrong_way")]

    rows = pd.read_csv(io.StringIO(done.stdout))
    assert list(rows)[:7] == ["kind", "way_id", "lon", "lat", "vehicles", "first", "last"]
    assert sorted(rows["kind"]) == ["missing_road", "wrong_way"]
    assert "1 wrong_way" in done.stderr and "van" not in done.stdout
    assert not rows["name"].dropna().str.startswith("=").any()
    assert [each["properties"]["kind"] for each in features["features"]] == list(rows["kind"])
    for options in (["--min-vehicles", 4], ["--from", "2025-06-15T00:20Z"]):
        assert "No errors" in roadlake(project.folder, "map", "errors", *options).stderr


def test_the_report_follows_erasure_and_a_map_with_other_ids(filled, tmp_path):
    project = filled(van(0), van(1), van(2))
    erase(project, "van 1", Period())
    before = map_errors.map_errors(project)
    new = project.maps.add(copy_of(tmp_path / "map.osm", tmp_path / "new.osm", renumber=True))
    refresh(project)
    project.result_sets.activate(project.result_sets.of_map(new.id))

    after = map_errors.map_errors(project)

    assert before["vehicles"].to_pylist() == [2, 2]
    assert after.drop("way_id") == before.drop("way_id")
    assert after["way_id"].drop_null().to_pylist() == [50_000_000_000 - 3 * 2]


def test_the_report_is_made_at_first_then_daily_if_there_are_new_matches(filled, clock):
    project = filled(van(0), van(1))
    assert map_errors.is_due(project, at_once=False)
    map_errors.publish(project)
    assert not map_errors.is_due(project, at_once=True)

    import_fixes(project, van(2))
    refresh(project)

    assert [map_errors.is_due(project, at_once) for at_once in (False, True)] == [False, True]
    clock.skip(days=1)
    assert map_errors.is_due(project, at_once=False)


@pytest.mark.parametrize(("north_m", "cause"), [(120, "has no road"), (5000, "outside the map")])
def test_run_and_doctor_say_why_much_is_unmatched(filled, north_m, cause):
    project = filled(van(0))
    assert {each.subject: each.verdict for each in examine(project)}["base map"] == "ok"
    import_fixes(project, van(1, north_m))

    assert cause in roadlake(project.folder, "run").stderr
    (finding,) = (each for each in examine(project) if each.subject == "base map")
    assert finding.verdict == "warning" and cause in finding.message
