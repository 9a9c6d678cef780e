"""Checks that every request passes before it reaches a route."""

import base64
import ipaddress
from contextlib import suppress
from urllib.parse import urlsplit

from fastapi import Response
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from roadlake.web.access import is_same_token
from roadlake.web.refusals import refusal

_READS = ("GET", "HEAD")
_PAGES = ("/", "/docs")
_RESPONSE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data: blob:; "
    "object-src 'none'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
}


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host.lower() == "localhost"


class Guard:
    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_RESPONSE_HEADERS)
                # Or browsers would keep the scripts of an earlier release.
                MutableHeaders(scope=message).setdefault("Cache-Control", "no-cache")
            await send(message)

        headers = Headers(scope=scope)
        app = self._refusal(scope["method"], scope["path"], headers) or self._app
        return await app(scope, receive, send_with_headers)

    def _refusal(self, method: str, path: str, headers: Headers) -> Response | None:
        # A hostile name that resolves to loopback would otherwise count as our own origin.
        if not self._token and not is_loopback(_host_name(headers.get("host", ""))):
            return refusal(path, 403, "Ask for localhost or 127.0.0.1, or set ROADLAKE_TOKEN.")
        follows_link = headers.get("sec-fetch-dest") == "document" and path in _PAGES
        if _is_from_another_site(headers) and not (follows_link and method == "GET"):
            return refusal(path, 403, "Other web sites may not use this service.")
        needs_token = self._token and path != "/health"
        if needs_token and not is_same_token(_given_token(method, headers), self._token or ""):
            reply = refusal(
                path,
                401,
                "Send the header `Authorization: Bearer TOKEN` with the service's ROADLAKE_TOKEN. "
                "In a browser, give it as the password, with any user name.",
            )
            reply.headers.append("WWW-Authenticate", "Bearer")
            reply.headers.append("WWW-Authenticate", 'Basic realm="roadlake", charset="UTF-8"')
            return reply
        return None


def _host_name(host: str) -> str:
    with suppress(ValueError):
        return urlsplit(f"//{host}").hostname or ""
    return ""


def _is_from_another_site(headers: Headers) -> bool:
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = headers.get("origin")
    return origin is not None and origin.partition("://")[2] != headers.get("host")


def _given_token(method: str, headers: Headers) -> str:
    scheme, _, value = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return value.strip()
    # Browsers remember a password and send it unasked, so it is good for reading only.
    if scheme.lower() == "basic" and method in _READS:
        with suppress(ValueError):
            return base64.b64decode(value).decode().partition(":")[2]
    return ""
