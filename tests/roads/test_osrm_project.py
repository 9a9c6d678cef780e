"""A project on OSRM, through outages and map changes."""

from itertools import count

import pyarrow.compute as pc
import pytest

from platform_defs.instance import open_instance
from roadlake.errors import InputError
from roadlake.matching.osrm import server
from roadlake.matching.tables import Matches
from roadlake.operations import promotion
from roadlake.operations.doctor import examine
from roadlake.operations.status import status
from roadlake.roads.matches import stored_matches
from roadlake.roads.result_files import by_window
from roadlake.roads.results import Results
from roadlake.roads.windows import end_waits
from tests.support import roads
from tests.support.dagster import Daemon
from tests.support.osrm import running_osrm
from tests.support.osrm_faults import gateway, process_of
from tests.support.projects import drive, import_fixes, refresh, roadlake


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    monkeypatch.setattr(server, "_TRIES", 3)
    monkeypatch.setattr(server, "_FIRST_WAIT_S", 0.01)


@pytest.fixture(scope="module")
def url(town):
    with running_osrm(town) as url:
        yield url


@pytest.fixture
def on_osrm(new_project):
    def make(url, source=None, fixes=None, **settings):
        project = new_project(matching={"engine": "osrm", "url": url}, **settings)
        if source:
            project.maps.add(source)
            import_fixes(project, fixes)
        return project

    return make


def stored(project):
    active = project.result_sets.require_active()
    starts = list(Results(project.lake, active).totals_by_window())
    tables = stored_matches(project.lake, active, starts)._asdict()
    return Matches(*(by_window(kind, table) for kind, table in tables.items()))


def failed_traces(project):
    failed = stored(project).fixes.filter(pc.field("reason") == "failed")
    return len(failed.group_by(["window_start", "vehicle_id"]).aggregate([]))


def speeds(project):
    order = [("window_start", "ascending"), ("segment", "ascending")]
    return project.speeds.read().to_arrow().sort_by(order)


@pytest.mark.parametrize(
    ("fate", "each_catalog"),
    [("kill", "postgresql"), ("suspend", "sqlite")],
    indirect=["each_catalog"],
)
def test_losing_osrm_in_mid_run_loses_nothing(
    on_osrm, url, town, town_graph, clock, each_catalog, monkeypatch, fate
):
    fixes = drive(town_graph).fixes
    refresh(undisturbed := on_osrm(url, town, fixes))
    calls, match = count(), server.OsrmServer.match
    with running_osrm(town) as doomed, monkeypatch.context() as patch:

        def dying(*arguments):
            if next(calls) == 20:
                getattr(process_of(doomed), fate)()
            return match(*arguments)

        patch.setattr(server.OsrmServer, "match", dying)
        patch.setattr(server, "_TIMEOUT_S", 2)
        patch.setattr(server, "_PROBE_TIMEOUT_S", 1)
        refresh(project := on_osrm(doomed, town, fixes, **each_catalog))
        (wait,) = status(project)["retries"]
        assert wait["failed_traces"] == (failed := failed_traces(project)) > 0
        assert 0 < len(speeds(project)) < len(speeds(undisturbed))

        clock.skip(minutes=1)
        assert refresh(project) == [0, 0, 0]
        assert "OSRM at 127.0.0.1" in status(project)["retries"][0]["message"]

    with gateway(url) as front:
        project = on_osrm(front.url, folder=project.folder, **each_catalog)
        assert refresh(project) == [0, 0, 0]
        clock.skip(minutes=1)
        refresh(project)
    assert len(front.matches) == failed
    assert stored(project).pieces.sort_by("window_start") == stored(undisturbed).pieces
    assert speeds(project) == speeds(undisturbed)
    assert (status(project)["retries"], status(project)["windows_waiting"]) == ([], 0)


def test_sensors_try_a_failed_trace_again_at_longer_and_longer_waits(
    on_osrm, url, town, town_graph, clock
):
    with gateway(url) as front:
        front.refuses = lambda path: path in front.matches[:1]
        project = on_osrm(front.url, town, drive(town_graph, 5).fixes)
        clock.skip(hours=-1)  # The sensors go by the real time, for which this wait is over.
        refresh(project)
        tries = []
        for _ in range(7):
            clock.skip(seconds=16)
            tries.append(refresh(project)[0])
        assert (tries, failed_traces(project)) == ([1, 0, 1, 0, 0, 0, 1], 1)

        with open_instance(project) as instance:
            daemon = Daemon(project, instance)
            assert len(daemon.settle("due_windows")) == 1
            assert failed_traces(project) == 1

            with project.lake.catalog.write() as tx:
                end_waits(tx)
            front.refuses = lambda _: False
            assert len(daemon.settle("due_windows")) == 1
    assert failed_traces(project) == 0


