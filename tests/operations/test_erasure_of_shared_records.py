"""A record may tell of many vehicles and times. Erasing takes out its own, and no other."""

import json
from datetime import timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given
from hypothesis import strategies as st

from roadlake.archive.first_times import doubtful_schemas
from roadlake.archive.landing import land
from roadlake.archive.reading import list_entries
from roadlake.archive.rewriting import reindex, replay_quarantine
from roadlake.archive.totals import totals, unaccounted
from roadlake.archive.verify import verify
from roadlake.base.clock import Period, period_between, to_ms
from roadlake.base.conforming import conform_table
from roadlake.codecs.records import RecordCodec
from roadlake.lake.catalog.schema import facts
from roadlake.operations import erasure
from roadlake.operations.upkeep import index_times
from roadlake.streams.records import RAW
from tests.support.archive import set_aside
from tests.support.codecs import make_codec, one_table
from tests.support.erasure import receipts, traces_of
from tests.support.feeds import AVRO, START_S, WRITERS, bus, feed, feed_layer
from tests.support.projects import LAST_WEEK
from tests.support.registry import id_header, schema_registry
from tests.support.sdii import Message, sdii_message

OURS = "bus-4303"
DAY_S = 86_400


class Stream:
    def __init__(self, new_project, broker, folder):
        self._new_project, self._broker, self.folder = new_project, broker, folder
        self._topic = broker.new_topic()

    def open(self, layer, **settings):
        layers = {"gps": {}, "feed": {"topic": self._topic} | layer}
        self.project = self._new_project(
            self.folder, kafka=self._broker.settings, layers=layers, **settings
        )
        self.layer = self.project.layer("feed")

    def send(self, *values, **record):
        self._broker.produce(self._topic, values, 0, **record)
        land(self.layer, self.project.kafka)

    def records(self, rsql=None):
        found = [r for t in self.project.query("feed", rsql, original=True) for r in t.to_pylist()]
        return sorted(found, key=lambda record: record["_offset"])

    def values(self, rsql=None):
        return [record["_value"] for record in self.records(rsql)]


@pytest.fixture
def stream(new_project, broker, tmp_path):
    return Stream(new_project, broker, tmp_path / "project")


def minutes(first, end):
    return period_between(*(LAST_WEEK + timedelta(minutes=each) for each in (first, end)))


@pytest.mark.parametrize("codec", WRITERS)
def test_one_vehicle_goes_from_columns_bytes_and_index_and_stays_out(stream, codec):
    layer = feed_layer(codec, stream.folder)
    stream.open(layer)
    ours, first, last = bus(OURS, -DAY_S, lon=9), bus("bus-43030"), bus(None)
    sent = [[first, ours, last], [ours, first], [ours], [first]]
    left = [[first, last], [first], [first]]
    stream.send(*(feed(codec, *each) for each in sent), key=OURS, headers=[("about", OURS)])
    stream.send(feed(codec, ours | {"at": 0}, first | {"at": 0}))

    receipt = erasure.erase(stream.project, OURS, Period())

    assert (receipt["removed"]["records"], receipt["removed"]["quarantine"]) == (3, 1)
    assert [record["_key"] for record in stream.records()] == [None, None, OURS.encode()]
    stream.send(feed(codec, last, ours))
    left.append([last])
    for file_format in ("avro", "parquet"):
        assert [record["buses"] for record in stream.records()] == left
        assert OURS + "'" not in repr([r for r in stream.records() if r["_offset"] != 3])
        if not codec.startswith("python"):
            assert stream.values() == [feed(codec, *each) for each in left]
        entries = list_entries(stream.layer)
        assert {entry["buses.unit.id"] for entry in entries} == {"bus-43030", None}
        assert len({(entry["time"], entry["tile"]) for entry in entries}) == 1
        stream.open(layer | {"format": file_format})
        reindex(stream.layer)
    replay_quarantine(stream.layer)
    (waiting,) = set_aside(stream.project, "feed")
    assert waiting["value"] == feed(codec, first | {"at": 0}) or codec.startswith("python")
    counted = totals(stream.layer)
    assert (counted.removed, unaccounted(stream.layer)) == (1, 0)
    assert verify(stream.project.lake).problems == []


