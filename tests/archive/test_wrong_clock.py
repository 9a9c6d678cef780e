"""A clock that is set back, or is days behind, stops nothing, loses nothing and is reported."""

from datetime import UTC, datetime, timedelta

import pytest

from roadlake.apps.ngsi.delivery import Courier
from roadlake.apps.schema import notifications, subscriptions
from roadlake.archive.compaction import compact
from roadlake.archive.progress import landing_is_due
from roadlake.archive.rebuild import rebuild_catalog
from roadlake.base.clock import Period, to_ms
from roadlake.lake.snapshots import take_snapshot
from roadlake.operations import erasure
from roadlake.operations.status import status
from roadlake.operations.upkeep import expire_records, upkeep_is_due
from tests.support.archive import (
    archive,
    assert_holds,
    live_paths,
    lose_catalog,
    numbered,
    set_aside,
    sweep_all,
)
from tests.support.projects import gps_message, import_file


def add(project, *numbers):
    for number in numbers:
        (path := project.folder / f"{number}.jsonl").write_bytes(*numbered([number]))
        import_file(project, path)


def rebuilt(project, new_project):
    lose_catalog(project)
    rebuild_catalog((project := new_project(project.folder)).unclaimed_lake)
    return project


def test_landing_and_upkeep_go_on_at_their_pace_after_a_step_back(
    streaming, broker, topic, clock, caplog
):
    broker.produce(topic, numbered(range(4)))
    archive(project := streaming(broker, topic, {"flush": "10 min"}))
    take_snapshot(project.lake)

    def is_due():
        return landing_is_due(project.layer("gps"), project.kafka, True), upkeep_is_due(project)

    broker.produce(topic, numbered([4]))
    assert (is_due(), status(project)["notices"]) == ((False, False), [])
    clock.skip(hours=-2)
    assert is_due() == (True, True)

    archive(project)
    take_snapshot(project.lake)
    broker.produce(topic, numbered([5]))
    assert is_due() == (False, False)
    (notice,) = status(project)["notices"]
    assert "clock is 2 h behind" in notice
    assert notice in caplog.text


def test_a_rebuild_takes_the_last_snapshot_whatever_the_clock_said(new_project, clock):
    add(project := new_project(), 0, 6)
    take_snapshot(project.lake)
    clock.skip(days=-3)
    compact(project.layer("gps"))
    take_snapshot(project.lake)

    assert len(live_paths(rebuilt(project, new_project), "records")) == 1


def test_a_file_that_was_dropped_by_a_slow_clock_stays_for_the_rebuild(new_project, clock):
    add(project := new_project(), 0, 6)
    take_snapshot(project.lake)
    clock.skip(days=-3)
    compact(project.layer("gps"))
    clock.skip(days=3)
    project.lake.sweep()

    assert_holds(rebuilt(project, new_project), [0, 6])


def test_what_a_clock_dropped_a_year_ahead_is_swept_this_year(new_project, clock):
    clock.skip(days=365)
    add(project := new_project(), 0, 6)
    compact(project.layer("gps"))
    take_snapshot(project.lake)
    clock.skip(days=-365)

    sweep_all(project, clock)

    assert list(project.storage.list("archive")) == live_paths(project, "records")
    assert status(project)["notices"] == []


def test_an_erasure_after_a_step_back_leaves_a_catalog_that_can_be_rebuilt(new_project, clock):
    add(project := new_project(), 0, 6)
    take_snapshot(project.lake)
    clock.skip(hours=-2)
    erasure.erase(project, "6", Period())

    assert_holds(rebuilt(project, new_project), [0])


@pytest.mark.parametrize("days_behind", [3, 4000])
def test_what_came_under_a_slow_clock_is_archived_once_it_is_right(
    streaming, broker, topic, clock, days_behind
):
    now = datetime.now(UTC)
    ahead = gps_message("9", timestamp=(now + timedelta(days=2)).isoformat())
    sent = [gps_message(str(number), timestamp=now.isoformat()) for number in range(4)]
    broker.produce(topic, [*sent, ahead, b"junk"], timestamp=to_ms(now))
    clock.skip(days=-days_behind)
    archive(project := streaming(broker, topic, {"ttl": "2 days"}))
    expire_records(project)
    assert len(set_aside(project)) == 6
    assert "clock" in "".join(status(project)["notices"])

    clock.skip(days=days_behind)
    expire_records(project)

    assert_holds(project, range(4))
    assert [row["reason"] for row in set_aside(project)] == ["its time is more than a day ahead"]
    assert status(project)["notices"] == []


def test_a_notification_that_waits_for_its_next_try_does_not_wait_out_a_step_back(
    new_project, clock
):
    with (catalog := new_project().lake.catalog).write() as tx:
        failed = {"delivery": {}, "failures": 1, "due_at": clock() + 200_000}
        tx.execute(subscriptions.insert().values(id="s", document={}, **failed))
        made = {"subscription": "s", "number": 1, "created_at": clock(), "document": {}}
        tx.execute(notifications.insert(), made)

    assert Courier(catalog, []).due() == []
    clock.skip(hours=-2)
    assert Courier(catalog, []).due() == ["s"]
