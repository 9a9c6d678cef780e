"""Each service's settings in compose.yaml, against the same program run without Docker.

Only addresses and paths are changed, to free ports on loopback and to temporary folders.
"""

import json
import os
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import psycopg
import pytest
import redis
from confluent_kafka.admin import AdminClient

from roadlake.lake.catalog.database import Catalog
from roadlake.lake.storage.s3_client import s3_client
from roadlake.project import Project
from roadlake.roads.postgis.database import check_database
from roadlake.settings.storage import S3Settings
from roadlake.streams.kafka import Kafka
from roadlake.streams.writer import Writer
from tests.support import needs
from tests.support.herd import http_server
from tests.support.kafka_cluster import VERSION, kafka_jars, quiet
from tests.support.postgres import PROGRAM_FOLDERS, running_postgres
from tests.support.processes import free_port, free_ports, is_listening
from tests.support.programs import started

CONDA = needs.REPOSITORY / "benchmarks/.work/conda/bin"
DEPLOY = needs.REPOSITORY / "deploy"
SECRETS = {
    name: f"{number}f" * 32
    for number, name in enumerate(["POSTGRES_PASSWORD", "REDIS_PASSWORD", "S3_SECRET"], start=1)
} | {"ROADLAKE_TOKEN": "a-token"}


def compose_config(secrets):
    command = [needs.program("docker-compose", CONDA), "--env-file", os.devnull, "config"]
    options = {"cwd": needs.REPOSITORY, "capture_output": True, "text": True}
    return subprocess.run([*command, "--format", "json"], env=secrets, **options)


@pytest.fixture(scope="module")
def services():
    config = compose_config(SECRETS)
    assert (config.returncode, config.stderr) == (0, "")
    return json.loads(config.stdout)["services"]


