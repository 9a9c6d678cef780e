"""Tell a webhook when something goes wrong, once, and again when it is over."""

from dataclasses import dataclass
from typing import Any

import httpx

from roadlake.archive.layer import Layer
from roadlake.archive.progress import lag_of
from roadlake.archive.slow_clock import clock_problem
from roadlake.archive.totals import incidents_of
from roadlake.base.clock import HOUR_MS, iso_time
from roadlake.base.failures import Failures
from roadlake.base.http_client import http_client
from roadlake.errors import RoadlakeError, ServiceError
from roadlake.settings.base import milliseconds
from roadlake.settings.operations import AlertSettings
from roadlake.streams.kafka import Kafka


@dataclass(frozen=True)
class Alert:
    kind: str
    subject: str
    message: str

    @property
    def stops_flow(self) -> bool:
        return self.kind in ("lag", "silence", "unreachable")


#: Plain JSON, which the caller keeps between calls.
Memory = dict[str, Any]


def topic_alerts(
    layer: Layer, kafka: Kafka, settings: AlertSettings, memory: Memory
) -> tuple[list[Alert], int | None]:
    """With the lag, if known. Call it regularly: it judges by how the topic's end has moved."""
    name, now = str(layer.settings.topic), layer.lake.catalog.now_ms()
    newest = incidents_of(layer)[:1]
    alerts = [Alert("incident", layer.name, i.message) for i in newest if now - i.at < HOUR_MS]
    if problem := clock_problem(layer):
        alerts.append(Alert("clock", layer.name, problem))
    try:
        lag, topic = lag_of(layer, kafka)
    except RoadlakeError as error:
        # Nothing shows that these are over.
        told = [Alert(**alert) for alert in memory.get("told", {}).values()]
        alerts += [a for a in told if a.subject == layer.name and a.kind in ("lag", "silence")]
        return [*alerts, Alert("unreachable", layer.name, str(error))], None
    end = sum(topic.ends.values())

    seen = memory.setdefault(f"layer {layer.name}", {})
    if seen.get("end") != end:
        seen |= {"end": end, "end_since": now}
    # Archiving is behind for as long as it has not reached an end that the topic once had.
    # One that was made anew has lower ends.
    if not lag or not end - lag < seen.get("goal", 0) <= end:
        seen |= {"goal": end, "goal_since": now}

    seen |= {key: min(seen[key], now) for key in ("goal_since", "end_since")}  # A step back.

    if now - seen["goal_since"] >= milliseconds(settings.lag):
        message = f"{lag:,} records of {name} wait, some since {iso_time(seen['goal_since'])}."
        alerts.append(Alert("lag", layer.name, message))
    if now - seen["end_since"] >= milliseconds(settings.silence):
        message = f"{name} has had no new record since {iso_time(seen['end_since'])}."
        alerts.append(Alert("silence", layer.name, message))
    return alerts, lag


def announce(memory: Memory, webhook: str, project: str, alerts: list[Alert]) -> int:
    """Send what began or ended since the last call. What could not be sent is sent next time."""
    told = memory.get("told", {})
    current = {f"{alert.kind} {alert.subject}": vars(alert) for alert in alerts}
    news = [(key, "firing", current[key]) for key in current if key not in told]
    news += [(key, "resolved", told[key]) for key in told if key not in current]
    failures = Failures()
    for key, state, alert in news:
        text = f"roadlake {project}, {alert['subject']}, {state}: {alert['message']}"
        with failures.noting(_RefusedError):
            _post(webhook, {"text": _plain(text), "project": project, "state": state, **alert})
            told = {k: v for k, v in (told | {key: alert}).items() if k != key or state == "firing"}
            memory["told"] = told
    failures.raise_any()
    return len(news)


def _plain(text: str) -> str:
    """Chat services read these marks as links and mentions."""
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


class _RefusedError(ServiceError):
    """The webhook is up, so it may take the next alert."""


def _post(webhook: str, body: dict[str, str]) -> None:
    failed = "An alert did not reach `alerts.webhook` ({}). It will be sent again.".format
    try:
        with http_client(trust_env=True) as client:
            reply = client.post(webhook, json=body)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise ServiceError(failed(type(error).__name__)) from None
    if not reply.is_success:
        raise _RefusedError(failed(f"it answered {reply.status_code}"))
