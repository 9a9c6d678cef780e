import io
import json
import os
import signal
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path
from types import SimpleNamespace

import geopandas
import psycopg
import pytest
import shapely
import yaml
from confluent_kafka import Consumer, TopicPartition
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from roadlake.errors import ConflictError, ServiceError
from roadlake.features.dump import dumping_to
from roadlake.features.topic_tables import TopicTables
from roadlake.settings.features import HandlerSettings
from roadlake.streams.following import TopicFollower
from roadlake.streams.kafka import Kafka
from tests.support import needs
from tests.support.archive import eventually
from tests.support.features import message, rejects, run, running, sql, write_configuration
from tests.support.kafka import UNCLEAN
from tests.support.kafka_cluster import PASSWORD
from tests.support.postgres import PROGRAM_FOLDERS, running_postgres
from tests.support.processes import wait_for
from tests.support.relay import LOST


@contextmanager
def following(broker, topic, url):
    with (
        closing(TopicTables(url, "group", topic, [HandlerSettings(table_name="t")])) as tables,
        closing(TopicFollower(Kafka(broker.settings), topic, "group", tables)) as follower,
    ):
        yield follower


def catch_up(broker, topic, url):
    with following(broker, topic, url) as follower:
        follower.catch_up()
    return [number for (number,) in sql(url, "SELECT id FROM t ORDER BY 1")]


def numbered(*span):
    return [message(id=number) for number in range(*span)]


@pytest.fixture
def url(postgis_url):
    sql(postgis_url, "CREATE TABLE t (id int)")
    return postgis_url


@pytest.mark.parametrize("origin", ["generated", "flood.shp"])
def test_a_shapefile_goes_through_the_commands_unchanged(broker, postgis_url, tmp_path, origin):
    if origin == "generated":
        columns = {"gml_id": ["Straße"], "area_km2": 0.1, "datetime": "20170808T000000"}
        frame = geopandas.GeoDataFrame(columns, geometry=[shapely.box(6, 51, 7, 52)], crs=4326)
        frame.to_file(path := tmp_path / "f.shp")
    else:
        path = needs.shared("formats/data/ukis/flood.shp")
    sent, topic, log = geopandas.read_file(path), broker.new_topic(), tmp_path / "consumer.log"
    sql(
        postgis_url,
        """CREATE TABLE t (gml_id text PRIMARY KEY, area_km2 float8, datetime timestamp,
        origin text, geom geometry(MultiPolygon, 4326))""",
    )
    dsn = make_conninfo(**conninfo_to_dict(postgis_url))
    handler = {
        "table_name": "t",
        "metafield_map": {"filename": "origin"},
        "on_conflict": "do update",
    }
    settings = write_configuration(
        tmp_path, broker, dsn, {topic: [handler]}, logging={"file": str(log)}
    )

    with running("postgis_consumer", settings) as consumer:
        done = run(
            "vectorlayer_producer", "-k", broker.address, "-t", topic, "-m", "filename=a=b", path
        )
        wait_for(lambda: sql(postgis_url, "SELECT count(*) FROM t") == [(len(sent),)])
        consumer.terminate()
        assert consumer.wait() == 0

    assert done.stdout == f"Send {len(sent)} features\n"
    stored = """gml_id, area_km2, to_char(datetime, 'YYYYMMDD"T"HH24MISS'),
        ST_AsBinary(ST_GeometryN(geom, 1))"""
    assert sql(postgis_url, f"SELECT {stored} FROM t WHERE origin = 'a=b' ORDER BY 1") == sorted(
        zip(sent.gml_id, sent.area_km2, sent.datetime, sent.geometry.to_wkb(), strict=True)
    )
    assert "Starting to consume" in log.read_text()


def restart(server):
    """As after a crash: no connection is closed in order, and the log is replayed."""
    folder = Path(server.as_admin("SHOW data_directory")[0][0])
    subprocess.run(
        [
            needs.program("pg_ctl", *PROGRAM_FOLDERS),
            "restart",
            "-D",
            folder,
            "-w",
            "-m",
            "immediate",
            "-l",
            "server.log",
        ],
        cwd=folder.parent,
        user="postgres" if os.geteuid() == 0 else None,
        check=True,
        stdout=subprocess.DEVNULL,
    )


