"""What an operator can tell from the Dagster UI alone."""

from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import pyarrow.compute as pc

from roadlake.codecs.gps_messages import to_messages
from roadlake.streams.embedded import embedded_broker
from tests.support.browser import browser_page
from tests.support.kafka import Broker
from tests.support.processes import free_port
from tests.support.programs import started
from tests.support.projects import LAST_WEEK, ROADLAKE, drive, gps_message, import_fixes, roadlake

BAD = [b"{", b"{", gps_message(lat=99), gps_message(vehicle=None), None]


def test_the_ui_shows_the_flow_the_lag_what_was_set_aside_and_what_to_do(
    new_project, town, town_graph, tmp_path
):
    with ExitStack() as kafka, browser_page() as page:
        broker, port = Broker(kafka.enter_context(embedded_broker())), free_port()
        layers = {"gps": {"topic": broker.new_topic("gps"), "flush": "1 s"}}
        project = new_project(kafka=broker.settings, layers=layers)
        project.maps.add(town)
        fixes = drive(town_graph, minutes=5).fixes
        import_fixes(project, fixes.set_column(1, "lon", pc.add(fixes["lon"], 5)))
        roadlake(project.folder, "run")
        live = drive(town_graph, minutes=5, start=datetime.now(UTC) - timedelta(minutes=40)).fixes
        broker.produce("gps", to_messages(live).to_pylist() + BAD)
        roadlake(project.folder, "run")

        def sees(path, *texts):
            page.goto(f"http://127.0.0.1:{port}/{path}")
            for text in texts:
                page.get_by_text(text).first.wait_for()

        with started([ROADLAKE, "up", "--port", port], project.folder, tmp_path / "log") as up:
            up.wait_for_text("Dagster UI")
            checks = "assets/gps/landing?view=checks&checkDetail="
            sees("assets/gps/landing", "lag", "Freshness policy", "Passing")
            sees("assets/road_speeds", "speed_kmh", "newest_window", town.name)
            sees("assets/gps/archive", "vehicle_id")
            reasons = "2  the message is not valid JSON", "1  lat is outside -90 to 90"
            sees(f"{checks}nothing_quarantined", "5 records", "quarantine replay gps", *reasons)

            # A later day has passed, and the day outside the map still shows.
            sees("locations/roadlake/jobs/match_and_load", "0 / 1 Passed")
            page.get_by_role("button", name="Materialize all").click(modifiers=["Shift"])
            page.get_by_role("dialog").get_by_text("redo").first.wait_for()
            sees("assets/matched_traces?view=checks")
            page.get_by_role("tab", name="Execution history").click()
            page.get_by_text(str(LAST_WEEK.date())).first.wait_for()
            assert not page.get_by_text("Skipped").count()

            kafka.close()
            sees(f"{checks}stream_flows", "Check that the broker is up")
