"""The address holds all that was chosen, and the page always leads back to the roads."""

from datetime import timedelta

from playwright.sync_api import expect

from roadlake.operations import promotion
from tests.support.map_edits import copy_of
from tests.support.projects import import_fixes, refresh
from tests.support.roads import Roads, drive
from tests.support.service import served
from tests.support.streets import MONDAY, Streets


def test_a_link_back_and_another_map_keep_the_time_the_road_and_the_view(new_project, visit):
    streets = Streets(project := new_project())
    streets.drive(1, MONDAY + timedelta(hours=6, minutes=25), 8)
    streets.drive(0, MONDAY + timedelta(hours=12), 55).measure()
    with served(project) as client:
        view = visit(client.base_url).settle()
        assert view.slide(8.5 / (24 - 5 / 60)) == "08:30"
        expect(view.click_on("jammed")).to_contain_text("eastbound, way 28 km/hObserved for 08:30")
        view.press("Other direction")
        expect(view.details).to_contain_text("westbound")
        view.press("Coverage")
        expect(view.overview).to_contain_text("Records in")

        view.settle().page.reload()
        expect(view.overview).to_contain_text("Records in")
        view.page.go_back()
        expect(view.details).to_contain_text("westbound")
        view.page.go_back()
        expect(view.details).to_contain_text("eastbound")

        linked = visit(view.settle().page.url).settle()
        assert linked.chosen == view.chosen
        assert linked.details.inner_text() == view.details.inner_text()

        other = copy_of(project.folder / "streets.osm", project.folder / "new.osm", renumber=True)
        added = project.maps.add(other)
        refresh(project)
        promotion.promote(project, added, force=True)
        linked.look_for_news()
        expect(linked.details).not_to_contain_text("way 28")
        expect(linked.details).to_contain_text("8 km/hObserved for 08:30")
        assert linked.details.get_by_role("heading").inner_text() == "B"


def test_the_roads_come_into_sight_with_the_first_map_and_from_any_address(new_project, visit):
    with served(project := new_project()) as client:
        view = visit(client.base_url)
        expect(view.notes).to_contain_text("roadlake map add")
        view.press("Coverage")
        expect(view.notes).to_contain_text("holds no records yet")
        view.press("Speeds").press("Zoom in").settle()

        Streets(project)
        expect(view.notes).to_contain_text("No speeds yet")  # By itself.
        view.wait_for("grey")
        home = view.settle().chosen["at"]

        for lost in ("at=x&time=9&road=1&view=constructor", "at=0.64/0/0", "at=14/41.15/-8.61"):
            linked = visit(f"{client.base_url}/#{lost}").settle()
            assert linked.chosen["at"] == home
            linked.page.close()
        view.page.goto(f"{client.base_url}/#at=14/41.15/-8.61")
        assert view.settle().chosen["at"] != home
        assert view.press("Show all roads").settle().chosen["at"] == home


def test_a_fleet_of_buses_opens_on_them_and_no_other_view_links_to_a_bus(new_project, visit):
    streets = Streets(project := new_project(layers={"gps": {"profile": "bus"}}))
    import_fixes(project, streets.roads.fixes(drive((0, 0, 400), (40, 500, 400)), "line 7"))
    refresh(project.of_profile("bus"))
    with served(project) as client:
        view = visit(client.base_url)
        expect(view.page.get_by_label("Kind of vehicle")).to_have_value("bus")

        view.search("line 7").press("The day before")
        expect(view.notes).to_contain_text("Nothing is known of this vehicle on 14 Jun 2025")
        view.press("seen 15 Jun 2025")
        expect(view.overview).to_contain_text("9 fixes")

        view.press("Speeds").settle()
        assert "line" not in view.page.url
        view.page.go_back()
        expect(view.overview).to_contain_text("line 7")


def test_a_later_choice_outranks_a_slow_click_and_a_closed_street_says_so(new_project, visit):
    project, roads = new_project(), Roads()
    roads.way((0, 0), (500, 0), (500, 300), name="Open Road")
    roads.way((0, 0), (0, 300), name="B", highway="pedestrian")
    project.maps.add(roads.write(project.folder / "roads.osm"))
    with served(project) as client:
        # With no time chosen, the page follows the clock and asks anew at each full minute.
        view, held = visit(f"{client.base_url}/#time=2025-06-02T08:00Z").settle(), []
        view.page.route("**/map/nearest?*", lambda route: held.append(route))
        view.click_at(0.5, 0.5)
        expect(view.page.get_by_text("Loading…")).to_be_visible()

        view.search("B")
        view.page.unroute_all()

        expect(view.settle().details).to_contain_text("BThe map closes it")
        assert (len(held), view.chosen["street"]) == (1, "B")
