"""The jobs of the embedded engine. They are rows in the catalog, which `batches` works on."""

import traceback
from dataclasses import dataclass
from pathlib import Path

import sqlalchemy as sa

from roadlake.apps.application import load_application, positive_number
from roadlake.apps.jobs import JobSpec, JobStatus
from roadlake.apps.schema import embedded
from roadlake.errors import InputError
from roadlake.lake.catalog.database import Catalog

_LONGEST_TIMEOUT_S = 10**9
_running = embedded.c.phase == "running"


@dataclass(frozen=True)
class Embedded:
    catalog: Catalog

    def status(self, job_id: str) -> JobStatus | None:
        with self.catalog.read() as tx:
            query = sa.select(*embedded.c["phase", "problem"]).filter_by(job_id=job_id)
            job = tx.execute(query).first()
        if job is None:
            return None
        if job.phase == "finished":
            return JobStatus("STOPPED", "Its timeout has passed.", has_ended=True)
        if job.phase == "running" and not job.problem:
            return JobStatus("RUNNING", "The job runs in the embedded engine.")
        info = job.problem or "The job was cancelled."
        return JobStatus("FAILED", info, has_ended=job.phase != "running")

    def submit(self, job_id: str, spec: JobSpec) -> None:
        """A processor goes on from where it was, and keeps its state while that still fits."""
        arguments = dict(spec.arguments)
        timeout = arguments.pop("timeout", None)
        stops_at = None
        if timeout is not None:
            seconds = positive_number("timeout", timeout, _LONGEST_TIMEOUT_S)
            stops_at = self.catalog.now_ms() + round(1000 * seconds)
        try:
            load_application(spec.program)[0](arguments)
        except InputError:
            raise
        except Exception as error:
            raise InputError(crash_report(spec.program, error)) from error
        wanted = {"application": spec.program, "arguments": arguments, "input": spec.input}
        values = wanted | {"job_id": job_id, "output": spec.output, "stops_at": stops_at}
        values |= {"phase": "running", "problem": None, "failures": 0}
        with self.catalog.write() as tx:
            before = tx.execute(embedded.select().filter_by(id=spec.processor)).mappings().first()
            if before is None:
                fresh = {"state": {}, "commits": 0, "read": 0, "written": 0, "skipped": {}}
                tx.execute(embedded.insert(), {"id": spec.processor} | values | fresh)
            elif before["job_id"] != job_id:
                if any(before[name] != value for name, value in wanted.items()):
                    values["state"] = {}
                if before["input"] != spec.input:
                    values["progress"] = None
                tx.execute(embedded.update().filter_by(id=spec.processor), values)

    def cancel(self, job_id: str) -> None:
        job = embedded.update().filter_by(job_id=job_id).where(_running)
        self.catalog.change(job.values(phase="cancelled", problem=None))

    def forget(self, processor: str) -> None:
        self.catalog.change(embedded.delete().filter_by(id=processor))

    def holding_data(self) -> list[str]:
        """The processors that keep state, or records that they have yet to send."""
        jobs = self.catalog.rows(sa.select(*embedded.c["id", "state", "outbox"]))
        return [job.id for job in jobs if job.state or job.outbox]

    def counts(self) -> dict[str, dict[str, object]]:
        """By processor: the records that it has read, written and skipped."""
        rows = self.catalog.rows(sa.select(*embedded.c["id", "read", "written", "skipped"]))
        return {id: {"read": r, "written": w, "skipped": s} for id, r, w, s in rows}


def crash_report(application: str, error: Exception) -> str:
    """Leaves out the exception's text, which may quote a record."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = f"{Path(frame.filename).name}, line {frame.lineno}"
    return f"{application} raised {type(error).__name__} in {place}."
