"""What happens to a topic between two landings, or in the middle of one."""

import json
import re

import pytest

from roadlake.archive import landing
from roadlake.archive.progress import landing_is_due, stored_progress
from roadlake.archive.schema import sources
from roadlake.base.clock import iso_time, to_ms
from roadlake.errors import ServiceError
from roadlake.streams.embedded import embedded_broker
from tests.support.archive import (
    archive,
    assert_holds,
    before_writes,
    eventually,
    incidents,
    numbered,
    numbers_in,
    set_aside,
)
from tests.support.kafka import COMPACTED, UNCLEAN, Broker
from tests.support.projects import LAST_WEEK, roadlake

SENT_AT = to_ms(LAST_WEEK)


def is_due(project):
    return landing_is_due(project.layer("gps"), project.kafka, False)


def told(project):
    return [incident.message for incident in incidents(project)]


def as_reader(apache, topic):
    """With the documented rights, which do not let it see the topic's settings."""
    user = apache.new_user()
    apache.grant(user["sasl.username"], "topic", topic, "read", "describe")
    return user


@pytest.fixture
def other_broker():
    with embedded_broker() as address:
        yield Broker(address)


@pytest.mark.parametrize("count", [150, 100, 20])
def test_a_topic_made_anew_is_reported_and_read_whole(streaming, apache, count):
    apache.produce(topic := apache.new_topic(), numbered(range(100)))
    archive(project := streaming(apache, topic))
    apache.delete_topic(topic)
    apache.produce(apache.new_topic(topic), numbered(range(100, 100 + count)))

    assert is_due(project)
    archive(project)

    assert_holds(project, range(100 + count))
    assert ["made anew" in message for message in told(project)] == [True]
    assert not is_due(project)


def test_a_topic_made_anew_just_before_it_is_read_loses_no_record(streaming, apache, monkeypatch):
    apache.produce(topic := apache.new_topic(), numbered(range(20)))
    archive(project := streaming(apache, topic))
    batches = landing.Reader.batches

    def made_anew_first(*arguments):
        monkeypatch.undo()
        apache.delete_topic(topic)
        apache.produce(apache.new_topic(topic), numbered(range(20, 100)))
        return batches(*arguments)

    monkeypatch.setattr(landing.Reader, "batches", made_anew_first)
    eventually(archive, project)
    archive(project)

    assert_holds(project, range(100))


def test_what_retention_took_from_a_topic_made_anew_is_counted(streaming, apache):
    apache.produce(topic := apache.new_topic(), numbered(range(20)), partition=0)
    archive(project := streaming(apache, topic))
    apache.delete_topic(topic)
    apache.produce(apache.new_topic(topic), numbered(range(20, 50)), partition=0)
    apache.delete_records(topic, 0, before=5)

    archive(project)

    assert_holds(project, [*range(20), *range(25, 50)])
    assert sum(incident.lost_offsets for incident in incidents(project)) == 5


@pytest.mark.parametrize(
    ("kept", "added"),
    [(0, 150), (0, 100), (0, 20), (90, 0), (90, 10), (37, 200), (1, 99)],
)
def test_a_broker_that_tells_no_ids_is_judged_by_its_records(
    streaming, broker, other_broker, topic, kept, added
):
    broker.produce(topic, numbered(range(100)), partition=0, timestamp=SENT_AT)
    numbers = [*range(kept), *range(100, 100 + added)]
    other_broker.produce(topic, numbered(numbers), partition=0, timestamp=SENT_AT)
    archive(project := streaming(broker, topic), batch_rows=30)
    with project.lake.catalog.write() as tx:
        tx.execute(sources.update().values(identity=" "))

    archive(project := streaming(other_broker, topic))

    assert_holds(project, range(100 + added))
    assert len(incidents(project)) == 1
    assert archive(project).rows == 0


def test_an_unclean_election_neither_repeats_nor_hides_a_record(streaming, apache):
    topic, numbers = apache.new_topic(partitions=5, **UNCLEAN), iter(range(10**6))

    def some(count):
        return numbered([next(numbers) for _ in range(count)])

    # By partition: records on both brokers, on the leader alone, and after the election.
    cases = [(37, 63, 200), (90, 10, 10), (90, 10, 0), (10, 0, 5), (10, 3, 0)]
    for partition, (kept, _, _) in enumerate(cases):
        apache.produce(topic, some(kept), partition)
    with apache.losing_the_tail(topic):
        for partition, (_, lost, _) in enumerate(cases):
            apache.produce(topic, some(lost), partition)
        eventually(archive, project := streaming(apache, topic))
    for partition, (_, _, added) in enumerate(cases):
        apache.produce(topic, some(added), partition)
    apache.transact(topic, some(2), "commit", partition=4)  # Its marker hides the last checkpoint.

    eventually(archive, project)

    assert_holds(project, range(next(numbers)))
    assert ["cut short" in message for message in told(project)] == [True]
    assert not is_due(project)


def test_a_new_leader_is_no_incident(streaming, apache):
    apache.produce(topic := apache.new_topic(), numbered(range(400)))
    project, stopped = streaming(apache, topic), []

    def stop_the_leader(path):
        if path.startswith("archive") and not stopped:
            stopped.append(path)
            apache.cluster.stop(apache.leader_of(topic))

    with before_writes(project, stop_the_leader):
        eventually(lambda: archive(project, batch_rows=50))

    assert_holds(project, range(400))
    assert incidents(project) == []
    assert not eventually(is_due, project)