def test_a_kill_or_a_database_restart_in_mid_load_neither_loses_nor_repeats(broker, tmp_path):
    with running_postgres(durable=False) as server:
        url, topic = server.new_database(postgis=True), broker.new_topic()
        # The load stops at every 500th row for as long as the test holds a lock.
        sql(
            url,
            """CREATE TABLE t (id int);
            CREATE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql AS
                'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NEW; END';
            CREATE TRIGGER wait BEFORE INSERT ON t FOR EACH ROW
                WHEN (NEW.id % 500 = 499) EXECUTE FUNCTION wait()""",
        )
        settings = write_configuration(tmp_path, broker, url, {topic: [{"table_name": "t"}]})

        @contextmanager
        def in_mid_load(first):
            with closing(psycopg.connect(url, autocommit=True)) as holder:
                holder.execute("SELECT pg_advisory_lock(1)")
                broker.produce(topic, [b"junk", *numbered(first, first + 1000)])
                wait_for(lambda: sql(url, "SELECT 1 FROM pg_locks WHERE NOT granted"))
                yield

        def wait_for_rows(count):
            wait_for(lambda: sql(url, "SELECT count(DISTINCT id) FROM t") == [(count,)])

        with running("postgis_consumer", settings) as consumer, in_mid_load(0):
            consumer.kill()
            consumer.wait()
        with running("postgis_consumer", settings) as consumer:
            wait_for_rows(1000)
            with in_mid_load(1000):
                restart(server)
            wait_for_rows(2000)

        assert catch_up(broker, topic, url) == list(range(2000))
        assert sql(url, "SELECT value FROM roadlake_rejects") == [(b"junk",)] * 2


def test_a_group_goes_on_where_the_original_stopped(broker, url):
    topic = broker.new_topic()
    broker.produce(topic, numbered(10), partition=0)
    with closing(Consumer(broker.settings | {"group.id": "group"})) as original:
        original.commit(offsets=[TopicPartition(topic, 0, 6)], asynchronous=False)
        assert catch_up(broker, topic, url) == [6, 7, 8, 9]
        assert original.committed([TopicPartition(topic, 0)])[0].offset == 10

        original.commit(offsets=[TopicPartition(topic, 0, 0)], asynchronous=False)
        assert catch_up(broker, topic, url) == [6, 7, 8, 9]


def test_a_consumer_that_fell_behind_cannot_replay_its_batch(broker, url, monkeypatch):
    topic = broker.new_topic()
    catch_up(broker, topic, url)
    broker.produce(topic, numbered(8))
    with following(broker, topic, url) as slow:
        take = slow.sink.take
        monkeypatch.setattr(slow.sink, "take", lambda *a: (catch_up(broker, topic, url), take(*a)))
        with pytest.raises(ConflictError):
            slow.catch_up()

    assert catch_up(broker, topic, url) == list(range(8))


def test_a_topic_made_anew_is_read_from_its_start_and_told(apache, url):
    topic = apache.new_topic()
    apache.produce(topic, numbered(3), partition=0)
    catch_up(apache, topic, url)
    apache.delete_topic(topic)
    apache.produce(apache.new_topic(topic), numbered(3, 9), partition=0)

    assert catch_up(apache, topic, url) == list(range(9))
    assert "made anew" in rejects(url)[None]


def test_records_that_retention_took_are_told(broker, url):
    topic = broker.new_topic()
    catch_up(broker, topic, url)
    for number in range(14):  # The embedded broker keeps about 5 MB.
        broker.produce(topic, [message(id=number, padding=os.urandom(700_000))], partition=0)

    loaded = catch_up(broker, topic, url)

    assert loaded == list(range(loaded[0], 14))
    assert f"offsets 0 to {loaded[0] - 1} " in rejects(url)[None]


