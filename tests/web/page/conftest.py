"""The map page, in a real browser that can reach nothing but loopback."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import browser_page
from tests.support.map_page import MapPage


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=60_000)
    with browser_page() as page:
        yield page.context.browser
    expect.set_options(timeout=None)


@pytest.fixture
def visit(browser):
    """Opens a new tab, far from the map's time zone. No script may fail in it."""
    opened = []

    def open_page(url, width=1000, height=640, **options):
        size = {"width": width, "height": height}
        page = browser.new_page(viewport=size, timezone_id="Pacific/Auckland", **options)
        page.set_default_timeout(120_000)
        opened.append(MapPage(page, url))
        return opened[-1]

    yield open_page
    for view in opened:
        view.page.context.close()
    assert [error for view in opened for error in view.errors] == []
