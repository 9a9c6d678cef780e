"""Where a project stands: what is archived, what waits, and what went wrong."""

from dataclasses import asdict
from typing import Any

from roadlake.archive.layer import Layer
from roadlake.archive.progress import stored_progress
from roadlake.archive.totals import totals
from roadlake.catalog.results import Results
from roadlake.clock import Period, to_datetime
from roadlake.errors import RoadlakeError
from roadlake.matching.waiting import waiting
from roadlake.project import Project
from roadlake.streams.topic import describe_topic


def status(project: Project) -> dict[str, Any]:
    report: dict[str, Any] = {
        "layers": {layer.name: _layer_status(project, layer) for layer in project.layers},
        "maps": [asdict(m) | {"added_at": _iso(m.added_at)} for m in project.maps.all()],
        "windows_waiting": sum(project.result_sets.due_days().values()),
        "retries": [asdict(wait) for wait in waiting(project.result_sets)],
        "results": None,
    }
    if active := project.result_sets.active():
        summary = Results(project.lake, active).summary("matched", Period())
        sums = {name: int(summary.totals[name]) for name in ("fixes", "matched", "speeds")}
        report["results"] = {"windows": summary.windows, **sums}
    return report


def _layer_status(project: Project, layer: Layer) -> dict[str, Any]:
    counted = totals(layer)
    report: dict[str, Any] = {
        "rows": counted.rows,
        "quarantined": counted.quarantined,
        "lag": 0,
        "lost_offsets": sum(incident.lost_offsets for incident in counted.incidents),
        "incidents": [{"at": _iso(i.at), "message": i.message} for i in counted.incidents],
        "problems": [],
    }
    try:
        with layer.lake.catalog.read() as tx:
            layer.check_readable(tx)
    except RoadlakeError as error:
        report["problems"].append(str(error))
    if project.is_streamed(layer.name):
        try:
            progress = stored_progress(layer)
            topic = describe_topic(project.kafka, str(layer.settings.topic))
            report["lag"] = progress.lag(topic) if progress else topic.size
        except RoadlakeError as error:
            report["lag"] = None
            report["problems"].append(str(error))
    return report


def _iso(ms: int) -> str:
    return f"{to_datetime(ms):%Y-%m-%dT%H:%M:%SZ}"