@pytest.mark.parametrize("to_file", [False, True])
def test_a_dump_is_valid_geojson_after_ctrl_c_and_the_next_one_goes_on(broker, tmp_path, to_file):
    topic, path = broker.new_topic(), tmp_path / "dump.json"
    path.write_text("an earlier dump")
    with closing(Consumer(broker.settings | {"group.id": "g"})) as earlier:
        earlier.commit(offsets=[TopicPartition(topic, 0, 1)], asynchronous=False)
        in_utm = message("POINT (500000 0)", {"crs": "EPSG:32632", "m": 1}, raw=True, tags=["ß"])
        broker.produce(
            topic, [message(), in_utm, b"junk", message(None, last=float("nan"))], partition=0
        )
        options = [
            "-k",
            broker.address,
            "-t",
            topic,
            "-c",
            "c",
            "-g",
            "g",
            "-l",
            "debug",
            "-F",
            "geojson",
        ]
        with (
            (tmp_path / "out" if to_file else path).open("wb") as out,
            running(
                "dump_consumer", *options, *(["-f", path] if to_file else []), stdout=out
            ) as dump,
        ):
            wait_for(lambda: path.exists() and b"last" in path.read_bytes())
            dump.send_signal(signal.SIGTERM if to_file else signal.SIGINT)
            assert dump.wait() == 0
        assert earlier.committed([TopicPartition(topic, 0)])[0].offset == 4
    assert not to_file or (tmp_path / "dump.json.1").read_text() == "an earlier dump"

    placed, unplaced = json.loads(path.read_text())["features"]
    assert (placed["properties"], placed["meta"]) == ({"tags": ["ß"]}, {"m": 1})
    assert placed["geometry"]["coordinates"] == pytest.approx([9, 0])
    assert unplaced == {
        "type": "Feature",
        "properties": {"last": None},
        "meta": {},
        "geometry": None,
    }
    assert len(geopandas.read_file(path)) == 2


def test_all_three_commands_work_behind_tls_and_a_password(apache, url, tmp_path, monkeypatch):
    monkeypatch.setenv("KAFKA_PASSWORD", PASSWORD)
    topic, dumped = apache.new_topic(), tmp_path / "dump.json"
    (points := tmp_path / "points.csv").write_text("id,lon,lat\n7,11,48\n")
    login = apache.new_user() | {"sasl.password": "${KAFKA_PASSWORD}"}
    address = login.pop("bootstrap.servers")
    apache.grant(login["sasl.username"], "topic", topic, "read", "write")
    apache.grant(login["sasl.username"], "group", f"{topic}*", "read")
    (login_file := tmp_path / "kafka.yaml").write_text(yaml.safe_dump(login))

    kafka = {"client_id": "c", "group_id": topic, "kafka_server": address, "settings": login}
    handlers = {topic: [{"table_name": "t"}]}
    settings = write_configuration(tmp_path, apache, url, handlers, kafka=kafka)
    options = "-k", address, "-t", topic, "--kafka_config", login_file
    with (
        running("postgis_consumer", settings),
        running("dump_consumer", *options, "-c", "c", "-g", f"{topic}-dump", "-f", dumped),
    ):
        assert run("vectorlayer_producer", *options, points).stdout == "Send 1 features\n"
        wait_for(lambda: sql(url, "SELECT id FROM t") == [(7,)])
        wait_for(lambda: dumped.exists() and b"[11.0,48.0]" in dumped.read_bytes())


def test_a_dump_whose_offsets_the_group_refuses_says_so(apache, tmp_path):
    apache.produce(topic := apache.new_topic(), numbered(3), partition=0)
    login, dumped, log = apache.new_user(), tmp_path / "dump.json", tmp_path / "log"
    apache.grant(login["sasl.username"], "topic", topic, "read")
    apache.grant(login["sasl.username"], "group", topic, "describe")
    options = "-k", login.pop("bootstrap.servers"), "-t", topic, "-c", "c", "-g", topic
    (login_file := tmp_path / "kafka.yaml").write_text(yaml.safe_dump(login))

    with (
        log.open("w") as out,
        running(
            "dump_consumer", *options, "--kafka_config", login_file, "-f", dumped, stderr=out
        ) as dump,
    ):
        wait_for(lambda: log.read_text().count("Grant Read on the group") > 1)
        dump.terminate()
        assert dump.wait() == 1

    assert "the next dump will repeat features" in log.read_text()
    assert len(json.loads(dumped.read_text())["features"]) == 3


