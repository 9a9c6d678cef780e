"""Errors in the body that a browser, or a client of herd, NGSI-LD, Iceberg or FastAPI, can read."""

import json
import re
from collections.abc import Callable, Coroutine, Mapping
from http import HTTPStatus
from typing import Any

from fastapi import HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from fastapi.routing import APIRoute

from roadlake.apps.ngsi.documents import PREFIX, AlreadyExistsError, UnsupportedError
from roadlake.errors import ConflictError, InputError, NotFoundError, RoadlakeError
from roadlake.herd.manifests import REST
from roadlake.web.pages import PAGES, refusal_page

ICEBERG = "/iceberg"

_STATUS = {
    NotFoundError: 404,
    AlreadyExistsError: 409,
    UnsupportedError: 422,
    InputError: 400,
    ConflictError: 409,
    RoadlakeError: 503,
}
_NGSI_TYPES = {
    400: "BadRequestData",
    404: "ResourceNotFound",
    409: "AlreadyExists",
    422: "OperationNotSupported",
    503: "InternalError",
}


def status_of(error: RoadlakeError) -> int:
    return next(status for kind, status in _STATUS.items() if isinstance(error, kind))


def ngsi_problem(status: int, message: str) -> dict[str, Any]:
    """Clients break on any type that is not one of the standard's."""
    name = _NGSI_TYPES.get(status, "InvalidRequest")
    return {
        "type": f"https://uri.etsi.org/ngsi-ld/errors/{name}",
        "title": re.sub(r"\B([A-Z])", r" \1", name).capitalize(),
        "status": 500 if name == "InternalError" else status,
        "detail": message,
    }


def refusal(
    path: str, status: int, message: str, headers: Mapping[str, str] | None = None
) -> Response:
    if path in PAGES:
        return HTMLResponse(refusal_page(message), status, headers)
    body: dict[str, Any] = {"detail": message}
    if path.startswith(PREFIX):
        body = ngsi_problem(status, message)
        status = body["status"]
    elif path.startswith(REST):
        body = {"statusCode": status, "statusDescription": HTTPStatus(status).phrase}
        body |= {"message": message, "messageDetails": []}
    elif path.startswith(ICEBERG):
        kind = HTTPStatus(status).phrase.title().replace(" ", "")
        if status == 404:
            kind = "NoSuchTable" if "/tables/" in path else "NoSuchNamespace"
        body = {"error": {"message": message, "type": f"{kind}Exception", "code": status}}
    return Response(json.dumps(body), status, headers, "application/json")


class ExplainingRoute(APIRoute):
    """Whatever fails in it becomes a `refusal`."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def explaining(request: Request) -> Response:
            path = request.scope["path"]
            try:
                return await handle(request)
            except RoadlakeError as error:
                return refusal(path, status_of(error), str(error))
            except RequestValidationError as error:
                first = error.errors()[0]
                name = next(part for part in reversed(first["loc"]) if isinstance(part, str))
                return refusal(path, 400, f"{name}: {first['msg']}.")
            except HTTPException as error:
                return refusal(path, error.status_code, error.detail, error.headers)

        return explaining
