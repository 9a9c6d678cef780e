"""What the entities declare, wherever they are kept."""

import hashlib
import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

from roadlake.apps.ngsi.documents import Document, value_of
from roadlake.apps.ngsi.store import EntityStore
from roadlake.errors import InputError, NotFoundError
from roadlake.lake.catalog.database import Catalog
from roadlake.settings.apps import AppsSettings
from roadlake.settings.base import suggestion

APPLICATION, SOURCE, PROCESSOR = "StreamApplication", "MetricSource", "MetricProcessor"
TARGET = "MetricTarget"
#: Users come before what they use, which is the order in which they can be removed.
TYPES = (TARGET, PROCESSOR, SOURCE, APPLICATION)

_TOPIC = re.compile(r"[A-Za-z0-9._-]{1,249}")


class Entities(Protocol):
    """Entities are normalized and have their system times. A missing one is a `NotFoundError`."""

    def find(self, types: Collection[str]) -> Iterator[Document]: ...

    def get(self, id: str) -> Document: ...

    def append(self, id: str, attributes: Document) -> None: ...

    def delete(self, id: str) -> None: ...


def open_entities(catalog: Catalog, settings: AppsSettings) -> Entities:
    if (broker := settings.broker) is None:
        return EntityStore(catalog)
    from roadlake.apps.ngsi.remote import RemoteEntities

    token = broker.token.get_secret_value() if broker.token else None
    return RemoteEntities(broker.url.get_secret_value(), token, broker.context)


@dataclass(frozen=True)
class Entity:
    document: Document

    @property
    def id(self) -> str:
        return str(self.document["id"])

    @property
    def type(self) -> str:
        return str(self.document["type"])

    @property
    def action(self) -> str:
        return str(self.value("action")).strip().upper()

    @property
    def action_time(self) -> str | None:
        """Tells a START that was sent again from the one before."""
        action = self.document.get("action")
        return action.get("modifiedAt") if isinstance(action, dict) else None

    @property
    def info(self) -> str:
        state = self.document.get("state")
        return str(value_of(state.get("stateInfo")) or "") if isinstance(state, dict) else ""

    @property
    def default_topic(self) -> str:
        return self.id.removeprefix("urn:ngsi-ld:").replace(":", "-").lower()

    @property
    def arguments(self) -> dict[str, str]:
        given = self.value("arguments") or {}
        if not isinstance(given, dict):
            raise InputError('The arguments must be a map, like {"interval": "10"}.')
        return {name: v if isinstance(v, str) else json.dumps(v) for name, v in given.items()}

    def check_action(self) -> None:
        if self.action not in ("START", "STOP", "END"):
            raise InputError("The action must be START, STOP or END.")

    def value(self, attribute: str) -> Any:
        return value_of(self.document.get(attribute))

    def text(self, attribute: str) -> str:
        if not isinstance(text := self.value(attribute), str):
            raise InputError(f"{self.id} needs the attribute {attribute}, as text.")
        return text


def request_hash(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


class Declarations:
    def __init__(
        self, entities: Entities, expected: Iterable[str], layer_topics: Mapping[str, str | None]
    ) -> None:
        found = {document["id"]: Entity(document) for document in entities.find(TYPES)}
        # A listing that comes in pages can skip an entity, whose job would then be cancelled.
        for id in set(expected) - set(found):
            with suppress(NotFoundError):
                found[id] = Entity(entities.get(id))
        self.by_id = {id: entity for id, entity in found.items() if entity.type in TYPES}
        self._layer_topics = layer_topics
        self._users: dict[str, list[Entity]] = {}
        self._writers: dict[str, Entity] = {}
        for entity in sorted(self.by_id.values(), key=_age):
            if entity.type in (PROCESSOR, TARGET):
                for used in (entity.value("hasInput"), entity.value("hasApplication")):
                    self._users.setdefault(str(used), []).append(entity)
            if entity.type == PROCESSOR:
                self._writers.setdefault(entity.default_topic, entity)

    def has(self, id: str, type: str) -> bool:
        return id in self.by_id and self.by_id[id].type == type

    def user_of(self, id: str) -> str | None:
        """An entity that needs this one, directly or through others, and is not being ended."""
        seen, waiting = {id}, [id]
        while waiting:
            for user in self._users.get(waiting.pop(), []):
                if user.action != "END":
                    return user.id
                if user.id not in seen:
                    seen.add(user.id)
                    waiting.append(user.id)
        return None

    def related(self, entity: Entity, relationship: str, *types: str) -> Entity:
        id = entity.text(relationship)
        if not any(self.has(id, type) for type in types):
            raise InputError(f"Its {relationship}, {id}, is no {' or '.join(types)} that exists.")
        return self.by_id[id]

    def topic_of(self, entity: Entity) -> str:
        """Where a source's records, or a processor's results, are."""
        topic = entity.default_topic
        if entity.type == PROCESSOR and self._writers[topic] != entity:
            raise InputError(f"{self._writers[topic].id} writes to {topic}. Choose another id.")
        if entity.type == SOURCE and "layer" in entity.document:
            if "topic" in entity.document:
                raise InputError(f"{entity.id} names a topic and a layer. Keep one.")
            topic = self._topic_of_layer(entity.text("layer"))
        elif entity.type == SOURCE and "topic" in entity.document:
            topic = entity.text("topic")
        if not _TOPIC.fullmatch(topic):
            raise InputError(f"{topic!r} is no topic name, which has letters, digits and . _ -")
        return topic

    def input_of(self, processor: Entity) -> str:
        topic = self._input_topic(processor)
        upstream = [topic]
        with suppress(InputError):  # A gap further up is another processor's to report.
            while len(upstream) <= len(self._writers) and upstream[-1] in self._writers:
                upstream.append(self._input_topic(self._writers[upstream[-1]]))
        if processor.default_topic in upstream:
            raise InputError("Its results would come back to it as input.")
        return topic

    def _input_topic(self, processor: Entity) -> str:
        return self.topic_of(self.related(processor, "hasInput", SOURCE, PROCESSOR))

    def _topic_of_layer(self, layer: str) -> str:
        if layer not in self._layer_topics:
            hint = suggestion(layer, list(self._layer_topics))
            raise InputError(f"The project has no layer {layer!r}; {hint}")
        if topic := self._layer_topics[layer]:
            return topic
        raise InputError(f"The layer {layer} has no `topic`.")


def _age(entity: Entity) -> tuple[str, str]:
    return str(entity.document.get("createdAt")), entity.id


def overview(entities: Entities) -> list[dict[str, str]]:
    """Each entity's state. Of `stateInfo` only the first line: the rest may quote a job's data."""
    return [
        {
            "id": entity.id,
            "type": entity.type,
            "action": str(entity.value("action") or ""),
            "state": str(entity.value("state") or ""),
            "job": str(entity.value("jobId") or ""),
            "info": entity.info.partition("\n")[0],
        }
        for entity in sorted(map(Entity, entities.find(TYPES)), key=lambda entity: entity.id)
    ]
