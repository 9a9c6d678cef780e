"""A real Valhalla, given the export, on streets with a jam at a known place and hour."""

import base64
from datetime import timedelta
from types import SimpleNamespace

import httpx
import numpy as np
import osmium
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from roadlake.errors import InputError, ServiceError
from roadlake.operations import publishing
from roadlake.project import Project
from roadlake.traffic.valhalla.encoding import encode_weeks
from roadlake.traffic.valhalla.export import export_to_valhalla
from roadlake.traffic.valhalla.server import ValhallaServer
from tests.support.processes import free_port
from tests.support.projects import import_fixes, refresh, roadlake, write_settings
from tests.support.roads import START_S, Roads, drive
from tests.support.streets import MONDAY
from tests.support.valhalla import Valhalla, route_s

FRIDAY = MONDAY + timedelta(days=4)
NOW_MS = int(FRIDAY.timestamp() * 1000)


def streets():
    """Way 1 has a side street at 1 km, and two footways at which only Valhalla cuts it.

    Way 2 is one-way against its nodes.
    """
    roads = Roads()
    roads.way(*((east, 0) for east in range(0, 2001, 100)), highway="primary")
    roads.way(*((east, 900) for east in range(1000, -1, -250)), highway="tertiary", oneway="-1")
    roads.way((1000, 0), (1000, 900))
    roads.way((0, 0), (0, 900))
    for east in (300, 1600):
        roads.way((east, -50), (east, 0), (east, 50), highway="footway")
    return roads


def as_pbf(roads, folder):
    source, path = roads.write(folder / "streets.osm"), folder / "streets.osm.pbf"
    with osmium.SimpleWriter(path) as writer:
        for item in osmium.FileProcessor(source):
            writer.add(item)
    return path


def traffic(roads):
    """All drive at 50 km/h, but at 10 eastward on the first kilometre, on Friday from 8 to 9."""
    for minute in [*range(120, 780, 3), *range(1440 + 300, 1440 + 480, 3)]:
        start_s = FRIDAY.timestamp() - START_S + 60 * minute
        first_s = 360 if 360 <= minute < 420 else 72
        legs = {
            "east": [(0, 0, 0), (first_s, 1000, 0), (first_s + 72, 2000, 0)],
            "west": [(0, 2000, 0), (144, 0, 0)],
            "slow": [(0, 0, 900), (180, 1000, 900)] * (minute % 30 == 0),
        }
        for name, waypoints in legs.items():
            if waypoints:
                rows = drive(*waypoints, every_s=12) + np.array([start_s, 0, 0])
                yield roads.fixes(rows, f"{name}-{minute}")


@pytest.fixture(scope="module")
def city(tmp_path_factory):
    folder, roads = tmp_path_factory.mktemp("city"), streets()
    valhalla = Valhalla(source := as_pbf(roads, folder), folder / "valhalla")
    # Valhalla goes by the clocks of the place, not by this setting.
    settings = {"traffic": {"timezone": "UTC"}, "matching": {"window": "15 min"}}
    with (
        Project(write_settings(folder / "fleet", **settings)) as project,
        valhalla.serving() as url,
    ):
        project.maps.add(source)
        import_fixes(project, pa.concat_tables(traffic(roads)))
        refresh(project)
        publishing.train(project, active := project.result_sets.active())
        profile = project.speeds.model(active).profile()
        yield SimpleNamespace(roads=roads, source=source, project=project, profile=profile, url=url)


def rows_in(folder):
    return [line for path in sorted(folder.rglob("*.csv")) for line in path.read_text().split()]