def test_a_mirror_with_the_same_offsets_is_read_on(
    streaming, broker, other_broker, topic, each_catalog
):
    broker.produce(topic, numbered(range(100)), timestamp=SENT_AT)
    archive(streaming(broker, topic, **each_catalog), batch_rows=10)
    other_broker.produce(topic, numbered([*range(80), *range(100, 200)]), timestamp=SENT_AT)
    project = streaming(other_broker, topic, **each_catalog)

    assert is_due(project)
    archive(project)

    assert_holds(project, range(200))
    assert ["another cluster" in message for message in told(project)] == [True]


@pytest.mark.parametrize(
    ("start", "skipped"),
    [("earliest", []), (iso_time(SENT_AT + 1000), range(100, 120)), ("latest", range(100, 140))],
)
def test_a_mirror_with_other_offsets_waits_until_the_user_says_where(
    streaming, broker, apache, topic, start, skipped
):
    broker.produce(topic, [*numbered(range(100)), b"junk"], timestamp=SENT_AT)
    archive(project := streaming(broker, topic))
    refused = roadlake(project.folder, "stream", "resume", "gps", "--from", start, succeeds=False)
    assert "knows where to go on" in refused.stderr
    apache.new_topic(topic)
    apache.produce(topic, [b"junk", *numbered(range(30, 120))], timestamp=SENT_AT)
    apache.produce(topic, numbered(range(120, 140)), timestamp=SENT_AT + 1000)
    project = streaming(apache, topic)

    with pytest.raises(ServiceError, match="roadlake stream resume gps"):
        archive(project)
    (problem,) = json.loads(roadlake(project.folder, "status", "--json").stdout)["layers"]["gps"][
        "problems"
    ]
    assert "on another cluster" in problem
    assert numbers_in(project) == list(range(100))
    roadlake(project.folder, "stream", "resume", "gps", "--from", start)
    apache.produce(topic, numbered(range(140, 150)))
    archive(project)

    assert_holds(project, set(range(150)) - set(skipped))
    assert len(set_aside(project)) == 1
    assert "all sound" in roadlake(project.folder, "verify").stdout


def test_a_mirror_under_another_name_repeats_nothing(streaming, broker, topic):
    broker.produce(topic, numbered(range(100)), timestamp=SENT_AT)
    archive(streaming(broker, topic))
    mirror = broker.new_topic(f"primary.{topic}")
    broker.produce(mirror, numbered(range(31, 150)), timestamp=SENT_AT)
    broker.produce(mirror, numbered([7]), timestamp=SENT_AT + 1)  # Sent again, so another record.

    archive(project := streaming(broker, mirror))

    assert_holds(project, [7, *range(150)])


def test_added_partitions_are_read_from_their_start(streaming, apache):
    apache.produce(topic := apache.new_topic(partitions=1), numbered([0]), partition=0)
    archive(project := streaming(apache, topic))
    apache.add_partitions(topic, 4)
    apache.produce(topic, numbered(range(1, 40)))

    assert is_due(project)
    archive(project)

    assert_holds(project, range(40))
    assert incidents(project) == []


def test_what_retention_took_is_recorded_and_reading_goes_on(streaming, apache):
    apache.produce(topic := apache.new_topic(), numbered(range(100)), partition=0)
    archive(project := streaming(apache, topic))
    apache.produce(topic, numbered(range(100, 500)), partition=0)
    apache.delete_records(topic, 0, before=170)

    archive(project)

    (loss,) = incidents(project)
    assert loss.lost_offsets == 70
    assert "offsets 100 to 169" in roadlake(project.folder, "verify").stderr
    assert_holds(project, [*range(100), *range(170, 500)])
    assert not is_due(project)


@pytest.mark.parametrize("config", [{}, {"cleanup.policy": "compact"}])
def test_aborted_records_and_markers_are_passed_over(streaming, apache, config):
    topic = apache.new_topic(**config)
    archive(project := streaming(apache, topic, kafka=as_reader(apache, topic)))
    apache.transact(topic, numbered(range(5)), "commit", key=b"k")
    apache.transact(topic, numbered(range(5, 8)), "abort", key=b"k")

    archive(project)

    assert not is_due(project)
    assert_holds(project, range(5))
    assert stored_progress(project.layer("gps")).starts[0] == 10
    assert incidents(project) == []
    assert "all sound" in roadlake(project.folder, "verify").stdout


@pytest.mark.parametrize("is_running", [True, False])
def test_what_compaction_took_since_reading_began_is_counted(streaming, apache, is_running):
    topic = apache.new_topic(**COMPACTED)
    project = streaming(apache, topic, kafka=as_reader(apache, topic))
    if is_running:
        archive(project)
    apache.produce(topic, numbered(range(50)), partition=0, key=b"van")
    apache.compact(topic, 0, until=1)

    archive(project)

    assert numbers_in(project) == [49]
    if is_running:
        (loss,) = incidents(project)
        assert re.match(r"up to \d+ records .* compaction", loss.message)
        unread = stored_progress(project.layer("gps")).starts[0] - 1 - len(set_aside(project))
        assert loss.lost_offsets == unread >= 49
    else:
        assert incidents(project) == []
