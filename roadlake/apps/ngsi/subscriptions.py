"""Subscriptions, and the notifications that a change to an entity queues for them."""

import uuid
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Annotated, Any, Literal
from urllib.parse import unquote

import sqlalchemy as sa
from pydantic import AwareDatetime, BaseModel, BeforeValidator, Field, ValidationError

from roadlake.apps.ngsi.documents import (
    CORE_CONTEXT,
    AlreadyExistsError,
    Document,
    UnsupportedError,
    check_id,
    check_object,
    shown,
)
from roadlake.apps.ngsi.query import parse_query
from roadlake.apps.schema import notifications, subscriptions
from roadlake.base.clock import iso_time, to_ms
from roadlake.errors import InputError, NotFoundError
from roadlake.lake.catalog.database import Catalog

MAX_SUBSCRIPTIONS = 1000
MAX_WAITING = 1000

_DELIVERY_MEMBERS = ("status", "timesSent", "lastSuccess", "lastFailure", "lastFailureReason")

# The Semantic Data Aggregator sends a single name bare.
NameList = Annotated[list[str], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]


class _Selector(BaseModel, extra="forbid"):
    type: str | None = None
    id: str | None = None


class _Endpoint(BaseModel, extra="forbid"):
    uri: str
    accept: Literal["application/json", "application/ld+json"] = "application/json"


class _Notification(BaseModel, extra="forbid"):
    endpoint: _Endpoint
    attributes: NameList = []
    format: Literal["normalized", "keyValues"] = "normalized"


class Subscription(BaseModel, extra="forbid"):
    id: str
    type: Literal["Subscription"]
    notification: _Notification
    entities: list[_Selector] = []
    watched: NameList = Field([], alias="watchedAttributes")
    q: str | None = None
    is_active: bool = Field(True, alias="isActive")
    expires_at: AwareDatetime | None = Field(None, alias="expiresAt")
    name: str | None = None
    subscription_name: str | None = Field(None, alias="subscriptionName")
    description: str | None = None
    context: Any = Field(CORE_CONTEXT, alias="@context")

    def status(self, now_ms: int) -> str:
        if self.expires_at and to_ms(self.expires_at) <= now_ms:
            return "expired"
        return "active" if self.is_active else "paused"

    def condition(self) -> Callable[[Document], bool]:
        if not self.q:
            return lambda _: True
        # ngsildclient escapes the whole query as if for an address.
        return parse_query(self.q if set(self.q) & set('=<>"') else unquote(self.q))

    def wants(self, entity: Document, written: Collection[str]) -> bool:
        is_selected = not self.entities or any(
            each.type in (None, entity["type"]) and each.id in (None, entity["id"])
            for each in self.entities
        )
        is_watched = not self.watched or any(name in written for name in self.watched)
        return is_selected and is_watched and self.condition()(entity)


@dataclass(frozen=True)
class Subscriptions:
    catalog: Catalog

    def create(self, given: object) -> str:
        own_id = {"id": f"urn:ngsi-ld:Subscription:{uuid.uuid4()}"}
        document = _checked(own_id | check_object(given, "A subscription"))
        with self.catalog.write() as tx:
            taken = tx.scalars(sa.select(subscriptions.c.id)).all()
            if document["id"] in taken:
                raise AlreadyExistsError(f"The subscription {document['id']} exists already.")
            if len(taken) >= MAX_SUBSCRIPTIONS:
                raise InputError(f"The limit is {MAX_SUBSCRIPTIONS} subscriptions. Delete some.")
            fresh = {"delivery": {}, "failures": 0, "due_at": 0}
            tx.execute(subscriptions.insert(), {"id": document["id"], "document": document} | fresh)
        return str(document["id"])

    def all(self) -> list[Document]:
        rows = self.catalog.rows(subscriptions.select().order_by(subscriptions.c.id))
        return [self._shown(row) for row in rows]

    def get(self, id: str) -> Document:
        with self.catalog.read() as tx:
            return self._shown(_stored(tx, id))

    def update(self, id: str, given: object) -> None:
        with self.catalog.write() as tx:
            merged = _stored(tx, id).document | check_object(given, "A subscription") | {"id": id}
            document = _checked({name: merged[name] for name in merged if merged[name] is not None})
            tx.execute(subscriptions.update().filter_by(id=id), {"document": document, "due_at": 0})

    def delete(self, id: str) -> None:
        with self.catalog.write() as tx:
            _stored(tx, id)
            tx.execute(subscriptions.delete().filter_by(id=id))
            tx.execute(notifications.delete().filter_by(subscription=id))

    def _shown(self, row: sa.Row) -> Document:
        return row.document | {
            "status": Subscription(**row.document).status(self.catalog.now_ms()),
            "notification": row.document["notification"] | row.delivery,
        }


def active_subscriptions(tx: sa.Connection, now_ms: int) -> list[Subscription]:
    stored = (Subscription(**each) for each in tx.scalars(sa.select(subscriptions.c.document)))
    return [each for each in stored if each.status(now_ms) == "active"]


def queue_notification(
    tx: sa.Connection, subscription: Subscription, entity: Document, now_ms: int
) -> None:
    form, own = subscription.notification, notifications.c.subscription == subscription.id
    document = {
        "id": f"urn:ngsi-ld:Notification:{uuid.uuid4()}",
        "type": "Notification",
        "subscriptionId": subscription.id,
        "notifiedAt": iso_time(now_ms),
        "data": [shown(entity, [form.format], form.attributes)],
    }
    number = (tx.scalar(sa.select(sa.func.max(notifications.c.number)).where(own)) or 0) + 1
    row = {"subscription": subscription.id, "number": number, "created_at": now_ms}
    tx.execute(notifications.insert(), row | {"document": document})
    tx.execute(notifications.delete().where(own, notifications.c.number <= number - MAX_WAITING))


def _stored(tx: sa.Connection, id: str) -> sa.Row:
    if row := tx.execute(subscriptions.select().filter_by(id=check_id(id))).first():
        return row
    raise NotFoundError(f"There is no subscription {id}.")


def _checked(given: Document) -> Document:
    from roadlake.apps.ngsi.hosts import parse_address

    check_id(given["id"])
    # What a GET added may be sent back.
    document = {name: value for name, value in given.items() if name != "status"}
    if isinstance(form := document.get("notification"), dict):
        document["notification"] = {n: form[n] for n in form if n not in _DELIVERY_MEMBERS}
    try:
        subscription = Subscription.model_validate(document)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        member = ".".join(map(str, error["loc"]))
        if error["type"] == "extra_forbidden":
            raise UnsupportedError(f"{member} is not supported in subscriptions.") from None
        raise InputError(f"{member}: {error['msg']}.") from None
    if not subscription.entities and not subscription.watched:
        raise InputError("A subscription needs `entities` or `watchedAttributes`.")
    parse_address(subscription.notification.endpoint.uri)
    subscription.condition()
    return subscription.model_dump(mode="json", by_alias=True, exclude_unset=True)
