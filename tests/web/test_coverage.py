"""The map page's view of where the archive has records."""

from unittest.mock import patch

import mercantile
import pyarrow as pa
import pytest

from roadlake.archive import whereabouts
from roadlake.base import paced
from roadlake.base.clock import HOUR_MS, Period, to_ms
from roadlake.base.fixes import FIXES
from roadlake.operations.erasure import erase
from roadlake.operations.upkeep import compact_files
from tests.support.archive import archive
from tests.support.gtfs import gtfs_feed, position
from tests.support.lookups import ask
from tests.support.projects import LAST_WEEK, gps_message, import_file, import_fixes
from tests.support.service import served

START = to_ms(LAST_WEEK)
HOURLY = "time:timewindow:3600000"


def add(project, counts, hours=1):
    """By longitude, how many fixes there are in each hour."""
    fixes = [
        {
            "vehicle_id": f"at {lon}",
            "lon": lon,
            "lat": 54.8,
            "timestamp": START + hour * HOUR_MS + n,
        }
        for hour in range(hours)
        for lon, count in counts.items()
        for n in range(count)
    ]
    import_fixes(project, pa.Table.from_pylist(fixes, FIXES))


def tile(lon, zoom=16):
    return "{0.z}/{0.x}/{0.y}".format(mercantile.tile(lon, 54.8, zoom))


def coverage(client):
    found = ask(client, "/map/coverage", layer="gps")
    tiles = [each["properties"] for each in found["features"]]
    return found | {"records": {each["tile"]: each["records"] for each in tiles}}


@pytest.fixture(autouse=True)
def no_pause(monkeypatch):
    monkeypatch.setattr(paced, "_PAUSE_PER_S", 0)


@pytest.fixture
def streamed(new_project, broker):
    def make(**layer):
        topic = broker.new_topic("gps")
        project = new_project(kafka=broker.settings, layers={"gps": {"topic": topic} | layer})

        def send(*messages):
            broker.produce(topic, messages, partition=0)
            archive(project)

        return project, send

    return make


@pytest.mark.parametrize("index", [["tile:xyz:8"], [], ["tile:xyz:16"], ["tile:xyz:0"]])
def test_a_city_is_many_tiles_whatever_the_index(new_project, index):
    with served(project := new_project(layers={"gps": {"index": [HOURLY, *index]}})) as client:
        found = coverage(client)
        assert (found["records"], found["bounds"]) == ({}, None)
        assert found["total"] == {"records": 0, "files": 0, "bytes": 0, "first": None, "last": None}

        add(project, {2.0: 300, 2.1: 100}, hours=2)
        add(project, {40.0: 1})
        found = coverage(client)

    assert found["records"] == {tile(2.0): 600, tile(2.1): 200, tile(40.0): 1}
    assert not found["is_estimate"]
    assert found["bounds"] == pytest.approx([2.0, 54.8, 2.1, 54.8], abs=0.006)
    stored = [path.stat().st_size for path in project.folder.glob("lake/archive/**/*.parquet")]
    total = {"records": 801, "files": len(stored), "bytes": sum(stored)}
    assert found["total"] == total | {"first": START, "last": START + HOUR_MS}


def test_a_long_history_is_sampled_and_no_region_is_lost(new_project, each_catalog, monkeypatch):
    monkeypatch.setattr(whereabouts, "_SAMPLE_FILES", 4)
    add(project := new_project(**each_catalog), {2.0: 30, 2.1: 10}, hours=20)
    add(project, {40.0: 1})
    compact_files(project)

    counting = patch.object(whereabouts, "read_table", side_effect=whereabouts.read_table)
    with served(project) as client, counting as read:
        assert (found := coverage(client)) == coverage(client)

    assert found["records"] == {tile(2.0): 600, tile(2.1): 200, tile(40.0): 1}
    assert (found["is_estimate"], read.call_count) == (True, 4)


def test_tiles_are_coarser_where_they_would_be_too_many(new_project):
    def records(**limits):
        with patch.multiple(whereabouts, **limits), served(project) as client:
            return coverage(client)["records"]

    add(project := new_project(), {2.0: 3, 2.1: 1, 3.5: 1})

    assert records(_MOST_TILES=2) == {tile(2.0, 11): 4, tile(3.5, 11): 1}
    assert records(_MOST_TILES=1) == {"6/32/20": 5}
    assert records(_MOST_REFINED=1) == {tile(2.0): 3, tile(2.1): 1, "8/130/81": 1}


def test_a_damaged_file_leaves_its_own_tile_coarse(new_project):
    add(project := new_project(), {2.0: 3, 3.5: 1})
    next(project.folder.glob("lake/archive/gps/*/8-130-81/*.parquet")).write_bytes(b"damaged")

    with served(project) as client:
        assert coverage(client)["records"] == {tile(2.0): 3, "8/130/81": 1}


def test_it_follows_records_that_are_in_no_cell_yet_and_erasures(streamed, monkeypatch):
    project, send = streamed()
    with served(project) as client:
        assert coverage(client)["records"] == {}
        monkeypatch.setattr(paced, "_PAUSE_PER_S", 10**9)
        counts = {10.0 * n: n for n in range(1, 7)}
        send(*(gps_message(f"at {x}", x, seconds=s) for x in counts for s in range(counts[x])))
        found = coverage(client)
        assert found["records"] == {tile(lon): count for lon, count in counts.items()}
        assert found["total"]["files"] == 1

        erase(project, "at 60.0", Period())
        assert coverage(client)["records"].keys() == found["records"].keys() - {tile(60.0)}


def test_a_feed_counts_once_in_each_tile_that_it_touches(new_project):
    index = [HOURLY, "tile:heretile:8"]
    project = new_project(layers={"gps": {"codec": "gtfs-rt", "index": index}})
    buses = (position(f"bus {n}", lon=lon) for n, lon in enumerate((2.0, 2.0, 2.1, 40.0)))
    (path := project.folder / "feed.pb").write_bytes(gtfs_feed(*buses))
    import_file(project, path)

    with served(project) as client:
        found = coverage(client)

    assert (list(found["records"].values()), found["total"]["records"]) == ([1, 1, 1], 1)
    assert found["bounds"] == pytest.approx([2.0, 54.75, 40.0, 54.75], abs=0.006)


def test_a_layer_without_positions_has_its_total(streamed):
    project, send = streamed(codec="json", index=[HOURLY], fields={"timestamp": "at"})
    send(b'{"at": %d, "door": "open"}' % START)

    with served(project) as client:
        found = coverage(client)

    assert (found["records"], found["bounds"], found["total"]["records"]) == ({}, None, 1)
