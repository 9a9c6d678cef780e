"""A flush over many tiles writes one file, and nobody who asks for a cell can tell."""

import io
import json
import threading
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

from roadlake.archive.avro_files import read_avro
from roadlake.archive.cells import changed_cells, read_cell
from roadlake.archive.committing import thin_out
from roadlake.archive.compaction import compact, sort_into_cells, sorting_is_due
from roadlake.archive.contents import mixed_files
from roadlake.archive.formats import read_checked
from roadlake.archive.reading import fetch_files, list_entries, totals_by_tile
from roadlake.archive.rebuild import rebuild_catalog
from roadlake.archive.rewriting import reindex
from roadlake.base.clock import ALWAYS, Period
from roadlake.errors import DamagedFileError
from roadlake.operations.erasure import erase
from tests.support.archive import (
    archive,
    assert_holds,
    before_writes,
    live_paths,
    lose_catalog,
    numbers_in,
)
from tests.support.projects import gps_message, roadlake

TILES = 20


def spread(numbers):
    """Each number is a vehicle, in the tile of its remainder."""
    return [gps_message(str(n), lon=2.2 + 3 * (n % TILES), seconds=n) for n in numbers]


@pytest.fixture
def flushed(streaming, broker, topic):
    """Three flushes of two records for each tile."""

    def make(layer=None, **settings):
        project = streaming(broker, topic, layer, **settings)
        for first in range(0, 120, 40):
            broker.produce(topic, spread(range(first, first + 40)))
            archive(project)
        return project

    return make


def numbers_by_cell(project):
    layer = project.layer("gps")
    cells = (read_cell(layer, *place) for place in changed_cells(layer, None, ALWAYS))
    paths = ([project.storage.uri(file.path) for file in cell.files] for cell in cells)
    ids = (pq.read_table(some)["vehicle_id"].to_pylist() for some in paths if some)
    return sorted(sorted(map(int, some)) for some in ids)


def by_tile(numbers):
    return sorted([n for n in numbers if n % TILES == tile] for tile in range(TILES))


def test_records_can_be_queried_at_once_and_are_sorted_into_their_cells(flushed, each_catalog):
    project = flushed(**each_catalog)
    layer = project.layer("gps")
    tile = list_entries(layer)[0]["tile"]
    assert len(live_paths(project, "records")) == 3
    assert numbers_by_cell(project) == []

    for _ in range(2):
        assert_holds(project, range(120))
        assert numbers_in(project, f"tile=={tile}") == list(range(0, 120, TILES))
        assert [each["records"] for each in totals_by_tile(layer, 100).values()] == [6] * TILES
        sort_into_cells(layer)

    assert len(live_paths(project, "records")) == TILES
    assert numbers_by_cell(project) == by_tile(range(120))


@pytest.mark.parametrize("file_format", ["parquet", "avro"])
def test_what_is_fetched_for_an_entry_holds_its_records_alone(flushed, file_format):
    layer = flushed({"format": file_format}).layer("gps")
    entries = list_entries(layer, f"tile=={list_entries(layer)[0]['tile']}")

    fetched = dict(fetch_files(layer, [entry["dataHandle"] for entry in entries]))

    assert [(entry["rows"], entry["path"], entry["size"]) for entry in entries] == [
        (2, None, None)
    ] * 3
    read = read_avro if file_format == "avro" else pq.read_table
    tables = [read(pa.BufferReader(content)) for content in fetched.values()]
    found = [int(id) for table in tables for id in table["vehicle_id"].to_pylist()]
    assert sorted(found) == list(range(0, 120, TILES))
    assert all(name.endswith(f".{file_format}") for name in fetched)


def test_the_commands_list_and_fetch_them_and_a_run_leaves_none(flushed):
    project = flushed()

    listed = roadlake(project.folder, "partition", "list", "gps")
    fetched = roadlake(project.folder, "partition", "get", "gps", "--output", "files")
    roadlake(project.folder, "run")
    entries = json.load(
        io.StringIO(roadlake(project.folder, "partition", "list", "gps", "--json").stdout)
    )

    assert "Yet to get a file of their own: 60" in listed.stderr
    assert len(fetched.stdout.split()) == len(list((project.folder / "files").iterdir())) == 60
    assert [len(pq.read_table(entry["path"])) for entry in entries] == [6] * TILES
    assert len(list(project.folder.glob("lake/archive/gps/*/*/manifest.json"))) == TILES


