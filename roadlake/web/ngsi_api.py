"""The NGSI-LD calls for entities, batches and subscriptions."""

from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import quote

from fastapi import APIRouter, Depends, Request, Response

from roadlake.apps.ngsi.documents import PREFIX, UnsupportedError, check_object, shown
from roadlake.apps.ngsi.query import parse_query
from roadlake.apps.ngsi.store import Changes, EntityStore, Only
from roadlake.apps.ngsi.subscriptions import Subscriptions
from roadlake.errors import InputError
from roadlake.web.access import require_token
from roadlake.web.ngsi_http import (
    MAX_PAGE,
    Body,
    OwnCatalog,
    Page,
    documents_reply,
    options_among,
    refuse_others,
    reply,
    split,
)
from roadlake.web.refusals import ExplainingRoute, ngsi_problem, status_of

Endpoint = TypeVar("Endpoint", bound=Callable[..., Any])

router = APIRouter(prefix=PREFIX, route_class=ExplainingRoute, tags=["NGSI-LD"])

_FORMS = ("normalized", "keyValues", "sysAttrs")
# Up to here, a body over the limit is refused by `Body`, in a form that clients can read.
_LARGEST_EXPLAINED_BYTES = 16 << 20
_ENTITY = {"id": "urn:ngsi-ld:Bus:1", "type": "Bus", "seats": {"type": "Property", "value": 40}}


def _route(
    method: str, path: str, status: int = 200, example: object = None
) -> Callable[[Endpoint], Endpoint]:
    """With and without a final slash. Whatever writes needs the token. `example` is a body."""
    body = {"requestBody": {"content": {"application/json": {"example": example}}}}

    def add(endpoint: Endpoint) -> Endpoint:
        for slash in ("/", ""):
            router.add_api_route(
                path + slash,
                endpoint,
                methods=[method],
                status_code=status,
                dependencies=[] if method == "GET" else [Depends(require_token)],
                include_in_schema=not slash,
                openapi_extra=body if example else None,
                max_body_size=_LARGEST_EXPLAINED_BYTES,
            )
        return endpoint

    return add


def _created(kind: str, id: str) -> Response:
    return Response(None, 201, {"Location": f"{PREFIX}/{kind}/{quote(id, safe=':')}"})


@_route("POST", "/entities", 201, _ENTITY)
def create_entity(catalog: OwnCatalog, body: Body) -> Response:
    """Create an entity."""
    with EntityStore(catalog).changing() as changes:
        changes.create(check_object(body, "An entity"))
    return _created("entities", body["id"])


@_route("GET", "/entities")
def query_entities(
    catalog: OwnCatalog,
    page: Page,
    type: str = "",
    id: str = "",
    q: str = "",
    attrs: str = "",
    options: str = "",
) -> Response:
    """The entities that meet all the conditions given, ordered by id.

    `type`, `id` and `attrs` are lists with commas, and `q` is a query such as `seats>30`.
    """
    known = "type", "id", "q", "attrs", "options", "limit", "offset", "count"
    refuse_others(page.request.query_params, *known)
    forms, ids, names = options_among(options, *_FORMS), split(id), split(attrs)
    holds = parse_query(q) if q else None
    return page.reply(
        shown(entity, forms, names)
        for entity in EntityStore(catalog).find(split(type))
        if (not ids or entity["id"] in ids)
        and (not names or any(name in entity for name in names))
        and (not holds or holds(entity))
    )


@_route("POST", "/entities/{id:path}/attrs", 204)
def append_attributes(id: str, catalog: OwnCatalog, body: Body, options: str = "") -> Response:
    """Add or overwrite attributes."""
    return _append(EntityStore(catalog), id, body, _overwriting(options))


@_route("PATCH", "/entities/{id:path}/attrs", 204)
def update_attributes(id: str, catalog: OwnCatalog, body: Body) -> Response:
    """Overwrite attributes that exist."""
    return _append(EntityStore(catalog), id, body, "existing")


def _overwriting(options: str) -> Only:
    return "new" if options_among(options, "noOverwrite") else None


def _append(store: EntityStore, id: str, body: object, only: Only) -> Response:
    with store.changing() as changes:
        written, left_out = changes.append(id, body, only)
    reason = "It exists already." if only == "new" else "It does not exist."
    refusals = [{"attributeName": name, "reason": reason} for name in left_out]
    if refusals:
        return reply({"updated": written, "notUpdated": refusals}, 207)
    return Response(None, 204)


