"""The token, other sites and hosts, and text that looks like HTML."""

import io
import json
import threading
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from PIL import Image
from playwright.sync_api import expect

from roadlake.errors import SettingsError
from tests.support.projects import write_settings
from tests.support.service import served
from tests.support.streets import MONDAY, Streets

HOSTILE = "<img src=x onerror=\"document.title='taken'\">&#%é"


class OpenToAll(SimpleHTTPRequestHandler):
    def end_headers(self):
        self.send_header("Access-Control-Allow-Origin", "*")  # As tile servers do.
        super().end_headers()


@contextmanager
def another_site(folder):
    handler = partial(OpenToAll, directory=folder)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_token_in_the_address_works_and_leaves_it_and_a_wrong_one_is_explained(
    new_project, visit, monkeypatch
):
    monkeypatch.setenv("ROADLAKE_TOKEN", "secret")
    Streets(project := new_project()).drive(0, MONDAY, 55).measure()
    with served(project) as client:
        url = str(client.base_url)
        view = visit(url.replace("//", "//me:secret@") + "/?token=secret#view=route")
        expect(view.overview).to_contain_text("How long does it take?")
        view.wait_for("grey")
        assert "secret" not in view.page.url + view.page.evaluate("document.baseURI")

        refused = visit(url, http_credentials={"username": "", "password": "wrong"}).page
        expect(refused.get_by_role("heading")).to_have_text("This page cannot be shown")
        expect(refused.locator("p").first).to_contain_text("The token is missing or wrong")


def test_hostile_names_stay_text_in_every_view(new_project, visit):
    project = new_project(zones="zones.geojson")
    streets = Streets(project, names=["A", f"{HOSTILE} Street", "C"], oneway="-1")
    ring = list(zip(*streets.roads.lon_lat([(-50, 350), (600, 350), (600, 450)]), strict=True))
    zone = {"type": "Polygon", "coordinates": [[*ring, ring[0]]]}
    zone = {"type": "Feature", "geometry": zone, "properties": {"name": f"{HOSTILE} Zone"}}
    (project.folder / "zones.geojson").write_text(json.dumps(zone))
    streets.drive(1, MONDAY, 20, vans=2).drive(1, MONDAY + timedelta(minutes=2), 20, van=HOSTILE)
    streets.measure().roads.way((0, 600), (500, 600), name=HOSTILE)
    project.pipeline.trips.run()
    project.maps.add(streets.roads.write(project.folder / f"{HOSTILE}.osm"))
    with served(project) as client:
        view = visit(client.base_url).settle()
        for name in (f"{HOSTILE} Street", f"{HOSTILE} Zone"):
            expect(view.search(name).details.get_by_role("heading")).to_have_text(name)
        view.search(HOSTILE).page.reload()
        expect(view.overview.get_by_role("heading").first).to_have_text(HOSTILE)
        expect(view.press("Trip, ").details).to_contain_text(f"To the zone{HOSTILE} Zone")
        view.press("Map errors").press(f"{HOSTILE} Street")
        expect(view.details).to_contain_text("against this one-way road.Vehicles3")
        expect(view.details).to_contain_text("This map is generated")
        view.press("Map change").press("Show all roads")
        expect(view.overview).to_contain_text(f"{HOSTILE}.osm")
        expect(view.click_on("blue").get_by_role("heading")).to_have_text(HOSTILE)

        assert view.page.locator("img[onerror]").count() == 0
        assert view.page.title() == "roadlake: speed map"


def test_a_background_map_is_fetched_only_once_the_settings_name_it(new_project, visit, tmp_path):
    Streets(project := new_project())
    with served(project) as client, another_site(tmp_path) as site:
        view = visit(client.base_url).settle()
        assert all(address.startswith(str(client.base_url)) for address in view.addresses)

        background = {"tiles": site + "/tile.png?{z}/{x}/{y}", "attribution": HOSTILE}
        write_settings(project.folder, http={"background": background})
        view.look_for_news()
        expect(view.page.locator("#map")).to_contain_text(HOSTILE)
        view.page.route(f"{site}/**", lambda route: route.abort())
        view.press("Zoom in")
        expect(view.notes).to_contain_text("The background map cannot be loaded")

        Image.new("RGB", (256, 256), "black").save(tmp_path / "tile.png")
        view.page.unroute_all()
        view.look_for_news()
        expect(view.notes).not_to_contain_text("background")
        shot = Image.open(io.BytesIO(view.settle().page.screenshot())).convert("L")
        assert shot.getpixel((400, 100)) < 128


@pytest.mark.parametrize(
    "tiles",
    ["https://a.example/tile.png", "https://me:pw@a.example/{z}/{x}/{y}", "https://a; x/{z}{x}{y}"],
)
def test_a_background_needs_one_plain_host_and_the_marks_of_a_tile(new_project, tiles):
    with pytest.raises(SettingsError, match=r"http\.background\.tiles.*write it like"):
        new_project(http={"background": {"tiles": tiles}})


def test_another_site_gets_nothing_but_can_link_to_the_map(new_project, visit, tmp_path):
    with served(new_project()) as client, another_site(tmp_path) as site:
        (tmp_path / "index.html").write_text(f'<a href="{client.base_url}/">map</a>')
        view = visit(site)

        outcomes = view.page.evaluate(
            """url => Promise.allSettled([
                fetch(url + "/map/state"),
                fetch(url + "/map/state", {mode: "no-cors"}),
                fetch(url + "/ngsi-ld/v1/entities", {mode: "no-cors", method: "POST", body: "{}"}),
            ]).then(all => all.map(each => each.status))""",
            str(client.base_url),
        )
        view.page.get_by_role("link").click()

        assert outcomes == ["rejected"] * 3
        expect(view.notes).to_contain_text("roadlake map add")
