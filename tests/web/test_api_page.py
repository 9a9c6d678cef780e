"""`/docs` in a real browser: what it says is readable and true, and its examples work."""

import csv
import io
import os
import subprocess
from datetime import timedelta

import pytest
from playwright.sync_api import expect

from tests.support.browser import browser_page
from tests.support.nginx import behind_nginx
from tests.support.service import served
from tests.support.streets import MONDAY, Streets

TOKEN = "a-long-enough-token-for-this-test"
WITH_EXAMPLES = {
    *("GET /traffic", "GET /route", "GET /health", "GET /metrics"),
    *("GET /ngsi-ld/v1/entities", "POST /ngsi-ld/v1/entities"),
    "GET /herd-app/rest/businessObjectDefinitions",
    "GET /iceberg/v1/namespaces/{namespace}/tables/{table}",
}


@pytest.fixture(scope="module")
def browser():
    with browser_page() as page:
        yield page.context.browser


@pytest.fixture
def project(new_project):
    """With enough trips for a route to have a usual range."""
    Streets(project := new_project(), ["A"]).drive(0, MONDAY, kmh=40, vans=12).measure()
    project.pipeline.trips.run()
    project.tables.publisher.publish()
    return project


@pytest.fixture
def open_docs(browser):
    def visit(address, width=1200, **options):
        page = browser.new_page(viewport={"width": width, "height": 720}, **options)
        page.goto(address)
        expect(page.locator("details").first).to_be_visible(timeout=60_000)
        page.locator("details").evaluate_all("all => all.forEach(each => each.open = true)")
        expect(section(page, "GET /route").locator(".example > *").first).to_be_visible(
            timeout=120_000
        )
        expect(section(page, "GET /metrics").locator("pre")).to_be_visible(timeout=60_000)
        return page

    yield visit
    for context in browser.contexts[1:]:
        context.close()


def section(page, route):
    return page.locator("details", has=page.get_by_text(route, exact=True))


def names_under(page, route, title):
    return section(page, route).locator(f"h3:text-is('{title}') + dl dt code").all_inner_texts()


def try_examples(page, folder):
    """Paste each into a shell. Returns the routes that have one."""
    routes = set()
    for each in page.locator("details", has=page.locator("pre")).all():
        route, command = each.locator(".route").inner_text(), each.locator("pre").inner_text()
        done = subprocess.run(
            f"{command} --noproxy '*' -s -o /dev/null -w '%{{http_code}}'",
            shell=True,
            cwd=folder,
            env=os.environ,
            capture_output=True,
            text=True,
        )
        assert done.stdout == ("200" if route.startswith("GET") else "201"), command
        if route.startswith("GET"):
            assert f"'{each.get_by_role('link').get_attribute('href')}'" in command
        routes.add(route)
    return routes


def test_the_page_reads_well_and_its_examples_work(project, open_docs):
    with served(project) as client:
        page = open_docs(f"{client.base_url}/docs")

        text = page.locator("main").inner_text()
        for flaw in ("`", "undefined", "Left out: null", "Left out: .", "/map/"):
            assert flaw not in text
        traffic = section(page, "GET /traffic")
        expect(traffic.locator("p code", has_text="Roadlake-Map")).to_be_visible()
        expect(traffic).to_contain_text("One of hour, day.")
        expect(traffic).to_contain_text("Left out: geojson.")
        assert try_examples(page, project.folder) >= WITH_EXAMPLES
        section(page, "GET /route").get_by_role("link").click()
        expect(page.locator("body")).to_contain_text('"duration_s"', timeout=60_000)


def test_the_columns_are_those_of_real_answers(project, open_docs):
    with served(project) as client:
        page = open_docs(f"{client.base_url}/docs")

        soon = (MONDAY + timedelta(minutes=70)).isoformat()
        for place, query in enumerate([{"time": soon}, {"time": soon, "by": "hour"}], 1):
            rows = section(page, "GET /traffic").locator("dl").nth(place)
            told = rows.locator("dt code").all_inner_texts()
            feature = client.get("/traffic", params=query).json()["features"][0]
            assert told == [*feature["properties"], "geometry"]
            table = client.get("/traffic", params=query | {"format": "csv"}).text
            in_csv = ["CSV leaves" not in each for each in rows.locator("dd").all_inner_texts()]
            assert set(next(csv.reader(io.StringIO(table)))) == {
                name for name, is_there in zip(told, in_csv, strict=True) if is_there
            }

        ends = client.get("/route/example").json().values()
        start, end = sorted(ends)  # Eastward, as the vans drove.
        route = client.get("/route", params={"start": start, "end": end}).json()
        assert set(names_under(page, "GET /route", "Fields")) == {
            *route,
            *(f"usual.{name}" for name in route["usual"]),
            *(f"segments[].{name}" for name in route["segments"][0]),
        }


def test_it_works_on_a_phone_under_a_proxys_path(project, open_docs, monkeypatch):
    monkeypatch.setenv("ROADLAKE_TOKEN", TOKEN)
    with served(project) as client, behind_nginx(client.base_url, path="/fleet/") as proxy:
        password = {"username": "anyone", "password": TOKEN}
        page = open_docs(f"{proxy.base_url}docs", width=360, http_credentials=password)

        assert page.evaluate("document.documentElement.scrollWidth") == 360
        expect(page.locator("pre").first).to_have_css("white-space", "pre-wrap")
        assert TOKEN not in page.content()
        assert try_examples(page, project.folder) >= WITH_EXAMPLES


def test_a_project_with_no_map_says_why_it_has_no_route_to_show(new_project, open_docs):
    with served(new_project()) as client:
        page = open_docs(f"{client.base_url}/docs")

        example = section(page, "GET /route").locator(".example")
        expect(example).to_contain_text("roadlake map add")
