"""The pages that people open. They load nothing from other hosts, unless the settings name one."""

import html
from contextlib import suppress
from pathlib import Path

from fastapi import APIRouter, Request
from fastapi.responses import FileResponse

from roadlake.errors import RoadlakeError

router = APIRouter(include_in_schema=False)

PAGES = ("/", "/docs")
STATIC = Path(__file__).with_name("static")

_REFUSAL = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>roadlake</title>
<h1>This page cannot be shown</h1>
<p>{}</p>
<p>Reload to try again.</p>
</html>
"""


@router.get("/")
def map_page(request: Request) -> FileResponse:
    headers = {}
    with suppress(RoadlakeError):  # The page says what is wrong, and recovers once it is mended.
        if background := request.app.state.project.current().settings.http.background:
            headers["Content-Security-Policy"] = content_policy(background.origin)
            # Tile servers ask which site uses them.
            headers["Referrer-Policy"] = "strict-origin"
    return FileResponse(STATIC / "map.html", headers=headers)


@router.get("/docs")
def api_page() -> FileResponse:
    return FileResponse(STATIC / "docs.html")


def content_policy(tile_origin: str = "") -> str:
    """What a browser may load."""
    return (
        f"default-src 'self'; connect-src 'self' {tile_origin}; "
        f"img-src 'self' data: blob: {tile_origin}; "
        "object-src 'none'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    )


def refusal_page(message: str) -> str:
    return _REFUSAL.format(html.escape(message))