@pytest.fixture
def settings(services, tmp_path, monkeypatch):
    """What a container of ours makes of deploy/roadlake.yaml."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name, value in services["worker"]["environment"].items():
        monkeypatch.setenv(name, value)
    (tmp_path / "roadlake.yaml").write_text((DEPLOY / "roadlake.yaml").read_text())
    return Project(tmp_path).settings


def moved(words, changes):
    for old, new in changes.items():
        assert any(old in word for word in words), old
        words = [word.replace(old, str(new)) for word in words]
    return words


@pytest.mark.parametrize("lacking", SECRETS)
def test_no_password_has_a_default(lacking):
    config = compose_config({name: value for name, value in SECRETS.items() if name != lacking})

    assert config.returncode != 0
    assert lacking in config.stderr


def test_ports_are_published_on_loopback_and_the_ui_to_no_other_container(services):
    assert {p["host_ip"] for each in services.values() for p in each.get("ports", [])} == {
        "127.0.0.1"
    }
    networks = services["ui"]["networks"].keys()
    assert [name for name, each in services.items() if networks & each["networks"]] == ["ui"]
    volumes = {n: {v["source"] for v in each.get("volumes", [])} for n, each in services.items()}
    assert {name for name in services if "ui" in volumes[name]} == {"daemon", "ui"}


def test_the_ui_comes_back_when_the_daemon_is_started_again(services, tmp_path):
    needs.program("socat")
    port, socket = free_port(), tmp_path / "s"
    ui, daemon = ([*services[n]["entrypoint"], *services[n]["command"]] for n in ("ui", "daemon"))
    ui = moved(ui, {"/ui/socket": socket, ":3000": f":{port},bind=127.0.0.1"})
    with (
        http_server(lambda _: (200, {}, b"Dagster")) as (inner, _),
        started(ui, tmp_path, tmp_path / "ui.log") as relay,
    ):
        changes = {"/ui/socket": socket, "roadlake up --port 3000": "sleep 600", "3000": inner}

        def page():
            try:
                return httpx.get(f"http://127.0.0.1:{port}", trust_env=False).text
            except httpx.TransportError:
                return None

        for _ in range(2):
            with started(moved(daemon, changes), tmp_path, tmp_path / "daemon.log"):
                assert relay.wait_for(page, "the UI") == "Dagster"
            assert page() is None


def test_redis_takes_the_workers_password_and_no_other(services, settings, tmp_path):
    port, url = free_port(), settings.dagster.workers.get_secret_value()
    program, *options = services["redis"]["command"]
    command = [needs.program(program), *options, "--bind", "127.0.0.1", "--port", port]
    with started(command, tmp_path, tmp_path / "log") as server:
        server.wait_for(lambda: is_listening(port), "Redis")

        assert redis.from_url(*moved([url], {"redis:6379": f"127.0.0.1:{port}"})).ping()
        with pytest.raises(redis.AuthenticationError):
            redis.Redis("127.0.0.1", port).ping()


def test_postgresql_gets_the_databases_that_the_project_names(services, settings, tmp_path):
    environment = services["postgis"]["environment"]
    user, password = environment["POSTGRES_USER"], environment["POSTGRES_PASSWORD"]
    with running_postgres(durable=False) as server:
        # What the image does before it runs our script.
        server.as_admin(f"CREATE ROLE {user} SUPERUSER LOGIN PASSWORD '{password}'")
        server.as_admin(f"CREATE DATABASE {user} OWNER {user}")
        urls = [settings.catalog, settings.postgis, settings.dagster.database]
        catalog, postgis, dagster = moved(
            [url.get_secret_value() for url in urls], {"@postgis/": f"@127.0.0.1:{server.port}/"}
        )
        psql = [needs.program("psql", *PROGRAM_FOLDERS), "-v", "ON_ERROR_STOP=1", "-f"]
        subprocess.run([*psql, DEPLOY / "databases.sql", catalog], check=True, capture_output=True)

        check_database(postgis)
        Catalog(catalog).close()
        psycopg.connect(dagster).close()


def test_kafka_starts_and_gets_the_projects_topic(services, settings, tmp_path):
    assert services["kafka"]["image"] == services["topic"]["image"] == f"apache/kafka:{VERSION}"
    inside, outside, controller = free_ports(3)
    changes = {"://:": "://127.0.0.1:", "kafka:": "127.0.0.1:", "/var/lib/kafka": tmp_path}
    changes |= {":19092": f":{inside}", ":9092": f":{outside}", ":9093": f":{controller}"}
    # The image turns KAFKA_A_B into the property a.b.
    properties = [
        f"{name.removeprefix('KAFKA_').lower().replace('_', '.')}={value}"
        for name, value in services["kafka"]["environment"].items()
    ]
    (tmp_path / "properties").write_text("\n".join(moved(properties, changes)))
    java = [needs.program("java"), "-XX:TieredStopAtLevel=1", "-Xmx512m", "-cp", kafka_jars() / "*"]
    tool = [*java, "kafka.tools.StorageTool", "format", "-t", "A" * 21 + "Q", "-c", "properties"]
    subprocess.run(tool, cwd=tmp_path, check=True, capture_output=True)
    script, *options = services["topic"]["command"]
    assert script.endswith("/kafka-topics.sh")
    assert settings.kafka["bootstrap.servers"] in options

    with started([*java, "kafka.Kafka", "properties"], tmp_path, tmp_path / "log") as server:
        server.wait_for(lambda: is_listening(inside), "Kafka")
        options = moved(options, {"kafka:19092": f"127.0.0.1:{inside}"})
        subprocess.run([*java, "org.apache.kafka.tools.TopicCommand", *options], check=True)

        topic, host = settings.layers["gps"].topic, quiet(f"127.0.0.1:{outside}")
        assert len(AdminClient(host).list_topics(timeout=60).topics[topic].partitions) == 8
        assert Writer(Kafka(host), topic).send([(b"van", b"{}")]) == 1


def test_the_s3_server_makes_the_bucket_asks_for_keys_and_keeps_files(services, settings, tmp_path):
    service, (port, *others) = services["s3"], free_ports(8)
    weed = needs.program("weed", CONDA)
    version = subprocess.run([weed, "version"], capture_output=True, text=True).stdout.split()
    assert service["image"].rpartition(":")[2] in version
    (data := tmp_path / "data").mkdir()
    inner = [f"{part}.port{end}" for part in ("master", "volume", "filer") for end in ("", ".grpc")]
    options = [f"-{n}={p}" for n, p in zip([*inner, "s3.port.grpc"], others, strict=True)]
    options += [f"-{part}.localSocket={tmp_path / part}" for part in ("s3", "filer")]
    changes = {"/data": data, "/s3.sh": DEPLOY / "s3.sh", "0.0.0.0": "127.0.0.1"}
    changes |= {f"={urlsplit(settings.s3.endpoint_url).port}": f"={port}"}
    serve = [*moved([*service["entrypoint"], *service["command"]], changes), *options]
    check = moved(service["healthcheck"]["test"][1:], {"/s3.sh": DEPLOY / "s3.sh"})
    environment = service["environment"] | {"S3_MASTER": f"127.0.0.1:{others[0]}.{others[1]}"}
    environment["PATH"] = os.pathsep.join([str(Path(weed).parent), os.defpath])
    client = s3_client(S3Settings(endpoint_url=f"http://127.0.0.1:{port}", region="us-east-1"))
    file = {"Bucket": urlsplit(settings.storage).hostname, "Key": "lake/a"}

    def is_healthy():
        return subprocess.run(check, env=environment).returncode == 0 and is_listening(port)

    with started(serve, data, tmp_path / "log", environment) as server:
        server.wait_for(is_healthy, "the bucket")
        client.put_object(**file, Body=b"fixes")
        address = f"http://127.0.0.1:{port}/{file['Bucket']}/{file['Key']}"
        assert httpx.get(address, trust_env=False).status_code == 403
    with started(serve, data, tmp_path / "log", environment) as server:
        server.wait_for(is_healthy, "the server's return")
        assert client.get_object(**file)["Body"].read() == b"fixes"
