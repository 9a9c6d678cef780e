import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from platform_defs.instance import open_instance
from roadlake.archive import progress
from roadlake.errors import ServiceError
from roadlake.operations import alerts
from tests.support.dagster import Daemon
from tests.support.projects import gps_message


class Webhook(ThreadingHTTPServer):
    status = 200

    def __init__(self):
        self.bodies, self.subjects = [], []
        super().__init__(("127.0.0.1", 0), _Handler)

    def news(self):
        bodies, self.bodies = self.bodies, []
        return sorted((body["kind"], body["state"]) for body in bodies)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.subjects.append(body["subject"])
        status = 400 if body["subject"] == "refused" else self.server.status
        if status == 200:
            self.server.bodies.append(body)
        self.send_response(status)
        self.end_headers()


@pytest.fixture
def webhook():
    with Webhook() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def daemon(new_project, broker, webhook):
    project = new_project(
        kafka=broker.settings,
        layers={"gps": {"topic": broker.new_topic("gps"), "flush": "0 s"}},
        alerts={"webhook": f"http://127.0.0.1:{webhook.server_port}/secret-path"},
    )
    with open_instance(project) as instance:
        yield Daemon(project, instance)


@pytest.fixture
def after(daemon, webhook, monkeypatch):
    """What the webhook hears on a tick that many minutes later."""

    def tick(minutes):
        later = time.time_ns() + minutes * 60 * 10**9
        monkeypatch.setattr(time, "time_ns", lambda: later)
        daemon.tick("alerts")
        return webhook.news()

    return tick


def test_lag_is_told_once_and_again_when_it_is_over(daemon, broker, after):
    for minutes, expected in [(0, []), (6, []), (6, [("lag", "firing")]), (6, [])]:
        broker.produce("gps", [gps_message()])
        assert after(minutes) == expected

    daemon.settle("gps_kafka")

    assert after(1) == [("lag", "resolved")]


def test_a_busy_topic_that_is_always_a_flush_behind_is_no_lag(daemon, broker, after):
    for _ in range(3):
        daemon.settle("gps_kafka")
        broker.produce("gps", [gps_message()])
        assert after(8) == []


def test_a_silent_topic_is_told(broker, after):
    assert after(0) == after(59) == []
    assert after(2) == [("silence", "firing")]
    broker.produce("gps", [gps_message()])
    assert after(1) == [("silence", "resolved")]


def test_a_failed_run_reaches_the_webhook_even_if_that_is_down_at_first(daemon, broker, webhook):
    broker.produce("gps", [gps_message("van-77")])
    daemon.project.storage.write("archive", b"not a folder")
    daemon.launch("gps_kafka")

    webhook.status = 503
    with pytest.raises(ServiceError, match="503") as failure:
        daemon.tick("alerts")
    webhook.status = 200
    daemon.tick("alerts")

    (body,) = webhook.bodies
    assert (body["kind"], body["subject"]) == ("failed_run", "land_gps")
    assert "lake/archive" in body["message"]
    assert "van-77" not in body["text"]
    assert "secret-path" not in str(failure.value)


def test_an_alert_that_is_refused_holds_up_no_other(webhook):
    memory, url = {}, f"http://127.0.0.1:{webhook.server_port}"
    both = [alerts.Alert("lag", name, "It is behind.") for name in ("refused", "taken")]

    for _ in range(2):
        with pytest.raises(ServiceError, match="400"):
            alerts.announce(memory, url, "fleet", both)

    assert webhook.subjects == ["refused", "taken", "refused"]


def test_lag_is_not_called_over_because_the_topic_cannot_be_reached(broker, after, monkeypatch):
    broker.produce("gps", [gps_message()])
    assert after(0) + after(11) == [("lag", "firing")]

    monkeypatch.setattr(progress, "describe_topic", Mock(side_effect=ServiceError("No answer.")))

    assert after(1) == [("unreachable", "firing")]


def test_a_topic_made_anew_need_not_reach_its_old_end(daemon, broker, after, monkeypatch):
    def topic_ends_at(end):
        topic = SimpleNamespace(ends={0: end}, size=1)
        monkeypatch.setattr(progress, "describe_topic", lambda *_: topic)

    for end in (1000, 5, 10, 15):
        topic_ends_at(end)
        assert after(6) == []