def test_sorting_waits_for_more_and_gives_each_cell_a_new_version(flushed, broker, topic, clock):
    layer = (project := flushed()).layer("gps")
    sort_into_cells(layer, at_once=False)  # A new layer's cells show at once.
    place = changed_cells(layer, None, ALWAYS)[0]
    version = read_cell(layer, *place).version
    broker.produce(topic, spread(range(120, 140)))
    archive(project)

    clock.skip(minutes=29)
    broker.produce(topic, spread(range(140, 160)))
    archive(project)
    assert not sorting_is_due(layer, at_once=False)
    assert read_cell(layer, *place).version == version
    clock.skip(minutes=1)
    sort_into_cells(layer, at_once=False)

    assert read_cell(layer, *place).version == version + 1
    assert numbers_by_cell(project) == by_tile(range(140)), "live windows still read the newest"
    sort_into_cells(layer)
    assert numbers_by_cell(project) == by_tile(range(160))


def test_a_sort_that_loses_some_files_to_another_goes_on_with_the_rest(flushed, new_project):
    project, once = flushed(), threading.Semaphore()
    other = new_project(
        project.folder, **yaml.safe_load((project.folder / "roadlake.yaml").read_text())
    )

    def interfere(_):
        if once.acquire(blocking=False):
            first = other.lake.catalog.rows(mixed_files("gps"))[0]
            thin_out(other.layer("gps"), first, read_checked(other.lake, first))

    with before_writes(project, interfere):
        sort_into_cells(project.layer("gps"))

    assert numbers_by_cell(project) == by_tile(range(120))


def test_a_damaged_mixed_file_holds_up_no_other_and_is_named(flushed):
    layer = (project := flushed()).layer("gps")
    path = Path(project.storage.uri(live_paths(project, "records")[0]))
    sound = path.read_bytes()
    path.write_bytes(sound[:-9])

    sort_into_cells(layer)

    assert sum(map(len, numbers_by_cell(project))) == 80
    assert not sorting_is_due(layer, at_once=True)
    with pytest.raises(DamagedFileError, match=path.name):
        compact(layer)
    path.write_bytes(sound)
    compact(layer)
    assert numbers_by_cell(project) == by_tile(range(120))


@pytest.mark.parametrize("is_sorted_first", [True, False])
def test_an_erasure_leaves_the_others_in_their_cells(flushed, monkeypatch, is_sorted_first):
    project = flushed()
    if not is_sorted_first:  # As when a flush comes in between.
        monkeypatch.setattr("roadlake.operations.erasure.sort_into_cells", lambda _: None)

    erase(project, "45", Period())
    sort_into_cells(project.layer("gps"))

    others = [n for n in range(120) if n != 45]
    assert_holds(project, others)
    assert numbers_by_cell(project) == by_tile(others)
    stored = project.folder.glob("lake/archive/**/*.parquet")
    assert all("45" not in pq.read_table(path)["vehicle_id"].to_pylist() for path in stored)


@pytest.mark.parametrize("is_sorted_first", [True, False])
def test_a_rebuild_finds_them_again(flushed, streaming, broker, topic, is_sorted_first):
    project = flushed()
    if is_sorted_first:
        sort_into_cells(project.layer("gps"))
    lose_catalog(project)

    rebuild_catalog((project := streaming(broker, topic)).unclaimed_lake)
    sort_into_cells(project.layer("gps"))

    assert_holds(project, range(120))
    assert numbers_by_cell(project) == by_tile(range(120))


def test_a_changed_layer_leaves_them_to_reindex(flushed, streaming, broker, topic):
    flushed()
    layer = (project := streaming(broker, topic, {"index": ["time:timewindow:1d"]})).layer("gps")
    assert not sorting_is_due(layer, at_once=True)

    reindex(layer)

    assert numbers_by_cell(project) == [list(range(120))]
