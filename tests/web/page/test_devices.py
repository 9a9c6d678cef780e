"""On a phone, and by the keyboard alone."""

from datetime import timedelta
from itertools import combinations

import pytest
import shapely
from playwright.sync_api import expect

from tests.support.service import served
from tests.support.streets import MONDAY, Streets


@pytest.fixture
def url(new_project):
    streets = Streets(project := new_project(), names=["Abbey Road", "Bell Lane", "Cliff Way"])
    streets.drive(1, MONDAY + timedelta(hours=8), 8, van="van 7").measure()
    project.pipeline.trips.run()
    with served(project) as client:
        yield client.base_url


@pytest.mark.parametrize(("width", "height"), [(390, 720), (740, 360)])
def test_nothing_covers_the_map_or_leaves_the_screen_of_a_phone(url, visit, width, height):
    view = visit(url, width, height, has_touch=True, is_mobile=True).settle()
    places = view.wait_for("jammed")
    view.page.touchscreen.tap(*places[len(places) // 2].tolist())
    expect(view.details.locator(".big")).to_be_in_viewport(ratio=1)

    def shapes(selector):
        boxes = (each.bounding_box() for each in view.page.locator(selector).all())
        corners = ((b["x"], b["y"], b["x"] + b["width"], b["y"] + b["height"]) for b in boxes if b)
        return [shapely.box(*each) for each in corners]

    parts = shapes("header, #panel, #map, #timebar")
    controls = shapes("header :is(button, input, a), #timebar :is(button, input), #map button")
    for group in (parts, controls):
        assert all(a.intersection(b).area < 1 for a, b in combinations(group, 2))
        assert shapely.box(0, 0, width, height).buffer(1).covers(shapely.union_all(group))
    assert shapes("#map")[0].area > 0.35 * width * height

    view.page.goto(f"{url}/#at=16/48.1/11.5")
    view.page.reload()
    assert view.settle().chosen["at"] == "16/48.1/11.5"


def test_the_keyboard_finds_chooses_and_closes(url, visit):
    view = visit(url).settle()
    keys = view.page.keyboard

    def tab_to(selector, key="Tab"):
        for _ in range(40):
            keys.press(key)
            if view.page.locator(f"{selector}:focus").count():
                return
        pytest.fail(f"{key} does not lead to {selector}")

    tab_to("canvas")
    expect(view.page.locator("#crosshair")).to_be_visible()
    keys.press("Enter")
    expect(view.details).to_contain_text("Bell Lane")
    keys.press("Escape")
    expect(view.details).to_be_empty()

    tab_to("#slider")
    keys.press("ArrowRight")
    expect(view.time).to_have_text("10:05")
    tab_to("#date", "Shift+Tab")
    keys.press("Enter")
    expect(view.page.get_by_role("dialog")).to_contain_text("Speeds from")
    tab_to("[title^='2025-06-30']", "Shift+Tab")
    keys.press("Enter")
    expect(view.date).to_have_text("Mon 30 Jun 2025")
    expect(view.date).to_be_focused()

    tab_to("#search", "Shift+Tab")
    keys.type("van 7")
    expect(view.page.locator("#found")).to_contain_text("Car, seen 2 Jun 2025")
    keys.press("ArrowDown")
    keys.press("Enter")
    expect(view.overview).to_contain_text("van 7")
    tab_to("#overview .row")
    keys.press("Enter")
    expect(view.details).to_contain_text("Trip at 10:00")
    expect(view.overview.locator(".row").first).to_be_focused()
    tab_to("#close", "Shift+Tab")
    keys.press("Enter")
    expect(view.page.locator("#panel")).to_be_focused()
