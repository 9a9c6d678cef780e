"""The demo has something to see in every view."""

import re

import pytest
from playwright.sync_api import expect

from roadlake.project import Project
from tests.support.processes import wait_for
from tests.support.projects import roadlake
from tests.support.service import served


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    roadlake(folder := tmp_path_factory.mktemp("demo"), "demo", "--once")
    with Project(folder / "roadlake-demo") as project, served(project) as client:
        yield str(client.base_url)


def test_its_jam_came_in_the_last_hour_and_buses_have_speeds_of_their_own(url, visit):
    view = visit(url)
    flowing = view.settle().wait_for("flowing", at_least=1000)
    expect(view.click_on("jammed")).to_contain_text(re.compile(r"way \d+ km/h"))
    expect(view.details.locator("circle.measured").first).to_be_visible()
    view.page.keyboard.press("Escape")
    jammed = {*map(tuple, view.settle().places("jammed"))}

    for _ in range(8):  # Also across midnight.
        if view.time.inner_text() < "00:05":
            view.press("The day before").slide(1)
        else:
            before = view.chosen.get("time")
            view.page.get_by_role("slider").press("ArrowLeft")
            wait_for(lambda before=before: view.chosen.get("time") != before)
    assert len(jammed & {*map(tuple, view.settle().places("jammed"))}) < len(jammed) / 2

    view.press("The day after").press("The day after")
    expect(view.page.locator("#clock")).to_contain_text("Forecast")
    expect(view.click_on("flowing")).to_contain_text("Predicted")

    view.page.keyboard.press("Escape")
    view.page.locator("#latest").click()
    view.page.get_by_label("Kind of vehicle").select_option("Buses")
    assert 0 < len(view.settle().places("flowing")) < len(flowing)
    assert all(address.startswith(url) for address in view.addresses)


def test_it_has_zones_routes_vehicles_map_errors_and_a_second_map(url, visit):
    view = visit(url).settle()
    expect(view.search("depot").details).to_contain_text("depotZone")
    assert float(view.chosen["at"].split("/")[0]) > 12

    view.press("A to B").search("depot").search("market")
    expect(view.details).to_contain_text(re.compile(r"From A to B[\d.]+ min.*Leaving now"))

    view.search("bus-00001")
    assert view.chosen["profile"] == "bus"
    view.wait_for("blue", at_least=200)
    view.search("van-00001")
    expect(view.overview).to_contain_text("Trip, ")

    view.press("Map errors")
    view.overview.get_by_role("button").first.click()
    expect(view.details).to_contain_text("This is evidence")

    view.press("Map change").settle()
    expect(view.overview).to_contain_text("outdated.osm.pbf → generated-town.osm.pbf")
    expect(view.click_at(0.5, 0.5)).to_contain_text(re.compile(r", (changed|added)"))

    view.press("Coverage").page.get_by_label("Records in").select_option("buses")
    expect(view.overview).to_contain_text("or more")
