"""The map page's search for vehicles, and its view of one vehicle's day."""

import json
import os
import sys
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pytest

from roadlake.archive.expiry import expire
from roadlake.base.clock import DAY_MS, HOUR_MS, Period, to_ms
from roadlake.matching.kernels.records import REASONS
from roadlake.operations import erasure, promotion
from roadlake.operations.upkeep import compact_files, expire_matches
from roadlake.roads import vehicle_day, vehicle_search
from roadlake.web.access import project_token
from tests.support import needs
from tests.support.disks import read_only
from tests.support.gtfs import gtfs_feed, position
from tests.support.lookups import DAY, ask, day_of, ids_of
from tests.support.map_edits import copy_of
from tests.support.nginx import behind_nginx
from tests.support.projects import LAST_WEEK, import_file, import_fixes
from tests.support.roads import Roads, drive
from tests.support.service import served

ROADS = Roads()
ROADS.way(*((east, 0) for east in range(0, 3001, 500)), name="High Street")
NOON_S = 12 * 3600
NOTHING = {"trips": [], "stops": [], "paths": [], "bounds": None}


def errand(vehicle="van", at_s=NOON_S, north_m=4):
    """A kilometre, a stop of ten minutes, and another kilometre: 161 fixes."""
    waypoints = (0, 100, north_m), (100, 1100, north_m), (700, 1100, north_m), (800, 2100, north_m)
    return ROADS.fixes(np.add(drive(*waypoints), [at_s, 0, 0]), vehicle)


def refresh(project):
    for view in project.by_profile():
        view.pipeline.catch_up()
        view.pipeline.trips.run()


def is_empty(day):
    return day.items() >= NOTHING.items() and day["fixes"]["time"] == []


@pytest.fixture(autouse=True)
def no_token(monkeypatch):
    monkeypatch.delenv("ROADLAKE_TOKEN", raising=False)


@pytest.fixture
def filled(new_project):
    def make(*fixes, **settings):
        (project := new_project(**settings)).maps.add(ROADS.write(project.folder / "map.osm"))
        import_fixes(project, pa.concat_tables(fixes))
        refresh(project)
        return project

    return make


@pytest.fixture
def only_matched_are_searched(monkeypatch):
    monkeypatch.setattr(vehicle_search, "_NEWEST_FIXES", 0)


def test_a_day_has_the_trips_the_stop_and_each_fix_beside_its_match(filled, each_catalog):
    # Of the same time as a sound fix, and one on either side of it in the matcher's order.
    wild = ROADS.fixes([(NOON_S + 20, -900_000, 0), (NOON_S + 40, 900_000, 0)])
    lone = ROADS.fixes([(20 * 3600, 500_000, 0)])
    others = errand("van 2"), errand(at_s=NOON_S + 86_400)
    project = filled(errand(), errand()[:9], wild, lone, *others, **each_catalog)
    with served(project) as client:
        day = day_of(client, "van")
        compact_files(project)
        assert day_of(client, "van") == day

    fixes = pa.table(day["fixes"]).to_pandas()
    assert len(fixes) == 164 and fixes["time"].is_monotonic_increasing
    is_far = (fixes["lon"] - 11.5).abs() > 1
    assert fixes["reason"].notna().tolist() == fixes["snapped_lon"].isna().tolist() == list(is_far)
    assert fixes["reason"].iloc[-1] == "outside_map"
    assert set(filter(None, REASONS)) < day["reasons"].keys()
    near = fixes[~is_far]
    assert np.abs(near["lon"] - near["snapped_lon"]).max() < 1e-4
    assert (111_200 * (near["lat"] - near["snapped_lat"])).to_list() == [
        pytest.approx(4, 0.1)
    ] * 161

    (first, second), stop = day["trips"][:2], day["stops"][0]
    assert (first["start"], first["end"], stop["end"]) == (
        DAY + 1000 * NOON_S,
        stop["start"],
        second["start"],
    )
    assert [first["matched_m"], stop["duration_s"]] == pytest.approx([1000, 600], rel=0.1)
    line = np.vstack([path["coordinates"] for path in day["paths"]])
    assert line[[0, -1], 0] == pytest.approx(near["snapped_lon"].iloc[[0, -1]], abs=1e-5)
    assert day["bounds"][::2] == pytest.approx([near["lon"].min(), near["lon"].max()])


def test_a_trip_across_midnight_is_in_both_days_and_a_fix_in_one(filled):
    with served(filled(errand(at_s=86_400 - 50))) as client:
        before, after = (day_of(client, "van", d, d + DAY_MS) for d in (DAY, DAY + DAY_MS))
        within = day_of(client, "van", DAY + DAY_MS + 4_999, DAY + DAY_MS + 15_000)

    assert [len(day["fixes"]["time"]) for day in (before, after)] == [10, 151]
    assert before["trips"] == after["trips"][:1] == within["trips"] != []
    assert (len(before["stops"]), len(after["stops"])) == (0, 1)
    assert (within["fixes"]["reason"], len(within["paths"])) == ([None, None], 1)


