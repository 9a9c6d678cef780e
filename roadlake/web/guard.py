"""Checks that every request passes before it reaches a route."""

import base64
from contextlib import suppress

from fastapi import Response
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from roadlake.apps import jars
from roadlake.apps.ngsi.documents import PREFIX
from roadlake.herd.manifests import REST
from roadlake.web.access import TOKEN_FILE, is_same_token
from roadlake.web.address import names_loopback
from roadlake.web.pages import PAGES, content_policy
from roadlake.web.proxies import is_forwarded, is_from_another_account
from roadlake.web.refusals import ICEBERG, refusal

_READS = ("GET", "HEAD")
# What users have stored, as opposed to the speeds that were made from it.
_RAW_DATA = (REST, PREFIX, jars.ROUTE, ICEBERG, "/map/vehicles")
_RESPONSE_HEADERS = {
    "Content-Security-Policy": content_policy(),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    # Or browsers would keep the scripts of an earlier release.
    "Cache-Control": "no-cache",
}


class Guard:
    def __init__(self, app: ASGIApp, token: str | None, own_token: str) -> None:
        """`own_token` is the project's, which it has even if no `token` is set."""
        self._app, self._token, self._own_token = app, token, own_token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in _RESPONSE_HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        app = self._refusal(scope) or self._app
        return await app(scope, receive, send_with_headers)

    def _refusal(self, scope: Scope) -> Response | None:
        method, path, headers = scope["method"], scope["path"], Headers(scope=scope)
        # A hostile name that resolves to loopback would otherwise count as our own origin.
        if not self._token and not names_loopback(f"//{headers.get('host', '')}"):
            return refusal(path, 403, "Ask for localhost or 127.0.0.1, or set ROADLAKE_TOKEN.")
        if not self._token and path != "/health" and is_forwarded(scope):
            return refusal(path, 403, "Behind a proxy, the service needs ROADLAKE_TOKEN to be set.")
        follows_link = headers.get("sec-fetch-dest") == "document" and path in PAGES
        if _is_from_another_site(headers) and not (follows_link and method == "GET"):
            return refusal(path, 403, "Other web sites may not use this service.")
        if is_same_token(_given_token(method, headers), self._token or self._own_token):
            return None
        if self._token and path != "/health":
            return _challenge(path, "the service's ROADLAKE_TOKEN")
        if path.startswith(_RAW_DATA) and is_from_another_account(scope):
            return _challenge(path, f"what the project's .roadlake/{TOKEN_FILE} holds")
        return None


def _challenge(path: str, token: str) -> Response:
    message = (
        f"Send the header `Authorization: Bearer TOKEN` with {token}. "
        "In a browser, give it as the password, with any user name."
    )
    if path in PAGES:
        message = (
            f"The token is missing or wrong. When the browser asks, give {token} as the password, "
            "with any user name. It does not count in the address."
        )
    reply = refusal(path, 401, message)
    reply.headers.append("WWW-Authenticate", "Bearer")
    reply.headers.append("WWW-Authenticate", 'Basic realm="roadlake", charset="UTF-8"')
    return reply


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
