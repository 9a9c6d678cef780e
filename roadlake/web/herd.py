"""The registry: herd's read calls, and the files themselves."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path as LocalPath
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Path, Query, Request, Response
from fastapi.responses import FileResponse, JSONResponse, RedirectResponse, StreamingResponse

from roadlake.errors import MissingFileError, NotFoundError
from roadlake.herd import browsing
from roadlake.herd.availability import AvailabilityRequest, availability
from roadlake.herd.manifests import REST, split_values
from roadlake.herd.names import Names
from roadlake.herd.registry import FILES_PATH, Question, Registry
from roadlake.project import Project
from roadlake.web.access import OpenProject, is_same_token, project_token
from roadlake.web.refusals import ExplainingRoute

_DEFINITION = "/namespaces/{namespace}/businessObjectDefinitionNames/{name}"
_USAGE = _DEFINITION + "/businessObjectFormatUsages/{usage}"
_FORMAT = _USAGE + "/businessObjectFormatFileTypes/{file_type}"
_DATA = f"/businessObjectData{_FORMAT}"
_INT32: dict[str, Any] = {"ge": 0, "lt": 2**31}
_BYTES = "application/octet-stream"
_CHUNK_BYTES = 4 << 20

router = APIRouter(prefix=REST, route_class=ExplainingRoute, tags=["herd"])


def _names(project: Project) -> Names:
    return Names(project.settings)


@contextmanager
def _registry(project: Project) -> Iterator[Registry]:
    names, catalog = _names(project), project.lake.catalog
    with catalog.read() as tx:
        yield Registry(tx, names, catalog.now_ms())


@dataclass
class _Asked:
    namespace: str
    name: str
    usage: str
    file_type: str
    value: Annotated[str, Query(alias="partitionValue", min_length=1)]
    key: Annotated[str | None, Query(alias="partitionKey")] = None
    tiles: Annotated[str, Query(alias="subPartitionValues")] = ""
    format_version: Annotated[int | None, Query(alias="businessObjectFormatVersion", **_INT32)] = (
        None
    )
    version: Annotated[int | None, Query(alias="businessObjectDataVersion", **_INT32)] = None

    def question(self, registry: Registry) -> Question:
        definition = registry.names.find(self.namespace, self.name, self.usage)
        place = self.value, split_values(self.tiles)
        question = Question(definition, self.file_type, *place, self.format_version, self.version)
        question.check_key(self.key)
        return question


Asked = Annotated[_Asked, Depends()]
OnlyLatest = Annotated[bool, Query(alias="latestBusinessObjectFormatVersion")]


@router.get("/namespaces")
def list_namespaces(project: OpenProject) -> Response:
    """The project's one namespace."""
    return JSONResponse({"namespaceKeys": [browsing.namespace_key(_names(project))]})


@router.get("/namespaces/{namespace}")
def get_namespace(project: OpenProject, namespace: str) -> Response:
    """One namespace."""
    (names := _names(project)).check_namespace(namespace)
    return JSONResponse(browsing.namespace_key(names))


@router.get("/businessObjectDefinitions")
def list_definitions(project: OpenProject) -> Response:
    """The names under which layers and results are registered."""
    return JSONResponse(browsing.definition_keys(_names(project)))


@router.get("/businessObjectDefinitions/namespaces/{namespace}")
def list_definitions_of_namespace(project: OpenProject, namespace: str) -> Response:
    """The definitions of one namespace."""
    (names := _names(project)).check_namespace(namespace)
    return JSONResponse(browsing.definition_keys(names))


@router.get(f"/businessObjectDefinitions{_DEFINITION}")
def get_definition(project: OpenProject, namespace: str, name: str) -> Response:
    """One definition, with its provider."""
    names = _names(project)
    key = browsing.definition_key(names, names.named(namespace, name)[0].name)
    return JSONResponse(key | {"dataProviderName": names.settings.provider})


@router.get(f"/businessObjectFormats{_DEFINITION}")
def list_formats(
    project: OpenProject, namespace: str, name: str, latest: OnlyLatest = False
) -> Response:
    """The keys of a definition's formats."""
    with _registry(project) as registry:
        definitions = registry.names.named(namespace, name)
        return JSONResponse(browsing.format_keys(registry, definitions, latest))


@router.get(f"/businessObjectFormats{_USAGE}")
def list_formats_of_usage(
    project: OpenProject, namespace: str, name: str, usage: str, latest: OnlyLatest = False
) -> Response:
    """The keys of a definition's formats that have this usage."""
    with _registry(project) as registry:
        definition = registry.names.find(namespace, name, usage)
        return JSONResponse(browsing.format_keys(registry, [definition], latest))