def test_schemas_in_headers_serve_replay_reindex_and_erasure(stream):
    layer = feed_layer("avro", stream.folder) | {"schema_file": None}
    with schema_registry() as registry:
        settings = {"schema_registry": {"url": registry.url}}
        stream.open(layer, **settings)
        stream.send(feed("avro", bus(OURS), bus("other")), headers=id_header(1))
        registry.register(AVRO)
        assert replay_quarantine(stream.layer).rows == 1

        erasure.erase(stream.project, OURS, Period())
        stream.open(layer | {"format": "avro"}, **settings)

        assert reindex(stream.layer).rows == 1
    assert stream.values() == [feed("avro", bus("other"))]
    assert traces_of(OURS, stream.project) == []


def test_a_period_takes_just_its_part_of_a_path_with_the_events_in_it(stream):
    stream.open({"codec": "sdii"})
    start, path = to_ms(LAST_WEEK), [(2.2 + n / 1000, 54.8) for n in range(180)]
    sent = Message.FromString(sdii_message(path, start, persistentVehicleUUID=OURS))
    sent.pathEvents.signRecognition.add(timeStampUTC_ms=start + 70_000, roadSignType=2)
    other = sdii_message(path, start, persistentVehicleUUID="other")
    stream.send(sent.SerializeToString(), other)

    erasure.erase(stream.project, OURS, minutes(1, 2))

    del sent.path.positionEstimate[60:120], sent.pathEvents.signRecognition[1]
    assert stream.values() == [sent.SerializeToString(), other]


def test_a_layer_without_times_goes_by_when_a_record_was_sent(stream):
    index = ["ingestionTime:timewindow:3600000"]
    stream.open({"codec": "json", "fields": {"vehicle_id": "id"}, "index": index})
    for minute in range(3):
        stream.send(b'{"id": 7, "n": %d}' % minute, timestamp=to_ms(LAST_WEEK) + 60_000 * minute)

    erasure.erase(stream.project, "7", minutes(1, 2))

    assert [record["n"] for record in stream.records()] == [0, 2]


def test_a_record_is_found_once_under_each_of_its_times(stream):
    stream.open(feed_layer("protobuf", stream.folder))
    no_clock = bus("c") | {"at": 0}
    sent = feed("protobuf", bus("stale", -DAY_S), bus("a"), bus("b", 7200), no_clock)
    stream.send(sent)

    def between(first_s, end_s):
        return stream.values(f"time>={(START_S + first_s) * 1000};time<{(START_S + end_s) * 1000}")

    assert between(-DAY_S, 1 - DAY_S) == between(0, 1) == between(-DAY_S, DAY_S) == [sent]
    assert between(1, 7200) == []
    assert len({entry["time"] for entry in list_entries(stream.layer)}) == 3


def test_what_the_first_release_indexed_and_erased_by_first_items_is_mended(stream, monkeypatch):
    stream.open(feed_layer("json", stream.folder))
    stale, others = bus("stale", -DAY_S), [bus("a"), bus("b", 3600)]
    with monkeypatch.context() as patch:
        for name in ("event_times", "vehicles"):
            method = getattr(RecordCodec, name)
            patch.setattr(RecordCodec, name, lambda c, t, m=method: pc.list_element(m(c, t), 0))
        stream.send(feed("json", stale, *others, bus(OURS)), feed("json", *others))
        assert erasure.erase(stream.project, OURS, Period())["outcome"] == "not_found"
    with stream.project.lake.catalog.write() as tx:
        newer = facts.c.name.startswith("erasure:") | facts.c.name.startswith("indexed_by")
        tx.execute(facts.delete().where(newer))
    last_hour = f"time>={(START_S + 3600) * 1000}"
    assert (len(stream.values(last_hour)), list_entries(stream.layer, last_hour)) == (2, [])

    erasure.clear(stream.project)
    assert [index_times(stream.project) for _ in range(2)] == [1, 0]

    assert stream.values(last_hour) == [feed("json", stale, *others), feed("json", *others)]
    assert len({entry["path"] for entry in list_entries(stream.layer, last_hour)}) == 2
    assert doubtful_schemas(stream.layer) == set()
    assert [each["removed"]["records"] for each in receipts(stream.project)] == [1]
    assert verify(stream.project.lake).problems == []


def _grouped(fixes, place):
    keys = dict.fromkeys(fix[place] for fix in fixes)
    return [(key, [fix for fix in fixes if fix[place] == key]) for key in keys]


