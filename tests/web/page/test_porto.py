"""Every view on Porto's real taxis, under a path of an nginx that passes the token on."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from roadlake.operations import publishing
from roadlake.project import Project
from tests.support import needs
from tests.support.map_edits import copy_of
from tests.support.nginx import behind_nginx
from tests.support.processes import wait_for
from tests.support.projects import import_file, refresh, write_settings
from tests.support.service import served

TAXI = "20000320"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    needs.full_run("a browser")
    with Project(write_settings(tmp_path_factory.mktemp("porto"))) as project:
        project.maps.add(source := needs.shared("data/osm/porto-2022.osm.pbf"))
        import_file(project, needs.shared("data/traces/porto-taxi.csv.xz"))
        refresh(project)
        project.pipeline.trips.run()
        publishing.train(project, project.result_sets.active())
        fewer = copy_of(source, project.folder / "fewer.osm.pbf", keep=lambda way: way.id % 50)
        project.maps.add(fewer)
        yield project


@pytest.fixture(scope="module")
def url(project):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ROADLAKE_TOKEN", "secret")
        log = project.folder / "access.log"
        with (
            served(project) as service,
            behind_nginx(service.base_url, path="/fleet/", log=log) as proxy,
        ):
            yield str(proxy.base_url)


@pytest.fixture
def enter(url, visit):
    password = {"username": "", "password": "secret"}

    def enter(address="", **size):
        return visit(f"{url}#{address}", http_credentials=password, **size).settle()

    return enter


def test_the_night_is_quicker_than_the_morning(enter):
    view = enter("at=12/41.155/-8.62")
    expect(view.date).to_have_text("Mon 1 Jul 2013")
    expect(view.page.locator("#age")).to_contain_text("years old")
    flowing = len(view.places("flowing"))

    assert view.slide(0.15).startswith("03:")

    view.wait_for("flowing", at_least=2 * flowing)
    expect(view.click_on("flowing")).to_contain_text(re.compile(r"km/h.* for 03:"))


def test_a_click_on_a_jam_opens_that_jam(enter):
    view = enter("at=12/41.155/-8.615", width=640, height=480)
    jams = view.wait_for("jammed", at_least=50)
    for place in np.random.default_rng(0).choice(jams, 30, replace=False).tolist():
        with view.page.expect_response("**/map/road?*") as answer:
            view.page.mouse.click(*place)
        road = answer.value.json()
        assert road["speed_kmh"] <= 0.25 * road["free_flow_kmh"] + 0.01


def test_streets_are_found_and_a_route_between_two_is_what_the_engine_says(enter, project):
    view = enter().search("boavista avenida")
    expect(view.details.get_by_role("heading")).to_have_text("Avenida da Boavista")

    view.press("A to B").search("passeio alegre").search("rua de sao roque da lameira")

    ends = (tuple(map(float, view.chosen[end].split(","))) for end in ("from", "to"))
    morning = project.speeds.read().to_arrow()["window_start"].to_pylist()[-1]
    route = project.routes.between(*ends, morning)
    expect(view.details.locator(".big")).to_have_text(f"{route.duration_s / 60:.0f} min")
    expect(view.details).to_contain_text("Leaving now")
    assert len(view.details.locator("polyline").get_attribute("points").split()) == 49
    view.wait_for("blue", at_least=1000)

    view.page.goto(f"{view.page.url}&to=0,0".replace("&to=-", "&was=-"))
    expect(view.notes).to_contain_text("outside the map")
    view.press("Choose B again").search("aliados")
    expect(view.details).to_contain_text("Leaving now")


def test_a_taxis_day_has_its_trips_and_its_id_stays_out_of_the_proxys_log(enter, project):
    view = enter().search(TAXI)
    trips = project.trips.read(vehicle=TAXI).to_arrow()
    expect(view.overview).to_contain_text(f"{len(trips)} trips")
    view.wait_for("blue", at_least=500)

    view.overview.get_by_role("button", name=re.compile(r"\d fix")).first.click()
    expect(view.details).to_contain_text(re.compile(r"Fix at \d\d:\d\d:\d\dNot matched\. \w+"))
    view.page.keyboard.press("Escape")
    expect(view.settle().click_at(0.5, 0.5)).to_contain_text("Not matched")

    log = project.folder / "access.log"
    wait_for(lambda: "/fleet/map/vehicles/day" in log.read_text())
    assert TAXI not in log.read_text()


def test_map_errors_changes_and_coverage(enter):
    view = enter("view=errors")
    view.overview.get_by_role("button").first.click()
    expect(view.details).to_contain_text(re.compile(r"Vehicles\d+Times\d+First1 Jul 2013"))
    assert "openstreetmap.org" in view.details.get_by_role("link").get_attribute("href")

    view.press("Map change").press("Show all roads")
    expect(view.click_on("jammed")).to_contain_text("removed")

    view.press("Coverage")
    expect(view.overview).to_contain_text("Records31,630")
    assert float(view.settle().chosen["at"].split("/")[0]) > 9
    expect(view.click_at(0.5, 0.5)).to_contain_text("Tile ")
