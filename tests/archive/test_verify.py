"""`verify` fails for each way in which records can repeat or go missing."""

from pathlib import Path
from unittest.mock import patch

import pytest

from roadlake.archive import landing
from roadlake.archive.committing import commit, new_batch
from roadlake.archive.compaction import compact
from roadlake.archive.contents import contents_in
from roadlake.archive.expiry import expire
from roadlake.archive.formats import read_table
from roadlake.archive.repair import repair
from roadlake.archive.rewriting import reindex
from roadlake.archive.schema import positions
from roadlake.archive.verify import verify
from roadlake.base.clock import Period, to_ms
from roadlake.lake.catalog.schema import files
from roadlake.operations import erasure
from roadlake.streams import consuming
from tests.support.archive import (
    archive,
    assert_holds,
    incidents,
    lose_catalog,
    numbered,
    numbers_in,
    set_aside,
)
from tests.support.projects import LAST_WEEK, gps_message, roadlake


def problems(project):
    verdict = verify(project.lake, [(project.layer("gps"), project.kafka)])
    assert verdict.unchecked == []
    return "\n".join(verdict.problems)


def change_position(project, **values):
    with project.lake.catalog.write() as tx:
        tx.execute(positions.update().filter_by(partition=0).values(values))


def archive_partition_again(project):
    """As roadlake 0.1 did when it took a lost reply for a new topic."""
    stored = landing.stored_progress(layer := project.layer("gps"))
    topic = landing.describe_topic(project.kafka, stored.source.name)
    again = landing.new_generation(stored, stored.source.name, topic, stored.starts | {0: 0})
    with (
        patch.object(consuming, "resume", return_value=(again, topic)),
        patch.object(landing, "without_repeats", lambda _, __, placed: placed),
    ):
        landing.land(layer, project.kafka)


@pytest.mark.parametrize(
    "layer",
    [{}, {"format": "avro"}, {"index": ["time:timewindow:30min", "tile:xyz:8"]}],
    ids=["parquet", "avro", "mixed files"],
)
def test_records_that_later_generations_repeat_are_found_and_removed(
    streaming, broker, topic, layer, each_catalog
):
    twice = numbered([0])
    broker.produce(topic, [*twice, *twice, b"junk"], partition=0, timestamp=to_ms(LAST_WEEK))
    broker.produce(topic, numbered(range(1, 101)))
    archive(project := streaming(broker, topic, layer, **each_catalog))
    archive_partition_again(project)
    compact(project.layer("gps"))
    broker.produce(topic, numbered(range(101, 121)))
    archive_partition_again(project)

    assert (
        "56 records are stored again" in roadlake(project.folder, "verify", succeeds=False).stdout
    )
    assert "Removed 56 " in roadlake(project.folder, "verify", "--repair").stdout

    assert_holds(project, [0, *range(121)])
    assert len(set_aside(project)) == 1
    assert problems(project) == ""


def test_records_that_were_passed_over_are_found_and_archived(streaming, broker, topic):
    broker.produce(topic, numbered(range(40)))
    archive(project := streaming(broker, topic))
    broker.produce(topic, [*numbered(range(40, 50)), b"junk"], partition=0)
    change_position(project, next_offset=21, checkpoints=[])
    broker.produce(topic, numbered(range(50, 60)))
    archive(project)

    assert "partition 0: 11 records of the topic were passed over" in problems(project)
    assert "archived 11 " in roadlake(project.folder, "verify", "--repair").stdout

    assert_holds(project, range(60))
    assert (problems(project), len(set_aside(project))) == ("", 1)
    lose_catalog(project)
    roadlake(project.folder, "verify", "--rebuild")
    assert_holds(streaming(broker, topic), range(60))


def test_a_negative_offset_in_the_catalog_is_not_believed(streaming, broker, topic):
    archive(project := streaming(broker, topic))
    change_position(project, next_offset=-1001)
    broker.produce(topic, numbered(range(40)))

    archive(project)

    assert_holds(project, range(40))
    assert incidents(project) == []


def test_erased_and_expired_records_are_not_missed(streaming, broker, topic, clock):
    broker.produce(topic, numbered(range(20)))
    archive(project := streaming(broker, topic, {"ttl": "2 days"}))
    clock.skip(days=3)
    broker.produce(topic, numbered(range(20, 40)), timestamp=clock())
    archive(project)
    assert expire(project.layer("gps")) == 20
    roadlake(project.folder, "erase", "--vehicle", "33", "--yes")

    assert problems(project) == ""
    assert len(numbers_in(project)) == 19


