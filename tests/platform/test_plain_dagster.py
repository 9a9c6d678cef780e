"""The definitions without `roadlake up`."""

import sys
from datetime import timedelta

from tests.support.browser import browser_page
from tests.support.needs import REPOSITORY
from tests.support.processes import free_port
from tests.support.programs import graphql, started
from tests.support.projects import LAST_WEEK, drive, import_fixes

BACKFILLS = "{ partitionBackfillsOrError { ... on PartitionBackfills { results { status } } } }"
ASSETS = "{ assetNodes { assetKey { path } assetMaterializations(limit: 1) { runId } } }"
SENSOR = """{ sensorOrError(sensorSelector: {
    repositoryLocationName: "roadlake", repositoryName: "__repository__", sensorName: "due_windows"
}) { ... on Sensor { sensorState { id } } } }"""
STOP_SENSOR = "mutation($id: String!) { stopSensor(id: $id) { __typename } }"


def filled(port):
    assets = (graphql(port, ASSETS) or {"assetNodes": []})["assetNodes"]
    return {asset["assetKey"]["path"][-1] for asset in assets if asset["assetMaterializations"]}


def test_dagster_dev_runs_a_backfill_launched_from_the_ui(new_project, town, town_graph, tmp_path):
    project, port = new_project(), free_port()
    project.maps.add(town)
    import_fixes(project, drive(town_graph, minutes=5).fixes)
    (home := tmp_path / "home").mkdir()
    (home / "dagster.yaml").write_bytes((REPOSITORY / "dagster.yaml").read_bytes())
    command = [sys.executable, "-m", "dagster", "dev", "-w", "workspace.yaml", "--port", port]
    env = {"ROADLAKE_PROJECT": str(project.folder), "DAGSTER_HOME": str(home)}

    with browser_page() as page, started(command, REPOSITORY, tmp_path / "log", env) as dev:
        dev.wait_for(
            lambda: {"base_map", "archive", "postgis_speeds"} <= filled(port), "the sensors"
        )
        sensor = graphql(port, SENSOR)["sensorOrError"]["sensorState"]["id"]
        graphql(port, STOP_SENSOR, id=sensor)
        later = LAST_WEEK + timedelta(days=2)
        import_fixes(project, drive(town_graph, minutes=5, start=later).fixes)

        page.goto(f"http://127.0.0.1:{port}/locations/roadlake/jobs/match_and_load")
        page.get_by_role("button", name="Materialize all").click()
        page.get_by_role("dialog").get_by_role("button", name="All", exact=True).click()
        page.get_by_role("dialog").get_by_role("button", name="Launch").click()

        def outcome():
            found = graphql(port, BACKFILLS)["partitionBackfillsOrError"]["results"]
            return [each["status"] for each in found if each["status"] != "REQUESTED"]

        assert dev.wait_for(outcome, "the backfill") == ["COMPLETED_SUCCESS"]

        def shows_the_two_days_alone():
            page.goto(f"http://127.0.0.1:{port}/assets/road_speeds?view=partitions")
            page.get_by_text("Materialized (0)").wait_for(state="hidden")
            return page.get_by_text("Materialized (").inner_text() == "Materialized (2)"

        dev.wait_for(shows_the_two_days_alone, "the empty days to lose their colour")

    assert project.speeds.read().to_pandas()["window_start"].dt.date.nunique() == 2