def test_fixes_show_before_there_is_a_map_or_a_run(new_project):
    with served(project := new_project()) as client:
        assert ids_of(client) == [] and is_empty(day_of(client, "van"))
        import_fixes(project, errand())
        assert ask(client, "/map/vehicles") == [
            {"vehicle_id": "van", "last": DAY + 1000 * (NOON_S + 800)}
        ]
        assert day_of(client, "van")["fixes"]["reason"] == ["waiting"] * 161

        project.maps.add(ROADS.write(project.folder / "map.osm"))
        refresh(project)
        import_fixes(project, ROADS.fixes([(NOON_S + 7, 170, 4)]))
        assert day_of(client, "van")["fixes"]["reason"] == [None, None, "waiting", *[None] * 159]


def test_paths_and_trips_outlive_the_fixes_until_their_own_ttl(filled, clock):
    project = filled(errand(), layers={"gps": {"ttl": "2 days"}}, matching={"ttl": "3 days"})
    with served(project) as client:
        whole = day_of(client, "van")
        clock.skip(days=3)
        expire(project.layer("gps"))
        day = day_of(client, "van")
        assert (day["fixes"]["time"], day["paths"]) == ([], whole["paths"])
        assert (day["trips"], ids_of(client)) == (whole["trips"], ["van"])
        assert day["bounds"] == pytest.approx(whole["bounds"], abs=1e-3)

        assert expire_matches(project)
        assert ids_of(client) == [] and is_empty(day_of(client, "van"))

        import_fixes(project, ROADS.fixes([(NOON_S + 7, 170, 4)]))
        assert day_of(client, "van")["fixes"]["reason"] == ["too_late"]


def test_each_part_of_a_day_lies_on_the_map_that_serves_it(filled):
    project = filled(errand(at_s=80_000), errand(at_s=90_000))
    old, new = project.folder / "map.osm", project.folder / "new.osm"
    copy_of(old, new, move=lambda _: (0, 0.0001))
    added = project.maps.add(new, since=DAY + DAY_MS)
    refresh(project)
    promotion.promote(project, added)

    with served(project) as client:
        day = day_of(client, "van", DAY + 12 * HOUR_MS, DAY + 36 * HOUR_MS)

    assert np.round(day["fixes"]["snapped_lat"], 4).tolist() == [48.1] * 161 + [48.1001] * 161
    assert {
        (path["end"] > DAY + DAY_MS, round(lat, 4))
        for path in day["paths"]
        for _, lat in path["coordinates"]
    } == {(False, 48.1), (True, 48.1001)}


def test_each_profile_has_its_own_vehicles(new_project):
    project = new_project(layers={"gps": {"fields": {"profile": "kind"}}})
    project.maps.add(ROADS.write(project.folder / "map.osm"))
    rows = [
        {"vehicle_id": kind, "kind": kind, "lon": fix["lon"], "lat": fix["lat"]}
        | {"timestamp": fix["timestamp"].isoformat()}
        for kind in ("car", "bus")
        for fix in errand().to_pylist()
    ]
    (path := project.folder / "all.jsonl").write_text("\n".join(map(json.dumps, rows)))
    import_file(project, path)
    refresh(project)

    with served(project) as client:
        found = [ids_of(client, profile=profile) for profile in ("car", "bus", "bike")]
        assert found == [["car"], ["bus"], []]
        assert day_of(client, "bus", profile="bus")["fixes"]["reason"] == [None] * 161
        assert is_empty(day_of(client, "bus"))


def test_a_bus_is_found_in_feeds_that_repeat_its_position(new_project):
    project = new_project(layers={"gps": {"codec": "gtfs-rt"}})
    for seconds in (30, 60):
        feed = gtfs_feed(position("bus-1"), position("bus-2", seconds), seconds=seconds)
        (path := project.folder / f"{seconds}.pb").write_bytes(feed)
        import_file(project, path)

    with served(project) as client:
        assert ids_of(client, profile="bus") == ["bus-2", "bus-1"]
        day = day_of(client, "bus-1", start := to_ms(LAST_WEEK), start + HOUR_MS, profile="bus")
        assert day["fixes"]["time"] == [start]