def test_valhalla_is_slower_through_the_jam_at_its_hour_and_not_at_others(city, tmp_path):
    export_to_valhalla(city.profile, city.url, tmp_path / "traffic", NOW_MS)
    valhalla = Valhalla(city.source, tmp_path / "valhalla")
    log = valhalla.add_traffic(tmp_path / "traffic")

    with valhalla.serving() as url:

        def kmh(start, end, time, north=0):
            places = np.column_stack(city.roads.lon_lat([(start, north), (end, north)]))
            return 3.6 * abs(end - start) / route_s(url, places, f"2025-06-{time}")

        assert max(kmh(50, 250, "06T08:25"), kmh(350, 950, "06T08:25")) < 25
        for time in ("06T03:00", "06T06:25", "06T10:25", "06T14:00", "07T08:25"):
            assert kmh(50, 950, time) == pytest.approx(50, rel=0.2), time
        for elsewhere in ((950, 50), (1050, 1950)):
            assert kmh(*elsewhere, "06T08:25") > 1.5 * kmh(50, 950, "06T08:25")
        assert kmh(50, 950, "06T13:00", north=900) == pytest.approx(20, rel=0.15)
    assert "Updated 9 directed edges" in log and "below lower bound count 0" in log


def test_the_command_exports_what_is_asked_for_and_replaces_only_its_own(city, tmp_path):
    def export(*options, folder=tmp_path / "traffic", **outcome):
        given = "--format", "valhalla", "--url", city.url, "-o", folder, *options
        return roadlake(city.project.folder, "speeds", *given, **outcome).stderr

    assert "13 edges along 9 segments, in the time of Europe/Berlin" in export("--min-vehicles=0")
    assert {path.name for path in (tmp_path / "traffic").iterdir()} == {"0", "1", "2"}
    export("--min-vehicles=3")
    assert {row[0] for row in rows_in(tmp_path / "traffic")} == {"0"}
    assert len(rows_in(tmp_path / "traffic")) == 8
    assert "holds other files" in export(folder=city.project.folder, succeeds=False)
    assert "Leave out --at" in export("--by=day", succeeds=False)
    without_url = roadlake(tmp_path, "speeds", "--format=valhalla", "-o", "a", succeeds=False)
    assert "--url http://" in without_url.stderr


def test_a_valhalla_that_is_down_or_has_another_map_changes_nothing(city, tmp_path):
    export_to_valhalla(city.profile, city.url, folder := tmp_path / "traffic", NOW_MS)
    before, other = rows_in(folder), streets()
    other.ways.reverse()

    with pytest.raises(ServiceError, match="cannot be reached") as refusal:
        export_to_valhalla(
            city.profile, f"http://me:secret@127.0.0.1:{free_port()}", folder, NOW_MS
        )
    with (
        Valhalla(as_pbf(other, tmp_path), tmp_path / "valhalla").serving() as url,
        pytest.raises(InputError, match="has only 0 of the 5 segments"),
    ):
        export_to_valhalla(city.profile, url, folder, NOW_MS)

    assert "secret" not in str(refusal.value)
    assert rows_in(folder) == before != []


@pytest.mark.parametrize("body", ["<html>", "{}", "[]", '[{"edges": [{"way_id": 1}]}]', "[1]"])
def test_an_answer_that_is_not_valhallas_is_explained(body):
    http = httpx.Client(transport=httpx.MockTransport(lambda _: httpx.Response(200, text=body)))
    with pytest.raises(ServiceError, match="did not answer as Valhalla"):
        ValhallaServer(http, "http://127.0.0.1:8002").edges_at(np.zeros((1, 2)))


def decoded(text):
    """Five-minute speeds from Sunday, by way of the Fourier transform of the mirrored week."""
    waves = np.frombuffer(base64.b64decode(text), ">i2").astype(float)
    assert len(waves) == 200
    waves[0] *= 2**0.5
    turned = waves * np.exp(1j * np.pi * np.arange(200) / 4032)
    return np.fft.irfft(turned, 4032)[:2016] * 4032**0.5


@given(st.integers(20, 160), st.floats(0.1, 19), st.integers(0, 6), st.integers(4, 16))
def test_a_sharp_jam_keeps_its_time_and_never_rings_far_below_itself(usual, jam, day, slots):
    week, first = np.full((1, 672), float(usual)), day * 96 + 32
    week[0, first : first + slots] = jam

    (night,), (by_day,), (text,) = encode_weeks(week)

    kmh = np.roll(decoded(text), -288)
    assert kmh.min() > max(0.8 * jam - 0.4, 5)
    assert kmh.max() < 140
    assert first <= kmh.argmin() // 3 < first + slots
    assert np.median(kmh) == pytest.approx(night, abs=1) and by_day <= night == min(usual, 139)