#: Ways to write fixes of (vehicle, time, lon), with the paths to these.
SHAPES = {
    "items": (lambda fs: {"a": [{"v": v, "t": t, "x": x} for v, t, x in fs]}, "a.v a.t a.x"),
    "lists of lists": (
        lambda fs: {"a": [[{"v": v, "p": [t, x]}] for v, t, x in fs]},
        "a.v a.p.0 a.p.1",
    ),
    "columns": (
        lambda fs: dict(zip(["v", "t", "x", "fuel"], [*zip(*fs, strict=True)] * 2, strict=False)),
        "v t x",
    ),
    "tracks": (
        lambda fs: {
            "a": [
                {"v": v, "p": [{"t": t, "x": x} for _, t, x in own]} for v, own in _grouped(fs, 0)
            ]
        },
        "a.v a.p.t a.p.x",
    ),
    "frames": (
        lambda fs: {
            "a": [
                {"t": t, "p": [{"v": v, "x": x} for v, _, x in own]} for t, own in _grouped(fs, 1)
            ]
        },
        "a.p.v a.t a.p.x",
    ),
}
fix_lists = st.lists(
    st.tuples(st.sampled_from("abc"), st.sampled_from([START_S, START_S + 1]), st.integers(0, 9)),
    min_size=1,
    max_size=6,
)


@pytest.mark.parametrize("shape", SHAPES)
@given(st.lists(fix_lists, min_size=1, max_size=3), st.booleans(), st.booleans())
def test_any_shape_of_message_loses_the_unwanted_fixes_alone(shape, messages, as_text, one_time):
    write, paths = SHAPES[shape]
    vehicle, time, lon = paths.split()
    codec = make_codec(
        "json", fields={"vehicle_id": vehicle, "timestamp": time, "lon": lon, "lat": lon}
    )
    values = [json.dumps(write(fixes)).encode() for fixes in messages]
    odd = dict.fromkeys(write(messages[0]), True)  # Its neighbours' columns become JSON text.
    table = one_table(codec, [*values, *[odd] * as_text])[: len(values)]
    for name, column in zip(
        RAW.names, conform_table(pa.table({"_value": values}), RAW), strict=True
    ):
        table = table.append_column(name, column)

    def fixes_in(table):
        found = codec.fixes(table).to_pylist()
        return sorted((f["vehicle_id"], f["timestamp"].timestamp(), f["lon"]) for f in found)

    def is_unwanted(vehicle, seconds):
        return vehicle == "a" and (seconds == START_S or not one_time)

    assert fixes_in(table) == sorted(fix for fixes in messages for fix in fixes)
    seen = codec.sightings(table)
    pairs = zip(seen.vehicles.to_pylist(), seen.times.to_pylist(), strict=True)
    left = codec.without(table, np.array([is_unwanted(v, t.timestamp()) for v, t in pairs]))

    for row, fixes in enumerate(messages):
        wanted = [fix for fix in fixes if not is_unwanted(*fix[:2])]
        if wanted == fixes or not wanted:
            assert left.get(row, "untouched") == ("untouched" if wanted else None)
        else:
            assert fixes_in(one_table(codec, [left[row].value])) == sorted(wanted)
            assert shape != "columns" or json.loads(left[row].value)["fuel"] == [
                f[0] for f in wanted
            ]


@pytest.mark.parametrize("codec", ["json", "protobuf"])
def test_a_mirror_does_not_repeat_a_record_that_has_lost_a_vehicle(stream, broker, codec):
    layer, sent = feed_layer(codec, stream.folder), {"timestamp": to_ms(LAST_WEEK), "key": OURS}
    values = [feed(codec, *map(bus, ids)) for ids in ([OURS, "a"], [OURS], ["b"], ["c", OURS])]
    stream.open(layer)
    stream.send(*values[:3], **sent)
    erasure.erase(stream.project, OURS, Period())
    broker.produce(mirror := broker.new_topic(), values, 0, **sent)

    stream.open(layer | {"topic": mirror})
    land(stream.layer, stream.project.kafka)

    assert sorted(stream.values()) == sorted(feed(codec, bus(each)) for each in "abc")
    assert verify(stream.project.lake, [(stream.layer, stream.project.kafka)]).problems == []
