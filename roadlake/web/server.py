"""Put the routes together behind the guard, and serve them beside whatever else runs."""

import errno
import socket
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles

from roadlake.errors import RoadlakeError, ServiceError, SettingsError
from roadlake.project import Project
from roadlake.web import herd, monitoring, ngsi, speed_map, speeds
from roadlake.web.access import ServedProject, configured_token, project_token
from roadlake.web.address import FIRST_PORT, LOOPBACK, is_loopback, remember_url
from roadlake.web.guard import Guard
from roadlake.web.refusals import refusal, status_of

_PORTS_TO_TRY = 100
_SHUTDOWN_S = 2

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
    for part in (monitoring, speeds, speed_map, ngsi, herd):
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


@contextmanager
def serving(project: Project, port: int | None = None, host: str = LOOPBACK) -> Iterator[str]:
    """Yields the service's address. Port 0 is any free one."""
    if not is_loopback(host) and not configured_token():
        raise SettingsError(
            f"--host {host} lets other machines in, so it needs a token. Nothing was started.\n"
            "Set ROADLAKE_TOKEN to a long random text."
        )
    config = uvicorn.Config(
        create_app(project.folder),
        log_level="warning",
        # Addresses can hold filters that name vehicles.
        access_log=False,
        ws="none",
        server_header=False,
        timeout_graceful_shutdown=_SHUTDOWN_S,
    )
    server = uvicorn.Server(config)
    with _listen(host, project.settings.http.port if port is None else port) as listener:
        remember_url(project, url := _url_of(listener))
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join(2 * _SHUTDOWN_S)


def _listen(host: str, port: int | None) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for candidate in range(FIRST_PORT, FIRST_PORT + _PORTS_TO_TRY) if port is None else [port]:
        try:
            return socket.create_server((host, candidate), family=family)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise ServiceError(f"Cannot listen on {host}: {error.strerror}.") from None
    raise ServiceError(f"Port {candidate} is in use. Choose another, or set `http.port`.")


def _url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    if host in ("0.0.0.0", "::"):
        host = socket.gethostname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
