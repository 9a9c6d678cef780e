"""The client for HTTP requests that carry a token, or go where an entity says."""

import ssl
from functools import cache
from typing import Any

import httpx

_TIMEOUT_S = 10


def http_client(**options: Any) -> httpx.Client:
    """It follows no redirect, and ignores the proxies and passwords of the environment."""
    options.setdefault("timeout", _TIMEOUT_S)
    return httpx.Client(verify=_certificates(), trust_env=False, **options)


@cache
def _certificates() -> ssl.SSLContext:
    return ssl.create_default_context()
