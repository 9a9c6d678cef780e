"""Run the HTTP service beside whatever else the process does."""

import errno
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn

from roadlake.errors import ServiceError, SettingsError
from roadlake.project import Project
from roadlake.web.access import configured_token
from roadlake.web.address import FIRST_PORT, LOOPBACK, is_loopback, remember_url
from roadlake.web.app import create_app

_PORTS_TO_TRY = 100
_SHUTDOWN_S = 2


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