@_route("PATCH", "/entities/{id:path}/attrs/{name}", 204)
def update_attribute(id: str, name: str, catalog: OwnCatalog, body: Body) -> None:
    """Change some members of one attribute."""
    with EntityStore(catalog).changing() as changes:
        changes.patch(id, name, body)


@_route("DELETE", "/entities/{id:path}/attrs/{name}", 204)
def delete_attribute(id: str, name: str, catalog: OwnCatalog) -> None:
    """Delete one attribute."""
    with EntityStore(catalog).changing() as changes:
        changes.delete_attribute(id, name)


@_route("GET", "/entities/{id:path}")
def get_entity(
    id: str, request: Request, catalog: OwnCatalog, attrs: str = "", options: str = ""
) -> Response:
    """One entity."""
    entity = EntityStore(catalog).get(id)
    return documents_reply(request, shown(entity, options_among(options, *_FORMS), split(attrs)))


@_route("DELETE", "/entities/{id:path}", 204)
def delete_entity(id: str, catalog: OwnCatalog) -> None:
    """Delete an entity."""
    EntityStore(catalog).delete(id)


@_route("GET", "/types")
def list_types(request: Request, catalog: OwnCatalog) -> Response:
    """The types that entities have."""
    head = {"id": "urn:ngsi-ld:EntityTypeList:all", "type": "EntityTypeList"}
    return documents_reply(request, head | {"typeList": EntityStore(catalog).types()})


@_route("POST", "/entityOperations/{operation}", 204)
def change_entities(operation: str, catalog: OwnCatalog, body: Body, options: str = "") -> Response:
    """Create, upsert, update or delete a list of entities. Each succeeds or fails by itself."""
    refuse_others([operation], "create", "upsert", "update", "delete")
    options_among(options, *(["noOverwrite"] if operation == "update" else ["replace", "update"]))
    if not isinstance(body, list) or len(body) > MAX_PAGE:
        raise InputError(f"The body must be a list of up to {MAX_PAGE:,} items.")
    done, created, errors = [], [], []
    with EntityStore(catalog).changing() as changes:
        for item in body:
            id = item.get("id") if isinstance(item, dict) else item
            try:
                is_new = not changes.exists(id)
                _change(changes, operation, options, item, is_new)
            except InputError as error:
                errors.append({"entityId": id, "error": ngsi_problem(status_of(error), str(error))})
            else:
                done.append(id)
                created += [id] if is_new else []
    if errors:
        return reply({"success": done, "errors": errors}, 207)
    return reply(created, 201) if created or operation == "create" else Response(None, 204)


def _change(changes: Changes, operation: str, options: str, item: Any, is_new: bool) -> None:
    if operation == "delete":
        return changes.delete(item)
    entity = check_object(item, "An entity")
    if operation == "update":
        changes.append(entity["id"], entity, _overwriting(options))
    elif operation == "create" or is_new:
        changes.create(entity)
    elif options == "update":
        changes.append(entity["id"], entity)
    else:
        changes.replace(entity)
    return None


@_route("POST", "/subscriptions", 201)
def create_subscription(catalog: OwnCatalog, body: Body) -> Response:
    """Subscribe to changes."""
    return _created("subscriptions", Subscriptions(catalog).create(body))


@_route("GET", "/subscriptions")
def list_subscriptions(catalog: OwnCatalog, page: Page) -> Response:
    """The subscriptions, ordered by id."""
    return page.reply(Subscriptions(catalog).all())


@_route("GET", "/subscriptions/{id:path}")
def get_subscription(id: str, request: Request, catalog: OwnCatalog) -> Response:
    """One subscription, with how its notifications have fared."""
    return documents_reply(request, Subscriptions(catalog).get(id))


@_route("PATCH", "/subscriptions/{id:path}", 204)
def update_subscription(id: str, catalog: OwnCatalog, body: Body) -> None:
    """Replace some members of a subscription."""
    Subscriptions(catalog).update(id, body)


@_route("DELETE", "/subscriptions/{id:path}", 204)
def delete_subscription(id: str, catalog: OwnCatalog) -> None:
    """Delete a subscription, and the notifications that wait for it."""
    Subscriptions(catalog).delete(id)


@router.api_route(
    "/{rest:path}", methods=["GET", "POST", "PUT", "PATCH", "DELETE"], include_in_schema=False
)
def _the_rest_of_the_standard() -> None:
    raise UnsupportedError("This call is not supported. /openapi.json lists those that are.")
