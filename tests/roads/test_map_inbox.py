"""The folder or bucket prefix of `maps.watch`."""

import os

import pytest

from roadlake.lake.catalog.database import set_fact


@pytest.fixture
def bucket_inbox(new_project, s3_bucket):
    return new_project(maps={"watch": f"{s3_bucket.url}/maps"}).map_inbox


def test_a_watched_bucket_is_only_listed(bucket_inbox):
    bucket_inbox.folder.write("city.osm", b"maxspeed=30")
    calls = []
    events = bucket_inbox.folder.client.meta.events
    events.register("before-call.s3", lambda model, **_: calls.append(model.name))

    assert len(bucket_inbox.arrivals()) == 1
    assert calls == ["ListObjectsV2"]


def test_a_file_in_a_bucket_that_is_replaced_by_one_of_its_size_arrives_again(bucket_inbox):
    bucket_inbox.folder.write("city.osm", b"maxspeed=30")
    bucket_inbox.mark_seen(*bucket_inbox.arrivals())
    assert bucket_inbox.arrivals() == []

    bucket_inbox.folder.write("city.osm", b"maxspeed=50")

    assert len(bucket_inbox.arrivals()) == 1


def test_a_file_that_the_first_release_saw_does_not_arrive_again(bucket_inbox):
    bucket_inbox.folder.write("city.osm", b"maxspeed=30")
    with bucket_inbox.catalog.write() as tx:
        set_fact(tx, f"map_file {bucket_inbox.folder.uri('city.osm')}", "11")

    assert bucket_inbox.arrivals() == []


def test_a_refused_file_is_listed_with_its_reason_until_it_is_replaced_or_removed(new_project):
    inbox = new_project(maps={"watch": "maps"}).map_inbox

    def put(name, content):
        inbox.folder.write(name, content)
        os.utime(inbox.folder.uri(name), (0, 0))

    for name in ("good.osm", "removed.osm", "replaced.osm"):
        put(name, b"roads")
    good, removed, replaced = inbox.arrivals()
    inbox.mark_seen(good)
    inbox.mark_seen(removed, "It is cut short.\nFetch it again.")
    inbox.mark_seen(replaced, "It has no roads.")
    assert inbox.arrivals() == []
    assert inbox.refused() == {
        removed.address: "It is cut short.\nFetch it again.",
        replaced.address: "It has no roads.",
    }

    inbox.folder.delete("removed.osm")
    put("replaced.osm", b"more roads")

    assert inbox.refused() == {}
    assert [arrival.address for arrival in inbox.arrivals()] == [replaced.address]
