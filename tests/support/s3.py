"""A real S3 server (moto) on loopback, with a fresh bucket for each test."""

import os
import subprocess
import sys
import uuid
from dataclasses import dataclass

import pytest

from roadlake.settings.storage import S3Settings
from roadlake.storage.choose import s3_client
from tests.support.processes import free_port, is_listening, wait_for


@dataclass
class Bucket:
    endpoint: str
    name: str
    settings: S3Settings
    client: object

    @property
    def url(self):
        return f"s3://{self.name}"


@pytest.fixture(scope="session")
def s3_endpoint():
    port = free_port()
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            wait_for(lambda: is_listening(port), what="the S3 server")
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


@pytest.fixture
def s3_bucket(s3_endpoint, monkeypatch):
    """The environment holds fake credentials and the endpoint, so no client can reach AWS."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in {
        "AWS_ACCESS_KEY_ID": "fake-access-key",
        "AWS_SECRET_ACCESS_KEY": "fake-secret-key",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": s3_endpoint,
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
    }.items():
        monkeypatch.setenv(name, value)
    settings = S3Settings(endpoint_url=s3_endpoint)
    bucket = Bucket(s3_endpoint, f"test-{uuid.uuid4().hex}", settings, s3_client(settings))
    bucket.client.create_bucket(Bucket=bucket.name)
    return bucket
