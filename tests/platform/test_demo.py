"""The demo, as someone who has just cloned the repository sees it."""

import re

from playwright.sync_api import expect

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

        page.goto(f"http://127.0.0.1:{port}/locations/roadlake/asset-groups/roads")
        for asset in ("base_map", "matched_traces", "road_speeds", "postgis_speeds"):
            expect(page.get_by_text(asset, exact=True).first).to_be_visible(timeout=120_000)
        page.goto(f"http://127.0.0.1:{port}/assets/gps/archive?view=partitions")
        page.get_by_text(re.compile(r"^\d{4}-\d\d-\d\d$")).locator("visible=true").nth(2).click()
        expect(page.get_by_text("8-129-81").first).to_be_visible(timeout=120_000)

        def windows():
            return set(re.findall(r"speeds in ([1-9]\d*) windows", demo.output))

        demo.wait_for(lambda: len(windows()) > 1, "another window")
        assert demo.press_ctrl_c() == 0
        assert demo.family() == []
        assert "Traceback" not in demo.output


def test_the_demo_leaves_a_folder_of_other_files_alone(tmp_path):
    (tmp_path / "roadlake.yaml").write_text("precious")

    assert "--dir" in roadlake(tmp_path, "demo", "--once", "--dir", ".", succeeds=False).stderr
    assert (tmp_path / "roadlake.yaml").read_text() == "precious"