def test_a_consumer_with_no_right_on_its_group_is_told_which_to_get(apache, url):
    topic, login = apache.new_topic(), apache.new_user()
    apache.grant(login["sasl.username"], "topic", topic, "read")

    with pytest.raises(ServiceError, match="Grant Read on the group"):
        catch_up(SimpleNamespace(settings=login), topic, url)


def test_a_lost_reply_about_offsets_doubles_no_row(apache, url):
    apache.produce(topic := apache.new_topic(), numbered(12))
    catch_up(apache.relayed, topic, url)
    apache.produce(topic, numbered(12, 20))
    fates = {"ListOffsets": iter([0, LOST, 0, LOST, 0, LOST])}

    with apache.cluster.disturbing(lambda asked: next(fates.get(asked, iter(())), 0), nodes=[2]):
        catch_up(apache.relayed, topic, url)

    assert catch_up(apache.relayed, topic, url) == list(range(20))
    assert rejects(url) == {}


def test_after_an_unclean_election_loading_goes_on_exactly_at_the_cut(apache, url):
    apache.produce(topic := apache.new_topic(partitions=1, **UNCLEAN), numbered(37), partition=0)
    with apache.losing_the_tail(topic):
        apache.produce(topic, numbered(37, 100), partition=0)
        assert len(eventually(catch_up, apache, topic, url)) == 100
    apache.produce(topic, numbered(100, 200), partition=0)

    assert eventually(catch_up, apache, topic, url) == list(range(200))
    assert "cut short" in rejects(url)[None]


def dump_once(broker, topic):
    out = io.BytesIO()
    with (
        dumping_to(out) as dump,
        closing(TopicFollower(Kafka(broker.settings), topic, topic, dump)) as follower,
    ):
        eventually(follower.catch_up)
    return [feature["properties"]["id"] for feature in json.loads(out.getvalue())["features"]]


def test_the_next_dump_notices_an_unclean_election_between_the_two(apache):
    apache.produce(topic := apache.new_topic(partitions=1, **UNCLEAN), numbered(37), partition=0)
    with apache.losing_the_tail(topic):
        apache.produce(topic, numbered(37, 100), partition=0)
        assert dump_once(apache, topic) == list(range(100))
    apache.produce(topic, numbered(100, 200), partition=0)

    assert dump_once(apache, topic) == list(range(100, 200))


def test_on_another_cluster_loading_waits_for_the_groups_offsets(broker, apache, url):
    broker.produce(topic := broker.new_topic(), numbered(10), partition=0)
    catch_up(broker, topic, url)
    apache.produce(apache.new_topic(topic), numbered(4, 20), partition=0)
    with pytest.raises(ServiceError, match=f"delete the row 'group group topic {topic}'"):
        catch_up(apache, topic, url)

    with closing(Consumer(apache.settings | {"group.id": "group"})) as tool:
        tool.commit(offsets=[TopicPartition(topic, 0, 6)], asynchronous=False)
    sql(url, "DELETE FROM roadlake_offsets")

    assert catch_up(apache, topic, url) == list(range(20))


def test_a_stop_that_a_finalizer_swallows_still_ends_the_consumer(broker, url, tmp_path):
    settings = write_configuration(
        tmp_path, broker, url, {broker.new_topic(): [{"table_name": "t"}]}
    )
    program = """
import signal, time
from roadlake_cli.ukis import postgis_consumer

class Garbage:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)

def sleep(seconds, sleep=time.sleep):
    time.sleep = sleep
    Garbage()

time.sleep = sleep
postgis_consumer()
"""

    subprocess.run([sys.executable, "-c", program, settings], check=True, timeout=120)
