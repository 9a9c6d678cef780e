"""Entities in the catalog. A change and its notifications are committed together."""

import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import sqlalchemy as sa

from roadlake.apps.ngsi.documents import (
    CORE_CONTEXT,
    MAX_BYTES,
    AlreadyExistsError,
    Document,
    check_id,
    check_name,
    check_object,
    checked_attributes,
)
from roadlake.apps.ngsi.subscriptions import Subscription, active_subscriptions, queue_notification
from roadlake.apps.schema import entities
from roadlake.base.clock import iso_time
from roadlake.errors import InputError, NotFoundError
from roadlake.lake.catalog.database import Catalog

#: Which of the given attributes a change may write.
Only = Literal["new", "existing"] | None


@dataclass(frozen=True)
class EntityStore:
    catalog: Catalog

    def find(self, types: Collection[str]) -> Iterator[Document]:
        """By id, with their system times. With no types, all."""
        query = sa.select(entities.c.document).order_by(entities.c.id)
        if types:
            query = query.where(entities.c.type.in_([check_name(t, "A type") for t in types]))
        with self.catalog.read() as tx:
            yield from tx.scalars(query.execution_options(yield_per=100))

    def get(self, id: str) -> Document:
        with self.catalog.read() as tx:
            return _stored(tx, id)

    def types(self) -> list[str]:
        return sorted(self.catalog.values(sa.select(entities.c.type).distinct()))

    def append(self, id: str, attributes: Document) -> None:
        with self.changing() as changes:
            changes.append(id, attributes)

    def delete(self, id: str) -> None:
        with self.changing() as changes:
            changes.delete(id)

    @contextmanager
    def changing(self) -> Iterator["Changes"]:
        with self.catalog.write() as tx:
            yield Changes(tx, self.catalog.now_ms())


@dataclass(frozen=True)
class Changes:
    """One transaction. A change that is refused has written nothing, so others can follow it."""

    tx: sa.Connection
    now_ms: int

    def exists(self, id: object) -> bool:
        return self.tx.scalar(sa.select(entities.c.id).filter_by(id=check_id(id))) is not None

    def create(self, given: Document) -> None:
        if self.exists(given.get("id")):
            raise AlreadyExistsError(f"The entity {given['id']} exists already.")
        self.replace(given)

    def replace(self, given: Document) -> None:
        entity = {
            "id": check_id(given.get("id")),
            "type": check_name(given.get("type"), "The type"),
            "@context": given.get("@context", CORE_CONTEXT),
            "createdAt": iso_time(self.now_ms),
        }
        self._save(entity, checked_attributes(given))

    def append(self, id: str, given: object, only: Only = None) -> tuple[list[str], list[str]]:
        """Returns the names that were written, and those that `only` left out."""
        attributes, entity = checked_attributes(given), _stored(self.tx, id)
        chosen = {
            name: attribute
            for name, attribute in attributes.items()
            if only is None or (name in entity) == (only == "existing")
        }
        if chosen:
            self._save(entity, chosen)
        return list(chosen), [name for name in attributes if name not in chosen]

    def patch(self, id: str, name: str, members: object) -> None:
        attribute = _attribute(_stored(self.tx, id), name)
        self.append(id, {name: attribute | check_object(members, "An attribute")})

    def delete_attribute(self, id: str, name: str) -> None:
        _attribute(entity := _stored(self.tx, id), name)
        del entity[name]
        self._save(entity, {})

    def delete(self, id: str) -> None:
        _stored(self.tx, id)
        self.tx.execute(entities.delete().filter_by(id=id))

    def _save(self, entity: Document, written: Document) -> None:
        now = entity["modifiedAt"] = iso_time(self.now_ms)
        for name, attribute in written.items():
            created = entity.get(name, {}).get("createdAt", now)
            entity[name] = attribute | {"createdAt": created, "modifiedAt": now}
        if len(json.dumps(entity)) > MAX_BYTES:
            raise InputError(f"The entity would be larger than the limit of {MAX_BYTES:,} bytes.")
        self.tx.execute(entities.delete().filter_by(id=entity["id"]))
        row = {"id": entity["id"], "type": entity["type"], "document": entity}
        self.tx.execute(entities.insert(), row)
        for subscription in self._subscriptions:
            if subscription.wants(entity, written):
                queue_notification(self.tx, subscription, entity, self.now_ms)

    @cached_property
    def _subscriptions(self) -> list[Subscription]:
        return active_subscriptions(self.tx, self.now_ms)


def _stored(tx: sa.Connection, id: str) -> Document:
    if document := tx.scalar(sa.select(entities.c.document).filter_by(id=check_id(id))):
        return document
    raise NotFoundError(f"There is no entity {id}.")


def _attribute(entity: Document, name: str) -> Document:
    if name == "@context" or not isinstance(entity.get(name), dict):
        raise NotFoundError(f"{entity['id']} has no attribute {name!r}.")
    return entity[name]