@router.get(f"/businessObjectFormats{_FORMAT}")
def get_format(
    project: OpenProject,
    namespace: str,
    name: str,
    usage: str,
    file_type: str,
    number: Annotated[int | None, Query(alias="businessObjectFormatVersion", **_INT32)] = None,
) -> Response:
    """One format, with its schema."""
    with _registry(project) as registry:
        definition = registry.names.find(namespace, name, usage)
        return JSONResponse(browsing.format_of(registry, definition, file_type, number))


@router.get(f"/businessObjectData{_DEFINITION}")
def list_data(project: OpenProject, namespace: str, name: str) -> Response:
    """The keys of up to 1,000 versions, from the highest partition value down."""
    with _registry(project) as registry:
        theirs = browsing.of_definitions(registry.names.named(namespace, name))
        return JSONResponse(browsing.data_keys(registry, theirs))


@router.get(f"{_DATA}/businessObjectFormatVersions/{{number}}")
def list_data_of_format(
    project: OpenProject,
    namespace: str,
    name: str,
    usage: str,
    file_type: str,
    number: Annotated[int, Path(**_INT32)],
) -> Response:
    """The keys of the data in one version of a format."""
    with _registry(project) as registry:
        definition = registry.names.find(namespace, name, usage)
        question = Question(definition, file_type, format_version=number)
        return JSONResponse(browsing.data_keys(registry, *question.conditions))


@router.get(_DATA)
def get_data(
    project: OpenProject,
    asked: Asked,
    status: Annotated[str, Query(alias="businessObjectDataStatus")] = "VALID",
) -> Response:
    """One version of a partition, with its files, attributes and lineage."""
    with _registry(project) as registry:
        return JSONResponse(registry.data(registry.find(asked.question(registry), status.upper())))


@router.get(f"{_DATA}/versions")
def get_versions(project: OpenProject, asked: Asked) -> Response:
    """All versions of a partition; with no sub-partition named, those of every tile."""
    with _registry(project) as registry:
        question = asked.question(registry)
        return JSONResponse(registry.versions(replace(question, tiles=question.tiles or None)))


@router.get(f"{_DATA}/businessObjectFormatVersions/{{schema_version}}/s3KeyPrefix")
def get_key_prefix(
    project: OpenProject,
    asked: Asked,
    schema_version: Annotated[int, Path(**_INT32)],
    storage: Annotated[str | None, Query(alias="storageName")] = None,
    create_new_version: Annotated[bool, Query(alias="createNewVersion")] = False,
) -> Response:
    """The folder that a download goes to. No storage has it."""
    with _registry(project) as registry:
        if storage:
            registry.names.check_storage(storage)
        question = replace(asked.question(registry), format_version=schema_version)
        return JSONResponse(registry.key_prefix(question, create_new_version))


@router.post("/businessObjectData/availability")
def check_availability(project: OpenProject, request: AvailabilityRequest) -> Response:
    """Which of these partitions can be fetched. It changes nothing."""
    with _registry(project) as registry:
        return JSONResponse(availability(registry, request))


@router.get("/storages/{name}")
def get_storage(project: OpenProject, name: str) -> Response:
    """The one storage."""
    with _registry(project) as registry:
        registry.names.check_storage(name)
        return JSONResponse(registry.storage())


@router.get(f"{FILES_PATH.removeprefix(REST)}/{{data_id}}/{{name}}")
def get_file(
    request: Request, data_id: Annotated[int, Path(ge=0, lt=2**63)], name: str
) -> Response:
    """A file of the data with this `id`, or a redirect to a short-lived link into S3."""
    project = request.app.state.project.current()  # A dependency would cost each file a thread.
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme == "Bearer" and token and not is_same_token(token, project_token(project)):
        raise HTTPException(401, "That is not the project's token.")
    with _registry(project) as registry:
        path = registry.file_path(data_id, name)
    address, headers = project.storage.uri(path), {"Cache-Control": "no-store"}
    try:
        if not address.startswith("s3://"):
            status = LocalPath(address).stat()
            return FileResponse(address, 200, headers, _BYTES, stat_result=status)
        if not project.settings.herd.links:
            file = project.storage.open(path)
            headers["Content-Length"] = str(file.size())
            chunks = iter(lambda: file.read(_CHUNK_BYTES), b"")
            return StreamingResponse(chunks, 200, headers, _BYTES)
    except (FileNotFoundError, MissingFileError):
        raise NotFoundError("Storage has lost the file. Run `roadlake verify`.") from None
    from roadlake.herd.links import signed_link  # Local projects never import boto.

    return RedirectResponse(signed_link(project.settings.s3, address), headers=headers)


@router.api_route(
    "/{_:path}", methods=["GET", "POST", "PUT", "PATCH", "DELETE"], include_in_schema=False
)
def refuse_other_calls() -> None:
    raise NotFoundError(
        "This registry has only herd's calls that list or read namespaces, definitions, formats, "
        "data and the storage. Fetch files with the herd-downloader that comes with roadlake."
    )
