"""The map page's view of where the base map is wrong."""

from unittest.mock import patch

import numpy as np
import pyarrow as pa

from roadlake.base import paced
from roadlake.base.clock import Period
from roadlake.operations import map_errors, promotion
from roadlake.operations.erasure import erase
from tests.support.lookups import DAY, ask
from tests.support.map_edits import copy_of
from tests.support.projects import import_fixes, refresh
from tests.support.roads import Roads, drive
from tests.support.service import served

ROADS = Roads()
ROADS.way((-700, 0), (0, 0))
ROADS.way((200, 0), (0, 0), oneway="yes", name="Mill Lane")
ROADS.way((200, 0), (900, 0))


def drive_through(project, *vans):
    rows = drive((0, -650, 0), (150, 850, 0))
    fixes = [ROADS.fixes(np.add(rows, [600 * n, 0, 0]), f"van {n}") for n in vans]
    import_fixes(project, pa.concat_tables(fixes))
    refresh(project)


def test_errors_come_with_their_evidence_and_follow_the_active_map(new_project, monkeypatch):
    monkeypatch.setattr(paced, "_PAUSE_PER_S", 0)
    with served(project := new_project()) as client:
        assert "map add" in client.get("/map/errors").json()["detail"]
        project.maps.add(old := ROADS.write(project.folder / "old.osm"))
        assert ask(client, "/map/errors")["features"] == []
        assert "profile bus" in client.get("/map/errors?profile=bus").json()["detail"]

        drive_through(project, 0, 1, 2)
        report = ask(client, "/map/errors")
        (error,) = report["features"]
        evidence = {"kind": "wrong_way", "way_id": 2, "name": "Mill Lane", "vehicles": 3}
        assert error["properties"].items() >= evidence.items()
        assert DAY < error["properties"]["first"] == error["properties"]["last"] - 1_200_000
        assert (error["geometry"]["type"], report["is_openstreetmap"]) == ("LineString", False)

        monkeypatch.setattr(paced, "_PAUSE_PER_S", 10**9)
        new = copy_of(old, project.folder / "new.osm", renumber=True, tags={2: {"oneway": "no"}})
        added = project.maps.add(new)
        drive_through(project, 3)
        assert ask(client, "/map/errors")["features"]
        promotion.promote(project, added)
        report = ask(client, "/map/errors")
        assert (report["features"], report["is_openstreetmap"]) == ([], True)


def test_the_report_is_kept_under_a_live_feed_but_not_across_an_erasure(new_project, monkeypatch):
    def vehicles():
        report = ask(client, "/map/errors")
        return report["features"][0]["properties"]["vehicles"], report["is_stale"], made.call_count

    monkeypatch.setattr(paced, "_PAUSE_PER_S", 10**9)
    (project := new_project()).maps.add(ROADS.write(project.folder / "map.osm"))
    drive_through(project, 0, 1, 2)
    counting = patch.object(map_errors, "map_errors", side_effect=map_errors.map_errors)
    with served(project) as client, counting as made:
        assert vehicles() == vehicles() == (3, False, 1)
        drive_through(project, 3, 4)
        assert vehicles() == (3, True, 1)
        erase(project, "van 0", Period())
        assert vehicles() == (4, False, 2)


def test_the_generated_town_is_not_openstreetmap(town_graph):
    assert not town_graph.has_osm_ids
