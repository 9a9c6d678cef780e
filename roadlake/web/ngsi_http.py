"""How NGSI-LD travels over HTTP: contexts, pages and problem reports."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Query, Request, Response

from roadlake.apps.ngsi.documents import (
    CONTEXT_RELATION,
    CORE_CONTEXT,
    JSON_LD,
    MAX_BYTES,
    Document,
    UnsupportedError,
    as_plain_json,
    parse_json,
)
from roadlake.errors import InputError
from roadlake.lake.catalog.database import Catalog
from roadlake.web.access import OpenProject

MAX_PAGE = 1000


def reply(content: Any, status: int = 200, headers: Any = None) -> Response:
    # Escaped, since JSON may hold halves of surrogate pairs that UTF-8 cannot.
    return Response(json.dumps(content), status, headers, "application/json")


def _own_catalog(request: Request, project: OpenProject) -> Catalog:
    if project.settings.apps.broker:
        raise UnsupportedError("This project keeps its entities at its `apps.broker`. Ask there.")
    if "ngsild-tenant" in request.headers:
        raise UnsupportedError("Tenants are not supported. Leave out the NGSILD-Tenant header.")
    return project.lake.catalog


async def _body(request: Request) -> Any:
    """A context given as a `Link` header is moved into the body."""
    if len(content := await request.body()) > MAX_BYTES:
        raise HTTPException(413, f"The body is over the limit of {MAX_BYTES:,} bytes.")
    body = parse_json(content)
    links = re.findall(r"<([^<>]*)>([^<]*)", request.headers.get("link", ""))
    linked = next((url for url, parameters in links if CONTEXT_RELATION in parameters), None)
    for document in body if isinstance(body, list) else [body]:
        if linked and isinstance(document, dict):
            if "@context" in document:
                raise InputError("Give the context in the body or as a Link header, not both.")
            document["@context"] = linked
    return body


OwnCatalog = Annotated[Catalog, Depends(_own_catalog)]
Body = Annotated[Any, Depends(_body)]


def refuse_others(given: Iterable[str], *known: str) -> None:
    """A filter that was ignored would give a wrong answer."""
    if other := next((name for name in given if name not in known), None):
        raise UnsupportedError(f"{other!r} is not supported here; only {', '.join(known)} are.")


def split(text: str) -> list[str]:
    return [part for part in text.split(",") if part]


def options_among(text: str, *known: str) -> list[str]:
    refuse_others(split(text), *known)
    return split(text)


def documents_reply(request: Request, content: Document | list[Document]) -> Response:
    documents = content if isinstance(content, list) else [content]
    if JSON_LD in request.headers.get("accept", ""):
        documents = [{"@context": CORE_CONTEXT} | each for each in documents]
        headers = {"Content-Type": JSON_LD}
    else:
        documents, headers = as_plain_json(documents)
    return reply(documents if isinstance(content, list) else documents[0], 200, headers)


@dataclass
class _Page:
    request: Request
    limit: Annotated[int, Query(ge=0, le=MAX_PAGE)] = MAX_PAGE
    offset: Annotated[int, Query(ge=0)] = 0
    count: bool = False

    def reply(self, documents: Iterable[Document]) -> Response:
        page, total = [], 0
        for total, document in enumerate(documents, 1):
            if self.offset < total <= self.offset + self.limit:
                page.append(document)
        response = documents_reply(self.request, page)
        if self.count:
            response.headers["NGSILD-Results-Count"] = str(total)
        return response


Page = Annotated[_Page, Depends()]
