"""Routes for supervisors and Prometheus."""

from fastapi import APIRouter

from roadlake.web.access import OpenProject

router = APIRouter(tags=["monitoring"])


@router.get("/health")
def health(project: OpenProject) -> dict[str, str]:
    """200 while the catalog answers, and else 503."""
    with project.lake.catalog.read():
        return {"status": "ok"}
