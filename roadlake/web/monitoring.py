"""Routes for supervisors and Prometheus."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from fastapi import APIRouter, HTTPException, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, generate_latest

from roadlake.archive.layer import Layer
from roadlake.archive.progress import lag_of
from roadlake.archive.totals import incidents_of, totals
from roadlake.errors import RoadlakeError
from roadlake.lake.snapshots import last_snapshot_ms
from roadlake.operations.status import windows_waiting
from roadlake.project import Project
from roadlake.web.access import OpenProject

router = APIRouter(tags=["monitoring"])

# Prometheus gives up on a scrape after 10 s.
_BROKER_WAIT_S = 3
_OF_LAYERS = {
    "archived_records": "Records in the archive.",
    "quarantined_records": "Records that could not be decoded or placed.",
    "rejected_features": "Messages that the layer's tables lack, because they were set aside.",
    "lost_offsets": "Offsets that left the topic before they were read.",
    "topic_up": "1 if the broker described the topic.",
    "lag_records": "Offsets of the topic that are yet to be archived.",
}
_OF_PROJECT = {
    "windows_waiting": "Windows that are due to be matched, measured or loaded.",
    "newest_window_timestamp_seconds": "The end of the newest window that has been measured.",
    "snapshot_timestamp_seconds": "When the catalog was last copied to storage.",
}
_GAUGES = {
    "description": "A gauge that cannot be measured is left out.",
    "content": {"text/plain": {}},
    "x-columns": [
        {
            "title": title,
            "properties": {f"roadlake_{n}": {"description": text} for n, text in gauges.items()},
        }
        for title, gauges in (("Gauges by `layer`", _OF_LAYERS), ("Other gauges", _OF_PROJECT))
    ],
}


@router.get("/health", openapi_extra={"security": []})
def health(request: Request) -> dict[str, str]:
    """200 while the settings can be read and the catalog takes writes, and else 503."""
    try:
        request.app.state.project.current().lake.catalog.check_writes()
    except RoadlakeError:
        # This route needs no token, so it names no folder or database.
        raise HTTPException(503, "The project is unwell. `roadlake doctor` says why.") from None
    return {"status": "ok"}


@router.get("/metrics", response_class=Response, responses={200: _GAUGES})
def metrics(project: OpenProject) -> Response:
    """Gauges in Prometheus's text format, read from the catalog, the broker and feature tables."""
    registry = CollectorRegistry()
    gauges = {
        n: Gauge(n, text, ["layer"], "roadlake", registry=registry)
        for n, text in _OF_LAYERS.items()
    }
    layers = project.layers
    with ThreadPoolExecutor(max(len(layers), 1)) as pool:  # So that their waits do not add up.
        measured = pool.map(partial(_of_layer, project), layers)
        for layer, values in zip(layers, measured, strict=True):
            for name, value in values.items():
                gauges[name].labels(layer.name).set(value)
    for name, value in _of_project(project).items():
        Gauge(name, _OF_PROJECT[name], namespace="roadlake", registry=registry).set(value)
    return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)


def _of_layer(project: Project, layer: Layer) -> dict[str, float]:
    counted = totals(layer)
    values: dict[str, float] = {
        "archived_records": counted.rows,
        "quarantined_records": counted.quarantined,
        "lost_offsets": sum(incident.lost_offsets for incident in incidents_of(layer)),
    }
    if project.settings.layers[layer.name].postgis:
        with suppress(RoadlakeError):  # A gauge that is absent says so.
            values["rejected_features"] = project.feature_tables(layer.name).rejected()
    if not project.is_streamed(layer.name):
        return values
    try:
        lag, _ = lag_of(layer, project.kafka, _BROKER_WAIT_S)
    except RoadlakeError:
        return values | {"topic_up": 0}
    return values | {"topic_up": 1, "lag_records": lag}


def _of_project(project: Project) -> dict[str, float]:
    sets = project.result_sets
    values = {
        "windows_waiting": windows_waiting(project),
        "snapshot_timestamp_seconds": last_snapshot_ms(project.lake) / 1000,
    }
    if (active := sets.active()) and (newest := sets.newest_measured(active)):
        values["newest_window_timestamp_seconds"] = (newest + active.window_ms) / 1000
    return values
