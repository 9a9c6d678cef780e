"""Local days, the calendar, and the age of the data."""

from datetime import UTC, datetime, timedelta

from playwright.sync_api import expect

from roadlake.operations import publishing
from tests.support.projects import import_fixes, refresh, write_settings
from tests.support.roads import START_S
from tests.support.service import served
from tests.support.streets import MONDAY, Streets


def slider_hours(view):
    slider = view.page.get_by_role("slider")
    return (int(slider.get_attribute("max")) + 300_000 - int(slider.get_attribute("min"))) / 3.6e6


def test_days_run_from_local_midnight_also_when_the_clocks_change(new_project, visit):
    Streets(project := new_project()).drive(0, MONDAY + timedelta(hours=6.95), 55).measure()
    with served(project) as client:
        view = visit(client.base_url)
        expect(view.time).to_have_text("08:55")
        for day, name, utc, hours in [
            ("2025-05-29", "Thu 29 May 2025", "06:55", 24),
            ("2025-03-30", "Sun 30 Mar 2025", "06:55", 23),
            ("2025-10-26", "Sun 26 Oct 2025", "07:55", 25),
        ]:
            view.pick_day(day)
            expect(view.date).to_have_text(name)
            assert (view.chosen["time"], slider_hours(view)) == (f"{day}T{utc}Z", hours)
        assert (view.slide(0), view.slide(1)) == ("00:00", "23:55")
        view.press("The day before")
        assert (view.date.inner_text(), view.time.inner_text()) == ("Sat 25 Oct 2025", "23:55")

        write_settings(project.folder, traffic={"timezone": "Asia/Kathmandu"})
        view.look_for_news()
        expect(view.page.locator("#clock")).to_have_text("03:40Asia/Kathmandu")
        expect(view.date).to_have_text("Sun 26 Oct 2025")


def test_it_opens_on_the_newest_speeds_and_shows_which_days_have_any(new_project, visit):
    streets = Streets(project := new_project(traffic={"history_days": 1}))
    streets.drive(1, MONDAY - timedelta(days=30), 40)
    streets.drive(0, MONDAY + timedelta(days=1, hours=22.5), 55).measure()
    publishing.train(project, project.result_sets.active())
    later = (MONDAY + timedelta(days=21)).timestamp() - START_S
    import_fixes(project, streets.roads.fixes([(later, 90_000, 0)]))
    refresh(project)
    with served(project) as client:
        view = visit(client.base_url)
        expect(view.date).to_have_text("Wed 4 Jun 2025")
        view.wait_for("flowing")
        view.search("B")
        expect(view.details).to_contain_text("No speed is known in this direction for 00:30")
        expect(view.details).to_contain_text("Older drives show at their own time")

        view.date.click()
        calendar = view.page.get_by_role("dialog")
        expect(calendar).to_contain_text("Speeds from 3 May 2025 to 4 Jun 2025")
        marked = calendar.locator(".month button:not([title$='no data'])")
        assert marked.evaluate_all("days => days.map(day => day.title)") == [
            "2025-06-04: 500 m driven",
            "2025-06-23: 1 fix, no speeds",
        ]
        view.press("2025-06-23")
        expect(view.notes).to_contain_text("only 0.0% of the fixes lie on a road. 100% are outside")

        view.press("Show all roads").pick_day("1999-05-05")
        expect(view.notes).to_contain_text("Nothing was measured on 5 May 1999")
        assert len(view.settle().places("flowing")) == 0


def test_it_says_live_only_while_speeds_keep_coming(new_project, visit):
    streets, now = Streets(project := new_project()), datetime.now(UTC)
    streets.drive(0, now - timedelta(minutes=30), 55).measure()
    with served(project) as client:
        view = visit(client.base_url)
        news = view.page.locator("#news")
        expect(news).to_contain_text("Newest speeds: 2")
        expect(news).to_contain_text("minutes oldNewest data")

        due = project.result_sets.first_not_due(project.result_sets.active())
        streets.drive(0, datetime.fromtimestamp(due / 1000 - 30, UTC), 55).measure()
        view.look_for_news()
        expect(news).to_contain_text("● Live")
        assert slider_hours(view) >= 23
