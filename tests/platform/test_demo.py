"""The demo, as someone who has just cloned the repository sees it."""

import re

from playwright.sync_api import expect

from roadlake.operations.map_errors import map_errors
from roadlake.project import Project
from tests.support.browser import browser_page
from tests.support.processes import free_port
from tests.support.programs import started
from tests.support.projects import ROADLAKE, roadlake


def test_the_demo_shows_its_assets_keeps_going_and_leaves_no_process(tmp_path):
    port = free_port()
    with (
        browser_page() as page,
        started([ROADLAKE, "demo", "--port", port], tmp_path, tmp_path / "log") as demo,
    ):
        demo.wait_for_text(f"http://127.0.0.1:{port}")
        demo.wait_for_text("busiest streets")
        assert "generated" in demo.output
        demo.wait_for_text("not promoted")

        page.goto(f"http://127.0.0.1:{port}/locations/roadlake/asset-groups/roads")
        for asset in ("base_map", "matched_traces", "road_speeds", "postgis_speeds"):
            expect(page.get_by_text(asset, exact=True).first).to_be_visible(timeout=120_000)
        page.goto(f"http://127.0.0.1:{port}/assets/gps/archive?view=partitions")
        page.get_by_text(re.compile(r"^\d{4}-\d\d-\d\d$")).locator("visible=true").nth(2).click()
        expect(page.get_by_text("8-129-81").first).to_be_visible(timeout=120_000)

        def windows():
            cars = (line.partition("bus:")[0] for line in demo.output.splitlines())
            return set(re.findall(r"speeds in ([1-9]\d*) windows", "\n".join(cars)))

        demo.wait_for(lambda: len(windows()) > 1, "another window")
        assert demo.press_ctrl_c() == 0
        assert demo.family() == []
        assert "Traceback" not in demo.output

    with Project(tmp_path / "roadlake-demo") as project:
        assert [(each.name, each.active) for each in project.maps.all()] == [
            ("generated-town-outdated.osm.pbf", True),
            ("generated-town.osm.pbf", False),
        ]
        assert len(map_errors(project))
        assert project.stops.read().to_pandas()["zone"].any()
        assert len(project.of_profile("bus").speeds.read().to_arrow())


def test_the_demo_leaves_a_folder_of_other_files_alone(tmp_path):
    (tmp_path / "roadlake.yaml").write_text("precious")

    assert "--dir" in roadlake(tmp_path, "demo", "--once", "--dir", ".", succeeds=False).stderr
    assert (tmp_path / "roadlake.yaml").read_text() == "precious"
