"""Runs that share a window's vehicles, or a topic's partitions, give what one run does."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pyarrow.compute as pc
import pytest

from roadlake.archive.landing import land
from roadlake.archive.progress import shards_to_land
from roadlake.archive.verify import verify
from roadlake.base.clock import Period
from roadlake.base.shards import Shard, shards_of
from roadlake.errors import InputError
from roadlake.lake.catalog.schema import files
from roadlake.lake.files import is_live
from roadlake.operations.erasure import erase
from roadlake.roads.compaction import compact_results
from roadlake.roads.due import Due
from roadlake.roads.results import Results
from roadlake.roads.schema import results, shard_results
from tests.support.archive import incidents
from tests.support.projects import drive, gps_message, import_fixes, refresh

ORDER = [("window_start", "ascending"), ("vehicle_id", "ascending"), ("piece", "ascending")]


def match(project, *shards):
    for shard in shards:
        project.pipeline.run("matched", shard=shard)
    project.pipeline.run("measured")


def outcome(project):
    days = project.result_sets.days(project.result_sets.active(), Period())
    pieces, speeds = project.matches.read().to_arrow(), project.speeds.read().to_arrow()
    totals = {
        name: round(total, 1) for name, total in sum((d.totals for d in days), Counter()).items()
    }
    return pieces.sort_by(ORDER).to_pylist(), speeds.to_pylist(), totals


def unused_files(project):
    with project.lake.catalog.read() as tx:
        live = tx.execute(files.select().where(is_live, files.c.kind.in_(["pieces", "fixes"])))
        return {file.id for file in live} - {row.file_id for row in tx.execute(results.select())}


@pytest.fixture(scope="module")
def fixes(town_graph):
    return drive(town_graph).fixes


@pytest.fixture
def with_fixes(new_project, town):
    def make(fixes, **settings):
        project = new_project(**settings)
        project.maps.add(town)
        import_fixes(project, fixes)
        return project

    return make


@pytest.fixture
def expected(with_fixes, fixes):
    refresh(project := with_fixes(fixes))
    return outcome(project)


@pytest.mark.parametrize("total", [2, 16])  # With 16, some have no vehicle.
def test_a_window_shows_only_once_all_its_shards_are_matched(
    with_fixes, fixes, expected, each_catalog, total
):
    project, (last, *others) = with_fixes(fixes, **each_catalog), shards_of(total)

    match(project, *others)
    assert outcome(project) == ([], [], {})
    assert not Due(project.result_sets, "live", others[0]).days_to_match()
    assert Due(project.result_sets, "live", last).days_to_match()

    match(project, last)
    assert outcome(project) == expected
    assert compact_results(Results(project.lake, project.result_sets.active()), 0) > 0
    assert outcome(project) == expected
    assert not unused_files(project)


def test_fixes_that_come_between_two_shards_are_not_missed(with_fixes, fixes, expected):
    project, (first, second) = with_fixes(fixes[: len(fixes) // 2]), shards_of(2)

    match(project, first)
    import_fixes(project, fixes[len(fixes) // 2 :])
    match(project, second)
    assert outcome(project) != expected
    match(project, first, second)

    assert outcome(project) == expected
    assert not unused_files(project)


@pytest.mark.parametrize("total", [1, 3])
def test_the_number_of_shards_can_change_midway(with_fixes, fixes, expected, total):
    project = with_fixes(fixes)

    match(project, Shard(0, 2), *shards_of(total))
    compact_results(Results(project.lake, project.result_sets.active()), 0)

    assert outcome(project) == expected
    assert not unused_files(project)


def test_an_erased_vehicle_does_not_come_back_from_a_waiting_shard(with_fixes, fixes):
    project, vehicles = with_fixes(fixes), pc.unique(fixes["vehicle_id"]).to_pylist()
    match(project, *shards_of(16)[1:])

    erase(project, vehicles[0], Period())
    match(project, Shard(0, 16))

    assert {piece["vehicle_id"] for piece in outcome(project)[0]} == set(vehicles[1:])
    with project.lake.catalog.read() as tx:
        assert not tx.execute(shard_results.select()).all()


def test_shards_land_each_record_once_from_the_first_commit_on_and_after_a_new_topic(
    new_project, apache, each_catalog
):
    topic = apache.new_topic()
    settings = {"kafka": apache.settings, "layers": {"gps": {"topic": topic}}, **each_catalog}
    project = new_project(**settings)
    copies = {shard: new_project(project.folder, **settings) for shard in shards_of(3)}

    def land_one(shard):
        return land(copies[shard].layer("gps"), copies[shard].kafka, shard=shard).rows

    def land_all(first, count):
        apache.produce(topic, [gps_message(seconds=n) for n in range(first, first + count)])
        with ThreadPoolExecutor(3) as pool:
            return list(pool.map(land_one, copies))

    assert project.id
    assert land_all(0, 80) == [40, 20, 20]
    apache.delete_topic(topic)
    apache.new_topic(topic)
    assert land_all(80, 40) == [20, 10, 10]

    assert len(project.query("gps").to_arrow()) == 120
    assert len(incidents(project)) == 1
    assert not verify(project.lake).problems


def test_only_shards_with_new_records_are_due(new_project, broker):
    topic = broker.new_topic()
    project = new_project(kafka=broker.settings, layers={"gps": {"topic": topic}})
    layer, kafka = project.layer("gps"), project.kafka
    assert len(shards_to_land(layer, kafka, False, 6)) == 4
    land(layer, kafka, shard=Shard(5, 6))

    broker.produce(topic, [gps_message()], partition=3)

    assert shards_to_land(layer, kafka, False, 2) == [Shard(1, 2)]


@pytest.mark.parametrize("text", ["0/4", "5/4", "2", "a/b", "-1/2", ""])
def test_a_shard_that_is_none_is_refused(text):
    with pytest.raises(InputError, match="like 1/4"):
        Shard.parse(text)
