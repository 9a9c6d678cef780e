"""Where a project's HTTP service is found. Light enough for Dagster's definitions."""

import ipaddress
from contextlib import suppress
from urllib.parse import urlsplit

from roadlake.base.atomic_files import replacing
from roadlake.base.folders import is_read_only
from roadlake.project import Project

LOOPBACK = "127.0.0.1"
FIRST_PORT = 8470

_LAST_ADDRESS = "http-address"


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host.lower() == "localhost"


def names_loopback(url: str) -> bool:
    with suppress(ValueError):
        return is_loopback(urlsplit(url).hostname or "")
    return False


def service_url(project: Project) -> str:
    """Without a final slash: `http.url`, or else where the service listened last."""
    if url := project.settings.http.url:
        return url.rstrip("/")
    try:
        return (project.state_folder / _LAST_ADDRESS).read_text()
    except FileNotFoundError:
        return f"http://{LOOPBACK}:{project.settings.http.port or FIRST_PORT}"


def remember_url(project: Project, url: str) -> None:
    if is_read_only(project.state_folder):
        return
    project.state_folder.mkdir(parents=True, exist_ok=True)
    with replacing(project.state_folder / _LAST_ADDRESS) as draft:
        draft.write_text(url)
