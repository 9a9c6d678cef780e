"""Put the routes together behind the guard."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.staticfiles import StaticFiles

from roadlake.errors import RoadlakeError, SettingsError
from roadlake.web import herd, iceberg, monitoring, ngsi, pages, route, speeds
from roadlake.web.access import ServedProject, configured_token, project_token
from roadlake.web.guard import Guard
from roadlake.web.map_page import router as map_page
from roadlake.web.refusals import refusal, status_of

# A route that takes uploads sets its own `max_body_size`.
_BODY_LIMIT_BYTES = 1 << 20


def create_app(folder: Path) -> FastAPI:
    project = ServedProject(folder)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        project.close()

    # FastAPI's own documentation pages load their scripts from other hosts.
    app = FastAPI(
        title="roadlake",
        version=version("roadlake"),
        docs_url=None,
        redoc_url=None,
        lifespan=lifespan,
        max_body_size=_BODY_LIMIT_BYTES,
    )
    app.state.project = project
    app.add_middleware(Guard, token=configured_token(), own_token=project_token(project.current()))
    app.add_exception_handler(RoadlakeError, _explain)
    for part in (monitoring, speeds, route, ngsi, herd, iceberg, pages, map_page):
        app.include_router(part.router)
    app.mount("/static", StaticFiles(directory=pages.STATIC))
    return app


def _explain(request: Request, error: Any) -> Response:
    # Here it means that the project is not ready, as when it has no map.
    status = 409 if isinstance(error, SettingsError) else status_of(error)
    return refusal(request.scope["path"], status, str(error))