@pytest.mark.usefixtures("only_matched_are_searched")
def test_ids_are_text_and_the_best_fit_comes_before_the_newest(filled):
    odd = ["a/b?c=1&d#e", "50% + 'x' \"y\" z", "<img src>", "Ünï 車 🚌", ".*", "007", "x\\y;z,(w)"]
    vans = ["van", "VAN", "van 1", "a van", *(f"the van {n}" for n in range(6))]
    newer = (errand(id, NOON_S + 86_400 * n)[:9] for n, id in enumerate(vans))
    with served(filled(*(errand(id, -400 * 86_400)[:9] for id in odd), *newer)) as client:
        assert ids_of(client, "van") == [*vans[:3], *vans[:4:-1]]
        assert ids_of(client) == vans[:1:-1]
        assert ids_of(client, " üNÏ ") == ["Ünï 車 🚌"]
        for id in odd:
            assert ids_of(client, id) == [id]
            day = day_of(client, id, DAY - 400 * DAY_MS, DAY - 399 * DAY_MS)
            assert day["fixes"]["reason"] == [None] * 9
        assert is_empty(day_of(client, "7", DAY - 400 * DAY_MS, DAY - 399 * DAY_MS))


@pytest.mark.usefixtures("only_matched_are_searched")
def test_the_search_reads_only_the_days_that_changed(filled):
    project = filled(*(errand("van", NOON_S + 86_400 * n) for n in range(3)))
    counting = patch.object(vehicle_search, "read_rows", side_effect=vehicle_search.read_rows)
    with served(project) as client, counting as read:
        assert (ids_of(client), ids_of(client), read.call_count) == (["van"], ["van"], 3)
        import_fixes(project, errand("new", 2 * 86_400))
        refresh(project)
        assert (ids_of(client), read.call_count) == (["van", "new"], 4)


def test_an_erased_vehicle_is_in_no_answer_even_before_the_erasure_ends(filled):
    project = filled(errand(), errand(at_s=NOON_S + 86_400), errand("other"))
    with served(project) as client:
        first_day = day_of(client, "van")["fixes"]
        assert ids_of(client) == ["van", "other"]

        erasure.erase(project, "van", Period(DAY + DAY_MS))
        (found,) = ask(client, "/map/vehicles", "van")
        assert found["last"] == first_day["time"][-1]
        assert is_empty(day_of(client, "van", DAY + DAY_MS, DAY + 2 * DAY_MS))
        assert day_of(client, "van")["fixes"] == first_day

        with patch.object(erasure, "_carry_out", side_effect=OSError), pytest.raises(OSError):
            erasure.erase(project, "van", Period())
        assert ids_of(client) == ["other"] and is_empty(day_of(client, "van"))
        erasure.clear(project)
        assert ids_of(client) == ["other"] and is_empty(day_of(client, "van"))
        assert len(day_of(client, "other")["trips"]) == 2


def test_too_much_is_refused_in_words_and_no_answer_is_stored(filled, monkeypatch):
    def get(text="van", hours=26):
        period = {"since": DAY, "until": DAY + hours * HOUR_MS}
        return client.get("/map/vehicles/day", params=period, headers={"Roadlake-Text": text})

    with served(filled(errand())) as client:
        replies = get(), client.get("/map/vehicles")
        assert [reply.headers["Cache-Control"] for reply in replies] == ["no-store"] * 2
        monkeypatch.setattr(vehicle_day, "MOST_FIXES", 160)
        refused = {"26 hours": get(hours=27), "end after": get(hours=0), "Name": get("")}
        for words, reply in (refused | {"over 160 fixes": get()}).items():
            assert (reply.status_code, words in reply.json()["detail"]) == (400, True)


def test_another_account_needs_the_token_for_vehicles_but_not_for_streets(filled):
    if os.geteuid() != 0:
        needs.missing("root, to run nginx as another user")
    unseen = 'proxy_http_version 1.1; proxy_set_header Connection "";'
    project = filled(errand())
    with served(project) as service, behind_nginx(service.base_url, unseen) as proxy:
        for path in ("/map/vehicles", "/map/vehicles/", "/map/%76ehicles", "/map/vehicles/day"):
            assert proxy.get(path).status_code == 401
        assert ask(proxy, "/map/search", "high")["streets"]

        proxy.auth = "anyone", project_token(project)
        assert ids_of(proxy) == ["van"] and day_of(proxy, "van")["trips"]


READ = """
import roadlake, sys
from tests.support.lookups import ask, day_of, ids_of
from tests.support.service import served

with roadlake.open(sys.argv[1]) as project, served(project) as client:
    print(ids_of(client), len(day_of(client, "van")["trips"]))
    print(ask(client, "/map/search", "high")["streets"][0]["name"])
    print(ask(client, "/map/errors")["features"])
    print(ask(client, "/map/coverage", layer="gps")["total"]["records"])
"""


def test_a_read_only_copy_answers_all_look_ups(filled):
    with filled(errand()) as project:
        pass  # A backup is of a closed catalog.

    done = read_only(
        project.folder, sys.executable, "-c", READ, project.folder, cwd=needs.REPOSITORY
    )

    assert done.stdout.splitlines() == ["['van'] 2", "High Street", "[]", "161"], done.stderr
