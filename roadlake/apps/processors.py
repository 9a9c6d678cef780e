"""Give a MetricProcessor the one job that it asks for, or none."""

import uuid
from functools import partial

import sqlalchemy as sa

from roadlake.apps.applications import is_embedded, readiness
from roadlake.apps.declarations import APPLICATION, Entity, request_hash
from roadlake.apps.embedded import Embedded
from roadlake.apps.jobs import Engine, JobSpec, JobStatus
from roadlake.apps.schema import jobs
from roadlake.apps.site import Status, Step, Survey
from roadlake.errors import InputError, RoadlakeError, SettingsError


def decide_processor(survey: Survey, entity: Entity) -> Status | Step | None:
    """None while its application has a step to take."""
    job = survey.jobs.get(entity.id)
    status = job_status(survey, job) if job else None
    if job and status and status.has_ended and not job.ending:
        return Step(partial(survey.site.record, jobs, entity.id, ending=status))
    if entity.action == "STOP":
        if job:
            return Step(partial(remove_job, survey, job), "Cancelling the job.")
        return Status("STOPPED", "It has no job.")
    try:
        wanted = _wanted(survey, entity)
    except RoadlakeError as error:
        goes_on = "Its earlier job goes on. " if status and not status.has_ended else ""
        raise InputError(f"{goes_on}{error}") from None
    if wanted is None:
        return None
    engine, request, spec = wanted
    if job is None or job.request != request:
        return Step(partial(_replace, survey, entity, job, engine, request), "Starting the job.")
    if status is None:
        return Step(partial(_submit, survey, job, spec), "Starting the job.")
    info = f"{status.info} It reads {spec.input} and writes {spec.output}."
    return Status(
        status.state, info if status.state == "RUNNING" else status.info, {"jobId": job.job_id}
    )


def job_status(survey: Survey, job: sa.Row) -> JobStatus | None:
    return JobStatus(*job.ending) if job.ending else _engine(survey, job).status(job.job_id)


def remove_job(survey: Survey, job: sa.Row) -> None:
    if not job.ending:
        _engine(survey, job).cancel(job.job_id)
    survey.site.forget(jobs, job.id)


def _wanted(survey: Survey, entity: Entity) -> tuple[str, str, JobSpec] | None:
    entity.check_action()
    declared = survey.declared
    topics = declared.input_of(entity), declared.topic_of(entity)
    application = declared.related(entity, "hasApplication", APPLICATION)
    try:
        record = readiness(survey, application)
    except RoadlakeError as error:
        raise InputError(f"{application.id} is not ready: {error}") from None
    if isinstance(record, Step):
        return None
    if is_embedded(record) and not survey.site.has_kafka:
        raise SettingsError("The embedded engine needs the `kafka` settings.")
    arguments = entity.arguments
    request = request_hash(entity.action_time, record.version, topics, arguments)
    spec = JobSpec(entity.id, record.file_id, *topics, arguments)
    return "embedded" if is_embedded(record) else "flink", request, spec


def _replace(survey: Survey, entity: Entity, old: sa.Row | None, engine: str, request: str) -> None:
    """The id is recorded before any engine hears of it, so no crash can lose track of a job."""
    if old:
        remove_job(survey, old)
    job_id = (survey.site.mark + uuid.uuid4().hex)[:32]
    survey.site.record(jobs, entity.id, request=request, engine=engine, job_id=job_id)


def _submit(survey: Survey, job: sa.Row, spec: JobSpec) -> None:
    try:
        _engine(survey, job).submit(job.job_id, spec)
    except InputError as error:
        survey.site.record(jobs, job.id, ending=JobStatus("FAILED", str(error), has_ended=True))


def _engine(survey: Survey, job: sa.Row) -> Engine:
    return survey.flink if job.engine == "flink" else Embedded(survey.site.catalog)
