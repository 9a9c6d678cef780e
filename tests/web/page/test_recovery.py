"""The page says what has failed or changed, and puts itself right."""

from contextlib import ExitStack
from datetime import timedelta

from playwright.sync_api import expect

from tests.support.processes import free_port
from tests.support.projects import import_fixes
from tests.support.service import served
from tests.support.streets import MONDAY, Streets


def test_the_roads_and_the_panel_come_back_with_the_service(new_project, visit):
    streets, port = Streets(project := new_project()), free_port()
    streets.drive(0, MONDAY + timedelta(hours=4), 55).drive(0, MONDAY + timedelta(hours=10), 8)
    streets.measure()
    with served(project, port) as client:
        view = visit(client.base_url)
        expect(view.click_on("jammed")).to_contain_text("8 km/h")

    view.look_for_news()
    expect(view.notes).to_contain_text("does not answer. What you see may be out of date.")
    expect(view.page.locator("#news")).to_contain_text("No connection")
    with view.page.expect_event("requestfailed", lambda request: "/speeds/" in request.url):
        assert view.slide((6 + 5 / 60) / (24 - 5 / 60)) == "06:05"
    view.settle()
    expect(view.details).to_be_empty()

    with served(project, port):
        view.wait_for("flowing")
        expect(view.details).to_contain_text("55 km/hObserved for 06:05")
        expect(view.notes.locator(".failed")).to_have_count(0)
        view.settle()


def test_a_slow_answer_is_shown_as_loading(new_project, visit):
    Streets(project := new_project())
    with served(project) as client, ExitStack() as held:
        view = visit(client.base_url).settle()
        view.page.route("**/map/errors?*", lambda route: held.callback(route.continue_))
        view.press("Map errors")
        expect(view.page.get_by_text("Loading…")).to_be_visible()

        held.close()

        expect(view.notes).to_contain_text("No map errors were found")
        expect(view.page.get_by_text("Loading…")).to_be_hidden()


def test_coverage_follows_its_layer_and_new_records(new_project, visit):
    streets = Streets(project := new_project(layers={"gps": {}, "spare": {}}))
    streets.drive(0, MONDAY, 36).measure()
    with served(project) as client:
        view = visit(f"{client.base_url}/#view=coverage")
        expect(view.overview).to_contain_text("Records11")
        assert float(view.settle().chosen["at"].split("/")[0]) > 12
        expect(view.click_at(0.5, 0.5)).to_contain_text("Tile ")

        view.page.get_by_label("Records in").select_option("spare")
        expect(view.notes).to_contain_text("holds no records yet")
        expect(view.details).to_be_empty()
        expect(view.overview).to_contain_text("Records0")

        import_fixes(project, streets.roads.fixes([(0, 0, 0), (5, 50, 0)]), "spare")
        view.look_for_news()
        expect(view.overview).to_contain_text("Records2")


def test_map_change_says_what_differs_until_the_map_is_removed(new_project, visit):
    streets = Streets(project := new_project())
    streets.roads.ways[1][1]["oneway"] = "yes"
    streets.roads.way((0, 600), (500, 600), name="New Street")
    added = project.maps.add(streets.roads.write(project.folder / "new.osm"))
    with served(project) as client:
        view = visit(f"{client.base_url}/#view=changes")
        expect(view.overview).to_contain_text("streets.osm → new.osmAdded0.5 km")
        expect(view.click_on("busy")).to_contain_text("one-way")
        expect(view.click_on("blue")).to_contain_text("New StreetResidential, added")

        project.maps.remove(added)
        view.look_for_news()

        expect(view.notes).to_contain_text("one map only")
        expect(view.page.locator("#panel")).not_to_contain_text("Added")
