import json

import geopandas
import msgpack
import pytest
import shapely
from confluent_kafka import Consumer, TopicPartition

from roadlake.errors import InputError, SettingsError
from roadlake.features.files import VectorFile, send_features
from roadlake.settings.features import ConsumerSettings
from roadlake.settings.project import read_settings
from tests.support.features import load, message, run, sql, write_configuration
from tests.support.processes import free_port

SETTINGS = """
kafka: {client_id: 1, group_id: g, kafka_server: ["a:1", "b:2"]}
logging:
postgresql: {dsn: dbname=gis password=hunter2}
topics:
  floods:
  - table_name: t
    schema_name:
    on_conflict: DO  Nothing
"""


def read(tmp_path, text):
    (path := tmp_path / "consumer.yaml").write_text(text)
    return read_settings(path, ConsumerSettings)


def test_settings_are_read_as_the_original_reads_them(tmp_path):
    settings = read(tmp_path, SETTINGS)

    (handler,) = settings.topics["floods"]
    assert (handler.table, handler.on_conflict) == ("public.t", "do nothing")
    assert (settings.kafka.kafka_server, settings.logging.level) == ("a:1,b:2", "info")
    assert "hunter2" not in repr(settings)


def test_the_example_configuration_is_valid(tmp_path):
    example = run("postgis_consumer", "--example_configuration").stdout

    assert read(tmp_path, example).topics["floods"][0].conflict_constraint == ["id"]


def test_predefined_values_keep_their_types(tmp_path, postgis_url):
    sql(postgis_url, "CREATE TABLE t (a text, b bool, c int, d jsonb, e text, f int DEFAULT 1)")
    fixed = "{a: 0123, b: yes, c: 5, d: {n: 5, s: '5', ok: True}, e: no, f: null}"
    (handler,) = read(tmp_path, f"{SETTINGS}    predefined_values: {fixed}").topics["floods"]

    load(postgis_url, [message()], handler.model_dump())

    stored = ("0123", True, 5, {"n": 5, "s": "5", "ok": True}, "no", None)
    assert sql(postgis_url, "SELECT * FROM t") == [stored]


def test_handlers_need_a_layer_of_features(new_project):
    with pytest.raises(SettingsError, match="codec: ukis"):
        new_project(layers={"gps": {"postgis": [{"table_name": "t"}]}})


@pytest.mark.parametrize(
    ("dsn", "cause"),
    [
        (None, "no table public.t"),
        ("host=127.0.0.1 port={closed} password=hunter2", "refused"),
        ("host=127.0.0.1 port={closed} password=my hunter2", "single quotes"),
    ],
)
def test_a_consumer_that_cannot_load_stops_at_once(broker, postgis_url, tmp_path, dsn, cause):
    dsn = dsn.format(closed=free_port()) if dsn else postgis_url
    settings = write_configuration(tmp_path, broker, dsn, {"topic": [{"table_name": "t"}]})

    told = run("postgis_consumer", settings, succeeds=False).stderr

    assert cause in told
    assert "hunter2" not in told


@pytest.mark.parametrize(
    "text",
    [
        "name,lon,lat\nMühle,11.25,48.5\n",
        "\ufeffname;Longitude;LAT\r\n  \r\nMühle;11,25;48,5\r\n;;\r\n",
        "name,WKT\nMühle,POINT (11.25 48.5)\n",
    ],
)
def test_csv_is_read_as_spreadsheets_save_it(tmp_path, text):
    (path := tmp_path / "points.csv").write_bytes(text.encode())
    file = VectorFile.open(str(path))

    assert file.rehearse() == 1
    assert [(f.properties["name"], f.geometry.wkt) for f in file.features()] == [
        ("Mühle", "POINT (11.25 48.5)")
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"lon,lat\ndeg,deg\n11,48\n", "record 1"),
        (b"My points\nlon,lat\n11,48\n", "first line"),
        ("name,lon,lat\nMühle,11,48\n".encode("cp1252"), "UTF-8"),
    ],
)
def test_csv_that_would_be_misread_is_refused_before_sending(tmp_path, content, cause):
    (path := tmp_path / "points.csv").write_bytes(content)

    with pytest.raises(InputError, match=cause):
        VectorFile.open(str(path)).rehearse()


POINT = {"type": "Point", "coordinates": [11, 48]}
FEATURE = {"type": "Feature", "properties": {"features": [1, 2, 3]}, "geometry": POINT}


def collection(*members):
    return json.dumps({"type": "FeatureCollection", "features": [FEATURE, *members]})


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("f.geojson", collection(FEATURE | {"type": "feature"})),
        (
            "f.geojson",
            "\ufeff" + collection({"geometry": POINT, "properties": {"n": float("nan")}}),
        ),
        ("f.geojson", collection(POINT)),
        ("f.geojsonl", f"{json.dumps(FEATURE)}\n{json.dumps(FEATURE)[:-9]}\n"),
    ],
)
def test_geojson_of_which_a_member_would_be_skipped_is_refused(tmp_path, name, text):
    (path := tmp_path / name).write_text(text)

    with pytest.raises(InputError, match="only 1 of its 2 members"):
        VectorFile.open(str(path))


@pytest.mark.parametrize(
    ("name", "text", "count"),
    [
        ("f.geojson", collection(FEATURE), 2),
        ("f.geojson", json.dumps(FEATURE), 1),
        ("f.geojsonl", f"{json.dumps(FEATURE)}\r\n\r\n" * 2, 2),
        ("f.geojsons", f"\x1e{json.dumps(FEATURE, indent=1)}\n" * 2, 2),
    ],
)
def test_whole_geojson_is_read_in_each_of_its_forms(tmp_path, name, text, count):
    (path := tmp_path / name).write_text(text)

    assert VectorFile.open(str(path)).rehearse() == count


def test_a_layer_is_sent_with_its_system_under_the_originals_key(broker, tmp_path):
    path, topic = tmp_path / "two.gpkg", broker.new_topic()
    for name in ("first", "second"):
        point = [shapely.Point(500_000, 0)]
        geopandas.GeoDataFrame({"n": [name]}, geometry=point, crs=32632).to_file(path, layer=name)

    send_features(VectorFile.open(str(path), "second").features(), broker.settings, topic)

    consumer = Consumer(broker.settings | {"group.id": "g"})
    consumer.assign([TopicPartition(topic, partition, 0) for partition in range(4)])
    record = consumer.poll(30)
    consumer.close()
    assert record.key() == b"\xc0"
    assert msgpack.unpackb(record.value()) == {
        "wkb": point[0].wkb,
        "meta": {"crs": "EPSG:32632"},
        "properties": {"n": "second"},
    }


def test_a_feature_that_is_not_delivered_fails_the_producer(broker, tmp_path):
    (path := tmp_path / "points.csv").write_text(f"name,lon,lat\n{'x' * 2000},11,48\n")
    (settings := tmp_path / "kafka.yaml").write_text("message.max.bytes: 1000")
    options = ["-k", broker.address, "-t", "t", "--kafka_config", settings, "-X", "client.id=me"]

    done = run("vectorlayer_producer", *options, path, succeeds=False)

    assert (done.stdout, "too large" in done.stderr) == ("", True)
