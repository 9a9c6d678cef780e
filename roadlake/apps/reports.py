"""How each source, processor and target is doing."""

from contextlib import suppress
from typing import NamedTuple

import sqlalchemy as sa

from roadlake.apps.declarations import STREAM_TYPES, TARGET, Entity, summary_of
from roadlake.apps.jobs import FLINK
from roadlake.apps.lineage import feeders_first, lineage_of
from roadlake.apps.schema import embedded
from roadlake.apps.site import Site, Survey
from roadlake.base.clock import DAY_MS, has_passed
from roadlake.errors import RoadlakeError
from roadlake.streams.progress import Progress

_COUNTED = sa.select(
    *embedded.c["id", "input", "output", "progress", "read", "written", "skipped", "skipped_at"]
)


class StreamReport(NamedTuple):
    summary: dict[str, str]
    #: `read`, `written`, `skipped` and `lag` from the embedded engine. Otherwise `offsets`.
    counts: dict[str, int]
    #: By reason, since it began. Empty unless it has skipped something in the last day.
    lately_skipped: dict[str, int]


def stream_reports(site: Site) -> list[StreamReport]:
    """Feeders come first: Dagster calls an asset unsynced if its input is reported after it."""
    survey, jobs = Survey(site), {row.id: row for row in site.catalog.rows(_COUNTED)}
    nodes = feeders_first(lineage_of(survey.declared, site.layer_topics))
    entities = [survey.declared.by_id[node.id] for node in nodes if node.type in STREAM_TYPES]
    on_flink = {id for id, job in survey.jobs.items() if job.engine == FLINK}
    return [
        _of_job(survey, entity, jobs[entity.id])
        if entity.id in jobs.keys() - on_flink
        else _of_topic(survey, entity)
        for entity in entities
    ]


def _of_job(survey: Survey, entity: Entity, job: sa.Row) -> StreamReport:
    counts = {"read": job.read, "written": job.written, "skipped": sum(job.skipped.values())}
    if job.input:
        with suppress(RoadlakeError):
            topic = survey.describe_topic(job.input)
            progress = Progress.from_bookmark(job.progress, job.input)
            counts["lag"] = progress.lag(topic) if progress else topic.size
    now_ms = survey.site.catalog.now_ms()
    is_recent = job.skipped_at and not has_passed(DAY_MS, job.skipped_at, now_ms)
    return StreamReport(summary_of(entity), counts, job.skipped if is_recent else {})


def _of_topic(survey: Survey, entity: Entity) -> StreamReport:
    """Others write it, and Flink's own counts begin anew with each job."""
    counts = {}
    if entity.type != TARGET:
        with suppress(RoadlakeError):
            topic = survey.describe_topic(survey.declared.topic_of(entity))
            counts["offsets"] = sum(topic.ends.values())
    return StreamReport(summary_of(entity), counts, {})
