"""The pages that people open. They load nothing from other hosts."""

from pathlib import Path

from fastapi import APIRouter
from fastapi.responses import FileResponse

STATIC_FOLDER = Path(__file__).with_name("static")

router = APIRouter(include_in_schema=False)


@router.get("/")
def speed_map() -> FileResponse:
    return FileResponse(STATIC_FOLDER / "map.html")


@router.get("/docs")
def api_reference() -> FileResponse:
    return FileResponse(STATIC_FOLDER / "docs.html")
