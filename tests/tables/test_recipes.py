"""The manual's recipes, on drives whose answers are known."""

from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pytest

from roadlake.project import Project
from tests.support.docs import blocks
from tests.support.projects import import_fixes, refresh, write_settings
from tests.support.roads import START_S, Roads, drive

BEFORE, AFTER = (datetime(2025, 6, day, 7, tzinfo=UTC) for day in (3, 4))
#: A vehicle, when it sets out, and its km/h on Main Street. All take Side Street at 36.
DRIVES = [
    ("calm", BEFORE, 36),
    ("fast", BEFORE + timedelta(hours=2), 72),
    *(("calm", AFTER + timedelta(minutes=15 * n), kmh) for n, kmh in enumerate([36, 36, 36, 12])),
]


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    roads = Roads()
    roads.way((0, 0), (1200, 0), highway="primary", name="Main Street", maxspeed="50")
    roads.way((1200, 0), (1200, 600), name="Side Street", maxspeed="50")

    def fixes(vehicle, start, kmh):
        turn_s = (start_s := start.timestamp() - START_S) + 1200 * 3.6 / kmh
        return roads.fixes(
            drive((start_s, 0, 0), (turn_s, 1200, 0), (turn_s + 60, 1200, 600)), vehicle
        )

    with Project(write_settings(tmp_path_factory.mktemp("recipes"))) as project:
        project.maps.add(roads.write(project.folder / "roads.osm"))
        import_fixes(project, pa.concat_tables(fixes(*each) for each in DRIVES))
        refresh(project)
        project.tables.publisher.publish()
        found = (project.sql(block.text).to_arrow() for block in blocks("docs/recipes.md", "sql"))
        names = "kilometres", "bottlenecks", "speeding", "change", "reliability"
        return dict(zip(names, (table.to_pylist() for table in found), strict=True))


def test_kilometres(answers):
    km = {(row["vehicle_id"], row["highway"]): row["km"] for row in answers["kilometres"]}
    calm = {("calm", "primary"): 6, ("calm", "residential"): 3}
    fast = {("fast", "primary"): 1.2, ("fast", "residential"): 0.6}
    assert km == pytest.approx(calm | fast, rel=0.02)


def test_bottlenecks(answers):
    worst, other = answers["bottlenecks"]
    assert (worst["name"], worst["traversals"]) == ("Main Street", 6)
    assert worst["lost_minutes"] >= 4 and other["lost_minutes"] < 0.2


def test_speeding(answers):
    (row,) = answers["speeding"]
    assert (row["vehicle_id"], row["name"], row["speed_limit_kmh"]) == ("fast", "Main Street", 50)
    assert row["kmh"] == pytest.approx(72, abs=1)


def test_before_and_after(answers):
    speeds = [(row["kmh_before"], row["kmh_after"]) for row in answers["change"]]
    assert speeds == [pytest.approx((48, 24), abs=1), pytest.approx((36, 36), abs=1)]


def test_reliability(answers):
    found = {
        (r["name"], r["hour"]): (r["reliability"], r["periods"]) for r in answers["reliability"]
    }
    assert found["Main Street", 8] == pytest.approx((1.4, 5), abs=0.03)
    assert found["Side Street", 8] == pytest.approx((1, 5), abs=0.03)