def test_late_fixes_are_matched_along_with_a_failed_trace(on_osrm, url, town, town_graph):
    fixes = drive(town_graph, 5).fixes
    is_late = pc.field("vehicle_id") == fixes["vehicle_id"][0]
    with gateway(url) as front:
        front.refuses = lambda path: path in front.matches[:1]
        refresh(project := on_osrm(front.url, town, fixes.filter(~is_late)))
        front.refuses = lambda _: False
        import_fixes(project, fixes.filter(is_late))
        refresh(project)
    refresh(undisturbed := on_osrm(url, town, fixes))
    assert stored(project) == stored(undisturbed)


def streets(*shortcuts):
    grid = roads.street_grid(blocks=12)
    for shortcut in shortcuts:
        grid.way(*shortcut)
    return grid


def diagonal(start_s=0):
    trip = roads.drive((0, 0, 200), (20, 200, 200), (50, 400, 400), (70, 600, 400))
    trip[:, 0] += start_s
    return streets().fixes(trip)


def test_a_wrong_map_stores_nothing_and_is_reported(on_osrm, url, tmp_path):
    project = on_osrm(url, streets().write(tmp_path / "grid.osm"), diagonal())
    assert "serves a different map" in roadlake(project.folder, "run", succeeds=False).stderr
    assert "Matching waits on the active map" in roadlake(project.folder, "status").stderr
    assert status(project)["results"]["fixes"] == 0
    assert status(project)["layers"]["gps"]["rows"] == len(diagonal())
    (finding,) = (each for each in examine(project) if each.subject == "osrm")
    assert finding.verdict == "failed"


def test_a_map_change_waits_for_its_server_and_stops_nothing(on_osrm, tmp_path, clock):
    old = streets().write(tmp_path / "old.osm")
    new = streets(((200, 200), (400, 400))).write(tmp_path / "new.osm")
    with running_osrm(old) as old_url, running_osrm(new) as new_url, gateway(old_url) as front:
        refresh(project := on_osrm(front.url, old, diagonal()))
        added = project.maps.add(new)
        import_fixes(project, diagonal(start_s=3600))
        refresh(project)
        (wait,) = status(project)["retries"]
        assert (wait["map_id"], wait["windows"]) == (added.id, 2)
        assert "serves a different map" in wait["message"]
        assert len(set(speeds(project)["window_start"].to_pylist())) == 2
        with pytest.raises(InputError, match="yet to be matched"):
            promotion.promote(project, added)

        front.target = new_url
        clock.skip(minutes=1)
        refresh(project)
        assert promotion.promote(project, added)
    assert stored(project).fixes["reason"].null_count == 2 * len(diagonal())
    assert stored(project).pieces["distance_m"].to_pylist() == [pytest.approx(683, abs=5)] * 2


def test_a_failed_trace_is_not_carried_over_and_holds_up_no_map_for_ever(on_osrm, tmp_path, clock):
    old = streets().write(tmp_path / "old.osm")
    new = streets(((2000, 2000), (2200, 2200))).write(tmp_path / "new.osm")
    with running_osrm(new) as url, gateway(url) as front:
        refresh(project := on_osrm(front.url, old, diagonal()))
        front.refuses = lambda path: "timestamps" in path
        import_fixes(project, diagonal(start_s=86_400))
        refresh(project)
        added = project.maps.add(new)
        refresh(project)
        assert [wait["failed_traces"] for wait in status(project)["retries"]] == [1, 1]
        with pytest.raises(InputError, match="yet to be matched"):
            promotion.promote(project, added)

        for _ in range(2):
            clock.skip(hours=1)
            refresh(project)
        assert promotion.promote(project, added)
        assert failed_traces(project) == 1
        front.refuses = lambda _: False
        clock.skip(hours=1)
        project.pipeline.run("matched")
    assert failed_traces(project) == 0
