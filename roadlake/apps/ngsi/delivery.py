"""Send queued notifications: in order for each subscription, and at least once."""

import json
from collections.abc import Collection
from dataclasses import dataclass

import sqlalchemy as sa

from roadlake.apps.ngsi.documents import JSON_LD, Document, as_plain_json
from roadlake.apps.ngsi.subscriptions import Subscription
from roadlake.apps.schema import notifications, subscriptions
from roadlake.base.clock import DAY_MS, MINUTE_MS, is_pending, iso_time
from roadlake.base.retry import backoff_s
from roadlake.errors import InputError, RoadlakeError
from roadlake.lake.catalog.database import Catalog

# For this long a sender has a subscription to itself. If it dies, another takes over.
_CLAIM_MS = MINUTE_MS
_FIRST_WAIT_S, _LONGEST_WAIT_S = 1, 300
_GIVE_UP_MS = DAY_MS


@dataclass(frozen=True)
class Courier:
    catalog: Catalog
    allowed_hosts: Collection[str]

    def due(self, overdue_ms: int = 0) -> list[str]:
        """The subscriptions that have a notification to send."""
        now = self.catalog.now_ms()

        def has_come(time: sa.Column) -> sa.ColumnElement[bool]:
            """One that is later than any wait was set before the clock went back."""
            return (time <= now - overdue_ms) | (time > now + 1000 * _LONGEST_WAIT_S)

        waiting = sa.exists().where(
            notifications.c.subscription == subscriptions.c.id, has_come(notifications.c.created_at)
        )
        due = sa.select(subscriptions.c.id).where(has_come(subscriptions.c.due_at), waiting)
        return self.catalog.values(due)

    def deliver_due(self) -> None:
        for id in self.due():
            self.deliver(id)

    def deliver(self, id: str) -> None:
        """Until the subscription has nothing waiting, or must wait itself."""
        while claimed := self._claim(id):
            subscription, notification = claimed
            try:
                self._post(Subscription(**subscription.document), notification.document)
            except RoadlakeError as error:
                self._note(subscription, notification, error)
            else:
                self._note(subscription, notification, None)

    def _claim(self, id: str) -> tuple[sa.Row, sa.Row] | None:
        oldest = notifications.select().filter_by(subscription=id).order_by("number").limit(1)
        with self.catalog.write() as tx:
            now = self.catalog.now_ms()
            subscription = tx.execute(subscriptions.select().filter_by(id=id)).first()
            notification = tx.execute(oldest).first()
            if (
                not subscription
                or not notification
                or is_pending(subscription.due_at, _LONGEST_WAIT_S, now)
            ):
                return None
            tx.execute(subscriptions.update().filter_by(id=id), {"due_at": now + _CLAIM_MS})
        return subscription, notification

    def _post(self, subscription: Subscription, notification: Document) -> None:
        from roadlake.apps.ngsi.hosts import requesting  # Sensors never send.

        endpoint = subscription.notification.endpoint
        headers: dict[str, str] = {}
        if endpoint.accept == JSON_LD:
            body = notification | {"@context": notification["data"][0]["@context"]}
        else:
            data, headers = as_plain_json(notification["data"])
            body = notification | {"data": data}
        headers["Content-Type"] = endpoint.accept
        content = json.dumps(body)
        with requesting("POST", endpoint.uri, self.allowed_hosts, content=content, headers=headers):
            pass

    def _note(self, subscription: sa.Row, sent: sa.Row, error: RoadlakeError | None) -> None:
        now, delivery = self.catalog.now_ms(), dict(subscription.delivery)
        delivery["timesSent"] = delivery.get("timesSent", 0) + 1
        if error:
            delivery |= {"status": "failed", "lastFailure": iso_time(now)}
            delivery["lastFailureReason"] = str(error)
        else:
            delivery |= {"status": "ok", "lastSuccess": iso_time(now)}
        # A host that is not allowed is no outage.
        is_retried = error is not None and not isinstance(error, InputError)
        wait_ms = round(1000 * backoff_s(subscription.failures + 1, _FIRST_WAIT_S, _LONGEST_WAIT_S))
        values = {
            "delivery": delivery,
            "failures": subscription.failures + 1 if is_retried else 0,
            "due_at": now + wait_ms if is_retried else 0,
        }
        too_old = notifications.c.created_at < now - _GIVE_UP_MS
        # Numbers start again when a queue is empty, so the time tells this one from a later one.
        this_one = sa.and_(
            notifications.c.number == sent.number, notifications.c.created_at == sent.created_at
        )
        done = notifications.delete().filter_by(subscription=subscription.id)
        with self.catalog.write() as tx:
            tx.execute(subscriptions.update().filter_by(id=subscription.id), values)
            tx.execute(done.where(too_old if is_retried else this_one))
