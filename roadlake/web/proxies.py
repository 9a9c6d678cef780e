"""Tell a user of this machine from a proxy, which passes on the requests of anyone."""

import os
import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from starlette.datastructures import Headers
from starlette.types import Scope

_PROXY_HEADERS = ("forwarded", "x-forwarded-", "x-real-ip", "via")
_CONNECTIONS = [Path("/proc/net/tcp"), Path("/proc/net/tcp6")]
_ESTABLISHED = "01"
# The tables can skip a row while other connections come and go.
_LOOKS = 3


def is_forwarded(scope: Scope) -> bool:
    """nginx adds no header unless it is told to. Before 1.29.7 it speaks HTTP/1.0, unlike users."""
    names = Headers(scope=scope).keys()
    return scope["http_version"] == "1.0" or any(n.startswith(_PROXY_HEADERS) for n in names)


def is_from_another_account(scope: Scope) -> bool:
    """A proxy that shows no sign in its requests still runs as a user of its own. Linux only."""
    if not _CONNECTIONS[0].exists():
        return False
    return _owners(scope["client"][1], scope["server"][1], int(time.monotonic())) != {os.geteuid()}


@lru_cache(maxsize=256)
def _owners(client_port: int, server_port: int, _second: int) -> set[int]:
    """Kept for up to a second: reading the tables takes longer than sending a small file."""
    wanted, owners = (f"{client_port:04X}", f"{server_port:04X}", _ESTABLISHED), set()
    for table in _CONNECTIONS * _LOOKS:
        with suppress(FileNotFoundError):
            for row in table.read_text().splitlines()[1:]:
                _, local, remote, state, _, _, _, user, *_ = row.split()
                if (local[-4:], remote[-4:], state) == wanted:
                    owners.add(int(user))
        if owners:
            break
    return owners
