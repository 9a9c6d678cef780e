import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from roadlake.archive.compaction import compact
from roadlake.archive.export import write_rows
from roadlake.archive.reading import list_entries
from roadlake.archive.verify import verify
from roadlake.base.clock import to_ms
from roadlake.codecs.base import Decoded, DecodedPart
from roadlake.errors import InputError
from tests.support.archive import archive, live_paths, numbered, numbers_in, set_aside
from tests.support.projects import LAST_WEEK, gps_message

HOUR = "time:timewindow:3600000"
JSON = {"codec": "json", "fields": {n: n for n in ("vehicle_id", "lon", "lat", "timestamp")}}


def entries(project, *names, rsql=None):
    found = list_entries(project.layer("gps"), rsql)
    return sorted((tuple(entry[name] for name in names) for entry in found), key=repr)


def test_every_type_of_value_is_indexed(streaming, broker, topic, each_catalog):
    values = [
        {"fleet": "north", "axles": 2, "busy": True},
        {"fleet": "007", "axles": 2**62, "busy": False},
        {},
        {"axles": "many"},
        {"fleet": "x" * 257},
        {"fleet": "a\0b"},
    ]
    broker.produce(topic, [gps_message(str(n), **v) for n, v in enumerate(values)], partition=0)
    index = [HOUR, "fleet:string", "axles:int", "busy:bool"]
    archive(project := streaming(broker, topic, JSON | {"index": index}, **each_catalog))

    assert entries(project, "fleet", "axles", "busy") == [
        ("007", 2**62, False),
        ("north", 2, True),
        (None, None, None),
    ]
    assert [row["reason"].split()[0] for row in set_aside(project)] == ["axles", "fleet", "fleet"]
    assert numbers_in(project, "fleet==007;busy==false;axles>2") == [1]
    assert numbers_in(project, "fleet==null") == [2]


@pytest.mark.parametrize(("kind", "tile"), [("xyz", "8/64/95"), ("heretile", 78498)])
def test_tiles_and_the_time_of_receipt_are_indexed(streaming, broker, topic, kind, tile):
    received = to_ms(LAST_WEEK) + 86_400_000
    broker.produce(topic, [gps_message("1", -89.296875, 41.484375)], timestamp=received + 599_999)
    index = ["ingestionTime:timewindow:600000", f"tile:{kind}:8"]
    archive(project := streaming(broker, topic, {"index": index}))

    assert entries(project, "ingestionTime", "tile") == [(received, tile)]
    assert numbers_in(project, f"tile=={tile};ingestionTime>{received}") == [1]


def test_a_record_with_several_values_is_listed_under_each_and_read_once(
    streaming, broker, topic, each_catalog
):
    many = {"tags": [str(n) for n in range(40)], "doors": list(range(26))}
    values = [
        {"tags": ["a", "b", "a"], "doors": [1, 2]},
        {"tags": ["b", "a"], "doors": [2, 1]},
        many,
    ]
    broker.produce(topic, [gps_message(str(n), **v) for n, v in enumerate(values)])
    index = [HOUR, "tags:string", "doors:int"]
    archive(project := streaming(broker, topic, JSON | {"index": index}, **each_catalog))

    assert entries(project, "tags", "doors") == [("a", 1), ("a", 2), ("b", 1), ("b", 2)]
    assert len(live_paths(project, "records")) == 1
    assert numbers_in(project, "tags=in=(a,b)") == [0, 1]
    assert "limit of 1000 index keys" in set_aside(project)[0]["reason"]


def test_a_key_function_gives_any_number_of_values_or_fails_alone(streaming, broker, topic):
    broker.produce(topic, numbered([0, 1, 2, 3]))
    layer = {"index": [HOUR, "ring:int"], "keys": {"ring": "rings:of"}}
    project = streaming(broker, topic, layer)
    (project.folder / "rings.py").write_text(
        "def of(fix):\n    return {'0': None, '1': 7, '2': [7, 8]}[fix['vehicle_id']]\n"
    )
    archive(project)

    assert numbers_in(project, "ring==7") == [1, 2]
    assert numbers_in(project, "ring==8,ring==null") == [0, 2]
    assert set_aside(project)[0]["reason"] == "the key function of ring: KeyError"


def test_a_filter_may_name_what_only_other_files_have(streaming, broker, topic):
    project = streaming(broker, topic, JSON)
    for message in (gps_message("1"), gps_message("2", seconds=3600, fuel=5)):
        broker.produce(topic, [message])
        archive(project)

    assert numbers_in(project, f"time=={to_ms(LAST_WEEK)};fuel==null") == [1]
    with pytest.raises(InputError, match="did you mean 'fuel'"):
        project.query("gps", "time<2001-01-01;feul==5")


@pytest.mark.parametrize("file_format", ["parquet", "avro"])
def test_a_codecs_schema_metadata_survives(streaming, broker, topic, monkeypatch, file_format):
    project = streaming(broker, topic, JSON | {"format": file_format})
    decode = project.layer("gps").codec.decode

    def described(values, headers):
        parts = decode(values, headers).parts
        return Decoded(
            [DecodedPart(p.rows, p.table.replace_schema_metadata({"geo": "{}"})) for p in parts], {}
        )

    monkeypatch.setattr(project.layer("gps").codec, "decode", described)
    for message in (gps_message("1"), gps_message("2", fuel=5)):
        broker.produce(topic, [message])
        archive(project)

    assert compact(project.layer("gps")) == 1
    assert project.query("gps").schema.metadata == {b"geo": b"{}"}
    if file_format == "parquet":
        (path,) = live_paths(project, "records")
        assert pq.read_metadata(project.storage.uri(path)).metadata[b"geo"] == b"{}"


anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-9, 9) | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("abA "), inner),
    max_leaves=4,
)
documents = st.fixed_dictionaries(
    {"lon": st.sampled_from([2, 5.5]), "tags": st.lists(st.sampled_from("xy"), max_size=2)},
    optional={"fuel": st.integers(0, 9) | st.floats(0, 9), "other": anything},
)


@settings(max_examples=6, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.lists(documents, min_size=1, max_size=5), min_size=2, max_size=3),
    st.sampled_from(["parquet", "avro"]),
)
@example([[{"lon": 2, "other": other}] for other in ({}, [], [{}], 2**60 + 1, 0.5)], "parquet")
def test_compaction_changes_no_query_result(new_project, broker, batches, file_format):
    topic = broker.new_topic()
    layer = JSON | {"topic": topic, "format": file_format}
    layer["index"] = [HOUR, "tile:xyz:8", "tags:string"]
    project = new_project(kafka=broker.settings, layers={"gps": layer})
    for batch in batches:
        broker.produce(topic, [gps_message(**document) for document in batch])
        assert archive(project).rows == len(batch)

    def filled(value):
        """Absent and null are one thing."""
        if isinstance(value, dict):
            return {key: filled(item) for key, item in value.items() if item is not None}
        return [filled(item) for item in value] if isinstance(value, list) else value

    def results(rsql):
        rows = project.query("gps", rsql, original=True)
        write_rows(rows, "jsonl", pa.BufferOutputStream())
        found = [filled(row) for table in rows for row in table.to_pylist()]
        return sorted(found, key=lambda row: (row["_partition"], row["_offset"]))

    filters = [None, "tags==x", "tags==null,lon>3", "tile=incircle=(54.8,2,1000);tags!=y"]
    before = list(map(results, filters))
    compact(project.layer("gps"))

    assert list(map(results, filters)) == before
    assert verify(project.lake).problems == []
