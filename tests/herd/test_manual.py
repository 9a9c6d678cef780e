"""The examples of docs/herd.md run as they are written."""

import json
from dataclasses import replace
from datetime import UTC, datetime

import duckdb
import pytest

from tests.support.docs import blocks, run
from tests.support.herd import fetch, register, wanted_by
from tests.support.projects import drive, import_fixes, refresh
from tests.support.service import served


def test_the_commands_download_speeds_that_the_query_joins_with_their_map(
    new_project, town, town_graph
):
    project = new_project()
    project.maps.add(town)
    import_fixes(project, drive(town_graph, 5, 2, datetime(2025, 6, 3, 7, tzinfo=UTC)).fixes)
    refresh(project)
    register(project)
    (commands,), (query,) = (blocks("docs/herd.md", kind) for kind in ("sh", "sql"))

    with served(project) as service:
        port = service.base_url.port
        printed = run(
            replace(commands, text=commands.text.replace("8470", str(port))), project.folder
        )
        speeds = project.folder / printed.splitlines()[-1]
        parents = json.loads((speeds / "manifest.json").read_text())["businessObjectDataParents"]
        _, base_map = fetch(port, wanted_by(parents[0]), project.folder / "data")

    text = query.text.replace("SPEEDS_FOLDER", str(speeds)).replace("MAP_FOLDER", str(base_map))
    joined = [speed for (speed,) in duckdb.sql(text).select("speed_kmh").fetchall()]
    expected = project.speeds.read().to_arrow()["speed_kmh"].to_pylist()
    assert expected
    assert sorted(joined) == pytest.approx(sorted(expected), abs=0.06)
