"""Real S3 servers on loopback that check credentials, with a fresh bucket for each test."""

import json
import os
import uuid
from contextlib import contextmanager
from dataclasses import dataclass

import pytest

from roadlake.lake.storage.s3_client import s3_client
from roadlake.settings.storage import S3Settings
from tests.support import needs
from tests.support.processes import free_port, is_listening
from tests.support.programs import started

ACCESS_KEY, SECRET_KEY = "fake-access-key", "fake-secret-key"
_CONDA = needs.REPOSITORY / "benchmarks/.work/conda/bin"


@dataclass
class Bucket:
    endpoint: str
    name: str
    settings: S3Settings
    client: object

    @property
    def url(self):
        return f"s3://{self.name}"


def seaweedfs_command(folder, port):
    """Run it in `folder`. Its data stays there, so it can be started again after a kill."""
    # Each bucket takes volumes of its own: seven, by default.
    (folder / "master.toml").write_text("[master.volume_growth]\ncopy_1 = 1\n")
    keys = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
    identity = {"name": "tests", "credentials": keys, "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = {port}
    while len(ports) < 8:
        ports.add(free_port())
    inner = [
        f"{part}.port{kind}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")
    ]
    options = dict(zip([*inner, "s3.port.grpc"], ports - {port}, strict=True)) | {
        "s3.port": port,
        "s3.port.iceberg": 0,
        "s3.config": folder / "s3.json",
        "dir": folder,
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "master.telemetry": "false",
        "master.peers": "none",
        "master.volumeSizeLimitMB": 1024,
        "volume.max": 10_000,
        "volume.minFreeSpace": "100MiB",
        "filer.localSocket": folder / "filer.sock",
        "s3.localSocket": folder / "s3.sock",
    }
    weed = needs.program("weed", _CONDA)
    return [weed, "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]


def rclone_command(folder, port):
    rclone = needs.program("rclone", _CONDA)
    options = "--addr", f"127.0.0.1:{port}", "--auth-key", f"{ACCESS_KEY},{SECRET_KEY}"
    return [rclone, "serve", "s3", folder, *options, "--config", os.devnull]


@contextmanager
def running_s3(root, command=seaweedfs_command):
    """Yields the server's URL."""
    (folder := root / "data").mkdir(parents=True)
    port = free_port()
    with started(command(folder, port), folder, root / "server.log") as server:
        server.wait_for(lambda: is_listening(port), "the S3 server")
        yield f"http://127.0.0.1:{port}"


def use_server(endpoint, monkeypatch):
    """The environment holds the server's credentials and address, so no client can reach AWS."""
    for variable in [each for each in os.environ if each.startswith("AWS_")]:
        monkeypatch.delenv(variable)
    for variable, value in {
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
    }.items():
        monkeypatch.setenv(variable, value)


def new_bucket(endpoint, monkeypatch, name=None):
    use_server(endpoint, monkeypatch)
    settings = S3Settings(endpoint_url=endpoint)
    bucket = Bucket(endpoint, name or f"test-{uuid.uuid4().hex}", settings, s3_client(settings))
    bucket.client.create_bucket(Bucket=bucket.name)
    return bucket


def start_s3(cluster, bucket):
    """As the cluster's program `s3`, for a benchmark. Returns its URL."""
    (folder := cluster.root / "s3").mkdir()
    cluster.start_server("s3", port := free_port(), *seaweedfs_command(folder, port))
    return new_bucket(f"http://127.0.0.1:{port}", pytest.MonkeyPatch(), bucket).endpoint


@pytest.fixture(scope="session")
def s3_endpoint(tmp_path_factory):
    with running_s3(tmp_path_factory.mktemp("s3")) as endpoint:
        yield endpoint


@pytest.fixture(scope="session")
def rclone_endpoint(tmp_path_factory):
    with running_s3(tmp_path_factory.mktemp("rclone"), rclone_command) as endpoint:
        yield endpoint


@pytest.fixture
def s3_bucket(s3_endpoint, monkeypatch):
    return new_bucket(s3_endpoint, monkeypatch)
