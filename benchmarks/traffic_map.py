"""How long the speed map takes to draw a whole map of 100,000 segments.

    python -m benchmarks.traffic_map

The peer is the same page on a map of three streets. With no graphics card, Chromium draws on the
processor that also runs the service.
"""

import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.live import GRID_SIDE
from benchmarks.maps_generated import drives, write_grid
from roadlake.base.clock import to_ms
from roadlake.base.fixes import UTC_TIME
from roadlake.operations import publishing
from roadlake.project import Project
from tests.support.browser import browser_page
from tests.support.projects import import_fixes, refresh, write_settings
from tests.support.service import served
from tests.support.streets import MONDAY, Streets

_REPEATS = 5
_WHEN_DRAWN = """
new MutationObserver(() => {
    const idle = document.querySelector("#map[aria-busy=false]");
    const hasTiles = performance.getEntriesByType("resource").some((r) => /map.day/.test(r.name));
    if (idle && hasTiles) window.drawnAt ??= performance.now();
}).observe(document, {subtree: true, attributeFilter: ["aria-busy"]});
"""


def main():
    with tempfile.TemporaryDirectory() as name, browser_page() as blank:
        folder = Path(name)
        with Project(write_settings(folder / "small")) as project:
            Streets(project).drive(0, MONDAY, 30).measure()
            report(project, blank.context.browser)
        with Project(write_settings(folder / "large")) as project:
            write_grid(folder / "grid.osm.pbf", GRID_SIDE)
            project.maps.add(folder / "grid.osm.pbf")
            fixes = drives(GRID_SIDE, 20_000)
            times = pc.add(fixes["timestamp"].cast(pa.int64()), to_ms(MONDAY)).cast(UTC_TIME)
            import_fixes(project, fixes.drop("timestamp").append_column("timestamp", times))
            refresh(project)
            report(project, blank.context.browser)


def report(project, browser):
    publishing.train(project, active := project.result_sets.require_active())
    driven = len(project.speeds.model(active).profile().driven)
    with served(project) as client:
        first, *later = (draw(browser, client.base_url) for _ in range(_REPEATS))
    print(f"{project.maps.active().segments:,} segments, {driven:,} driven")
    for when, seconds in [("first visit", first), ("later visits", np.median(later, axis=0))]:
        line = "  {:12}  drawn in {:.2f} s; CPU: service {:.2f} s, page {:.2f} s, graphics {:.2f} s"
        print(line.format(when, *seconds))


def cpu_seconds(browser):
    """By kind and id of process. This process is the service."""
    processes = browser.new_browser_cdp_session().send("SystemInfo.getProcessInfo")["processInfo"]
    return {(p["type"], p["id"]): p["cpuTime"] for p in processes} | {
        ("service", 0): time.process_time()
    }


def draw(browser, url):
    """From the request of the page, with an empty browser cache, until every tile is drawn."""
    with browser.new_context(viewport={"width": 1500, "height": 850}) as context:
        page = context.new_page()
        page.add_init_script(_WHEN_DRAWN)
        before = cpu_seconds(browser)
        page.goto(str(url))
        while not (drawn_ms := page.evaluate("window.drawnAt")):
            page.wait_for_timeout(250)
        spent = Counter()
        for process, total in cpu_seconds(browser).items():
            spent[process[0]] += total - before.get(process, 0)
    return drawn_ms / 1000, spent["service"], spent["renderer"], spent["GPU"]


if __name__ == "__main__":
    main()