@pytest.mark.parametrize("has_markers", [False, True])
@pytest.mark.parametrize("removal", ["erasure", "expiry"])
def test_other_settings_do_not_bring_back_what_was_removed(
    streaming, apache, clock, removal, has_markers
):
    topic, values = apache.new_topic(), [gps_message(f"van-{n % 2}", trip=n) for n in range(10)]
    apache.transact(topic, values, "commit") if has_markers else apache.produce(topic, values)
    archive(project := streaming(apache, topic, {"ttl": "1 h"}))
    if removal == "erasure":
        erasure.erase(project, "van-0", Period())
        project = streaming(apache, topic, {"fields": {"vehicle_id": "trip"}})
        reindex(project.layer("gps"))
    else:
        clock.skip(days=1)
        assert expire(project.layer("gps")) == 10
        project = streaming(apache, topic)

    done, verdict = repair(project.lake, project.layers, [(project.layer("gps"), project.kafka)])

    assert (done.restored, verdict.problems, len(verdict.unchecked)) == (0, [], has_markers)
    assert numbers_in(project) == ([1, 3, 5, 7, 9] if removal == "erasure" else [])


def test_records_that_were_passed_over_are_told_from_erased_ones(streaming, broker, topic):
    broker.produce(topic, numbered(range(10)), partition=0)
    archive(project := streaming(broker, topic))
    erasure.erase(project, "3", Period())
    broker.produce(topic, numbered(range(10, 20)), partition=0)
    change_position(project, next_offset=15, checkpoints=[])
    archive(project)

    assert "5 records of the topic were passed over" in problems(project)
    repair(project.lake, project.layers, [(project.layer("gps"), project.kafka)])

    assert_holds(project, set(range(20)) - {3})


def first_file(project):
    with project.lake.catalog.read() as tx:
        file = tx.execute(project.layer("gps").live_files("records")).one()
    return Path(project.storage.uri(file.path))


def test_a_repair_keeps_a_repeat_whose_first_copy_is_damaged(streaming, broker, topic):
    broker.produce(topic, numbered([0, 6, 12]), partition=0)
    archive(project := streaming(broker, topic))
    content = bytearray((path := first_file(project)).read_bytes())
    archive_partition_again(project)
    content[30] ^= 1  # In the first column, which repeats are not compared by.
    path.write_bytes(content)

    done, verdict = repair(project.lake, project.layers, [])

    assert done.removed == 0
    assert "damaged" in verdict.problems[0]


def test_a_missing_file_does_not_stop_a_later_generation(streaming, broker, topic):
    broker.produce(topic, numbered([0]))
    archive(project := streaming(broker, topic))
    first_file(project).unlink()
    broker.produce(mirror := broker.new_topic(), numbered([6, 1]))

    assert archive(streaming(broker, mirror)).rows == 2


@pytest.mark.parametrize(
    ("harm", "told"),
    [("doubled", "stored twice"), ("forgotten", "found 0 of"), ("rewound", "yet to be read")],
)
def test_a_catalog_that_disagrees_with_its_files_is_found_out(streaming, broker, topic, harm, told):
    broker.produce(topic, numbered([0, 6, 12]), partition=0)
    archive(project := streaming(broker, topic))
    layer = project.layer("gps")
    with project.lake.catalog.read() as tx:
        file = tx.execute(layer.live_files("records")).one()
    if harm == "doubled":
        contents = contents_in(layer, file, read_table(project.lake, file.path))
        with patch("roadlake.archive.batch._balance"):
            commit(layer, new_batch(layer), contents)
    elif harm == "forgotten":
        with project.lake.catalog.write() as tx:
            tx.execute(files.delete().filter_by(id=file.id))
    else:
        change_position(project, next_offset=1)

    assert told in problems(project)


def test_without_its_broker_an_archive_is_checked_and_the_gap_is_named(streaming, apache):
    apache.produce(topic := apache.new_topic(), numbered(range(8)))
    archive(project := streaming(apache, topic))
    apache.delete_topic(topic)

    assert "not compared with its topic" in roadlake(project.folder, "verify").stderr
    roadlake(project.folder, "verify", "--repair", succeeds=False)
