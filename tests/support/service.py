"""A project's HTTP service on a free loopback port."""

from contextlib import contextmanager

import httpx

from roadlake.web.server import serving
from tests.support import needs


@contextmanager
def served(project, port=0):
    """Yields a client; `client.base_url` is the address. Set ROADLAKE_TOKEN before, if at all."""
    needs.full_run("the HTTP service")
    with (
        serving(project, port) as url,
        httpx.Client(base_url=url, timeout=120, trust_env=False) as client,
    ):
        yield client
