"""Put the routes together behind the guard."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles

from roadlake.errors import ConflictError, InputError, RoadlakeError, SettingsError
from roadlake.web import herd, monitoring, ngsi, other_views, pages, speed_map, traffic
from roadlake.web.access import ServedProject, configured_token
from roadlake.web.guard import Guard

# A route that takes uploads sets its own `max_body_size`.
_BODY_LIMIT_BYTES = 1 << 20
_STATUS = {InputError: 400, ConflictError: 409, SettingsError: 409}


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
    app.add_middleware(Guard, token=configured_token())
    app.add_exception_handler(RoadlakeError, _explain)
    for part in (pages, monitoring, traffic, speed_map, other_views, ngsi, herd):
        app.include_router(part.router)
    app.mount("/static", StaticFiles(directory=pages.STATIC_FOLDER))
    return app


def _explain(_: Request, error: Exception) -> JSONResponse:
    status = next((code for kind, code in _STATUS.items() if isinstance(error, kind)), 503)
    return JSONResponse({"detail": str(error)}, status)
