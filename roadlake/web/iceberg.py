"""A read-only Iceberg REST catalog. Its clients read the files from storage themselves."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Path, Response

from roadlake.web.access import OpenProject
from roadlake.web.refusals import ICEBERG, ExplainingRoute

NAMESPACE = "roadlake"
_NAMESPACE, _TABLE = "/namespaces/{namespace}", "/namespaces/{namespace}/tables/{table}"
_READS = [
    *(("GET", path) for path in ("/namespaces", _NAMESPACE, f"{_NAMESPACE}/tables", _TABLE)),
    *(("HEAD", path) for path in (_NAMESPACE, _TABLE)),
]

router = APIRouter(prefix=f"{ICEBERG}/v1", tags=["iceberg"], route_class=ExplainingRoute)


def _known(namespace: Annotated[str, Path(examples=[NAMESPACE])]) -> str:
    if namespace != NAMESPACE:
        raise HTTPException(404, f"The one namespace is {NAMESPACE}.")
    return namespace


Namespace = Annotated[str, Depends(_known)]


@router.get("/config")
def config() -> dict[str, Any]:
    """Where a client begins."""
    endpoints = [f"{method} /v1/{{prefix}}{path}" for method, path in _READS]
    return {"defaults": {}, "overrides": {}, "endpoints": endpoints}


@router.get("/namespaces")
def namespaces(parent: str = "") -> dict[str, Any]:
    """The namespaces. There is one: `roadlake`."""
    return {"namespaces": [] if parent and _known(parent) else [[NAMESPACE]]}


@router.get(_NAMESPACE)
def namespace(name: Namespace) -> dict[str, Any]:
    """The namespace, which has no properties."""
    return {"namespace": [name], "properties": {}}


@router.head(_NAMESPACE, include_in_schema=False)
def has_namespace(name: Namespace) -> Response:
    return Response(status_code=204)


@router.get(f"{_NAMESPACE}/tables")
def tables(project: OpenProject, name: Namespace) -> dict[str, Any]:
    """The tables that are published."""
    listed = project.tables.published()
    return {"identifiers": [{"namespace": [name], "name": table} for table in listed]}


@router.get(_TABLE)
def table(
    project: OpenProject, name: Namespace, table: Annotated[str, Path(examples=["segments"])]
) -> dict[str, Any]:
    """A table's newest metadata, or why it has none."""
    address, document = project.tables.load(table)
    return {"metadata-location": address, "metadata": document, "config": {}}


@router.head(_TABLE, include_in_schema=False)
def has_table(project: OpenProject, name: Namespace, table: str) -> Response:
    project.tables.load(table)
    return Response(status_code=204)


@router.api_route("/{path:path}", methods=["POST", "PUT", "DELETE"], include_in_schema=False)
def change() -> None:
    raise HTTPException(403, "This catalog is read-only: only roadlake changes its tables.")
