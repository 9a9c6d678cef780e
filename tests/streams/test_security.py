"""Real clients log in over real sockets. The server's side of TLS and SASL is our proxy's."""

import ssl
import subprocess

import pytest

from roadlake.errors import ServiceError, SettingsError
from roadlake.streams import topic as topics
from roadlake.streams.writer import Writer
from tests.support import needs
from tests.support.archive import archive, numbered, numbers_in
from tests.support.kafka_proxy import proxied

PLAIN = {"sasl.mechanism": "PLAIN", "sasl.username": "me", "sasl.password": "0123-hunter2"}
OAUTH = {"sasl.mechanism": "OAUTHBEARER", "oauth_cb": "login:token"}
LOGIN = "import time\n\ndef token(config):\n    return 'hunter2', time.time() + 900\n"
TLS = {
    "ssl.ca.location": "cert.pem",
    "ssl.certificate.location": "cert.pem",
    "ssl.key.location": "key.pem",
}


def accepts(login):
    return login == b"\0me\x000123-hunter2" or b"auth=Bearer hunter2\x01" in login


@pytest.fixture
def tls(tmp_path):
    """Asks for the client's certificate too."""
    command = "req -x509 -newkey ed25519 -nodes -keyout key.pem -out cert.pem -subj /CN=127.0.0.1"
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    openssl = needs.program("openssl")
    subprocess.run([openssl, *command.split(), *names], cwd=tmp_path, check=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=tmp_path / "cert.pem")
    context.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    context.verify_mode = ssl.CERT_REQUIRED
    return context


@pytest.fixture
def connect(new_project, tmp_path, broker):
    def make(proxy, protocol, settings, login=LOGIN):
        (tmp_path / "login.py").write_text(login)
        kafka = proxy.settings | {"security.protocol": protocol} | settings
        return new_project(tmp_path, kafka=kafka, layers={"gps": {"topic": broker.new_topic("t")}})

    return make


@pytest.mark.parametrize(
    ("protocol", "login"),
    [("ssl", {}), ("sasl_plaintext", PLAIN), ("sasl_ssl", PLAIN), ("sasl_ssl", OAUTH)],
)
def test_writing_and_archiving_work_behind_a_login(connect, broker, tls, protocol, login):
    guards = {"tls": tls if "ssl" in protocol else None, "accepts": accepts if login else None}
    with proxied(broker, **guards) as proxy:
        project = connect(proxy, protocol, TLS | login)
        Writer(project.kafka, "t").send((None, value) for value in numbered(range(9)))
        archive(project)

    assert numbers_in(project) == list(range(9))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (TLS | PLAIN | {"sasl.password": "hunter2!"}, "bad login"),
        (PLAIN, "certificate verify failed"),
    ],
)
def test_a_refused_login_is_explained_without_the_password(
    connect, broker, tls, monkeypatch, settings, cause
):
    monkeypatch.setattr(topics, "TIMEOUT_S", 1.5)
    with (
        proxied(broker, tls=tls, accepts=accepts) as proxy,
        pytest.raises(ServiceError, match=cause) as error,
    ):
        archive(connect(proxy, "sasl_ssl", settings))

    assert "hunter2" not in str(error.value)


def test_a_token_function_that_fails_is_named_without_its_text(connect, broker):
    login = "def token(config):\n    raise KeyError('hunter2')\n"
    with (
        proxied(broker, accepts=accepts) as proxy,
        pytest.raises(ServiceError, match=r"oauth_cb.*KeyError") as error,
    ):
        archive(connect(proxy, "sasl_plaintext", OAUTH, login))

    assert "hunter2" not in str(error.value)


def test_an_unknown_kafka_setting_is_named(new_project, broker):
    project = new_project(kafka=broker.settings | {"sasl.pasword": "hunter2"})

    with pytest.raises(SettingsError, match=r"sasl\.pasword") as error:
        Writer(project.kafka, "t")

    assert "hunter2" not in str(error.value)
