"""Put the routes together behind the guard."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles

from roadlake.errors import RoadlakeError, SettingsError
from roadlake.web import (
    changes,
    coverage,
    herd,
    iceberg,
    map_errors,
    monitoring,
    ngsi,
    route,
    search,
    speed_map,
    speeds,
    vehicles,
)
from roadlake.web.access import ServedProject, configured_token, project_token
from roadlake.web.guard import Guard
from roadlake.web.refusals import refusal, status_of

_STATIC = Path(__file__).with_name("static")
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
    of_map_page = speed_map, search, vehicles, map_errors, coverage, changes
    for part in (monitoring, speeds, route, *of_map_page, ngsi, herd, iceberg):
        app.include_router(part.router)
    # The pages that people open. They load nothing from other hosts.
    app.get("/", include_in_schema=False)(lambda: FileResponse(_STATIC / "map.html"))
    app.get("/docs", include_in_schema=False)(lambda: FileResponse(_STATIC / "docs.html"))
    app.mount("/static", StaticFiles(directory=_STATIC))
    return app


def _explain(request: Request, error: Any) -> Response:
    # Here it means that the project is not ready, as when it has no map.
    status = 409 if isinstance(error, SettingsError) else status_of(error)
    return refusal(request.scope["path"], status, str(error))
