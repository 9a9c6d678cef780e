"""Run the embedded engine's jobs in small batches, from topic to topic.

A batch's offsets, state and results are committed to the catalog together, and only then are
the results sent. Whoever finds unsent results fences their writer, and reads the output topic to
see whether they got there. A transaction alone could not do this: the catalog has no part in it.
"""

import json
import logging
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import sqlalchemy as sa

from roadlake.apps.application import MessageBatch, load_application
from roadlake.apps.embedded import crash_report
from roadlake.apps.schema import embedded
from roadlake.base.clock import is_pending
from roadlake.base.retry import backoff_s, despite
from roadlake.errors import ConflictError, InputError, ServiceError
from roadlake.lake.catalog.database import Catalog
from roadlake.streams.consuming import consume, despite_changes
from roadlake.streams.kafka import Kafka
from roadlake.streams.progress import Progress
from roadlake.streams.reader import Fetched, Reader
from roadlake.streams.records import SMALL_BATCH_ROWS, in_stream_order
from roadlake.streams.side_by_side import side_by_side
from roadlake.streams.topic import MissingTopicError, check_unchanged, describe_topic
from roadlake.streams.writer import SoleWriter, Writer

log = logging.getLogger(__name__)

MAX_STATE_BYTES = 64 << 20
MAX_RESULT_BYTES = 900_000

# A broker that is down must not keep a sensor past its time limit.
_LOOK_S = 15
_FIRST_WAIT_S, _LONGEST_WAIT_S = 5, 300
_FROM_THE_START = "To read it from its start, give the processor the action END, and then START."
_has_outbox = embedded.c.outbox.is_not(None)
_unfinished = sa.select(
    *embedded.c["id", "input", "output", "stops_at", "problem", "retry_at", "progress"],
    _has_outbox.label("has_outbox"),
).where(sa.or_(embedded.c.phase == "running", _has_outbox))


@dataclass(frozen=True)
class Batches:
    catalog: Catalog
    kafka: Kafka
    batch_rows: int = SMALL_BATCH_ROWS

    def are_due(self) -> bool:
        """Compares the topics' watermarks with the catalog, and consumes nothing."""
        deadline = time.monotonic() + _LOOK_S
        return any(time.monotonic() < deadline and self._is_due(job) for job in self._jobs())

    def run(self) -> None:
        """Process what the input topics hold now. Safe to kill, and to start twice."""
        with self.catalog.turn("engine"):
            for job in self._jobs():
                with suppress(ConflictError):  # The weaver has stopped or replaced the job.
                    self._run(job.id)

    def _jobs(self) -> list[sa.Row]:
        """Those that feed others come first."""
        waiting = self.catalog.rows(_unfinished.order_by(embedded.c.id))
        ordered = []
        while waiting:
            outputs = {job.output for job in waiting}
            ordered.append(next((job for job in waiting if job.input not in outputs), waiting[0]))
            waiting.remove(ordered[-1])
        return ordered

    def _is_due(self, job: sa.Row) -> bool:
        if job.problem and is_pending(job.retry_at, _LONGEST_WAIT_S, self.catalog.now_ms()):
            return False
        try:
            topic = describe_topic(self.kafka, job.input)
            if job.problem:
                self._check_output(job)
        except ServiceError:
            return not job.problem  # One run records it. The next waits until it is mended.
        if job.problem or job.has_outbox or self._has_timed_out(job):
            return True
        progress = Progress.from_bookmark(job.progress, job.input)
        return progress is None or progress.is_behind(topic)

    def _has_timed_out(self, job: sa.Row) -> bool:
        return job.stops_at is not None and job.stops_at <= self.catalog.now_ms()

    def _check_output(self, job: sa.Row) -> None:
        try:
            describe_topic(self.kafka, job.output)
        except MissingTopicError:
            Writer(self.kafka, job.output)  # This makes the topic, where brokers allow it.
            despite(MissingTopicError, lambda: describe_topic(self.kafka, job.output), 5, 0.5, 0.5)

    def _run(self, processor: str) -> None:
        job = self._stored(processor)
        try:
            self._check_output(job)
            with SoleWriter(self.kafka, job.output) as writer:
                self._work(processor, writer)
        except (ServiceError, InputError) as error:
            log.warning("%s: %s", processor, error)
            phase = "failed" if isinstance(error, InputError) else job.phase
            same_job = embedded.update().filter_by(job_id=job.job_id, phase=job.phase)
            wait_s = backoff_s(failures := job.failures + 1, _FIRST_WAIT_S, _LONGEST_WAIT_S)
            later = {"failures": failures, "retry_at": self.catalog.now_ms() + round(1000 * wait_s)}
            with self.catalog.write() as tx:
                tx.execute(same_job, {"phase": phase, "problem": str(error)} | later)

    def _work(self, processor: str, writer: Writer) -> None:
        """The writer has fenced those before it, so the job is read only now."""
        job = self._stored(processor)
        if job.outbox:
            self._send(job, writer, despite_changes(lambda: self._unsent(job)))
        if job.phase != "running":
            return

        def stored() -> Progress | None:
            return Progress.from_bookmark(job.progress, job.input)

        def keep(fetched: Fetched, progress: Progress) -> None:
            nonlocal job
            job = self._commit(job, fetched, progress)
            if job.outbox:
                self._send(job, writer, job.outbox["results"])

        until_ms = job.stops_at if self._has_timed_out(job) else None
        with Reader(self.kafka, job.input, group=f"roadlake-{job.output}") as reader:
            batches = partial(side_by_side, reader, self.batch_rows, until_ms)
            consume(reader, stored, batches, keep, _FROM_THE_START)
        self._update(job, phase="finished" if until_ms else "running", problem=None, failures=0)

    def _commit(self, job: sa.Row, fetched: Fetched, progress: Progress) -> sa.Row:
        lost = sum(incident.lost_offsets for incident in progress.incidents)
        skipped = Counter(job.skipped) + Counter({"deleted by the broker unread": lost})
        done: dict[str, Any] = {}
        if progress.advance(fetched):
            values = in_stream_order(fetched.take_records())["_value"].to_pylist()
            batch, results = _apply(job, values, self.catalog.now_ms())
            for reason, count in batch.skipped.items():
                log.warning("%s: skipped %d records: %s", job.id, count, reason)
            skipped += batch.skipped
            output = describe_topic(self.kafka, job.output)
            outbox = {"identity": output.identity, "ends": output.ends, "results": results}
            done = {
                "state": batch.state,
                "outbox": outbox if results else None,
                "commits": job.commits + 1,
                "read": job.read + len(values),
                "written": job.written + len(results),
            }
        job = self._update(job, progress=progress.bookmark(), skipped=skipped, problem=None, **done)
        progress.note_kept(job.id)
        return job

    def _send(self, job: sa.Row, writer: Writer, results: list[tuple[str, str]]) -> None:
        if results:
            writer.send((key.encode(), value.encode()) for key, value in results)
        same_commit = embedded.update().filter_by(id=job.id, commits=job.commits)
        self.catalog.change(same_commit.values(outbox=None))

    def _unsent(self, job: sa.Row) -> list[tuple[str, str]]:
        topic = describe_topic(self.kafka, job.output)
        ends = {} if topic.is_other_than(job.outbox["identity"]) else job.outbox["ends"]
        starts = {
            partition: min(max(low, ends.get(str(partition), low)), topic.ends[partition])
            for partition, low in topic.lows.items()
        }
        arrived: Counter[tuple[bytes, bytes]] = Counter()
        with Reader(self.kafka, job.output, group=f"roadlake-{job.output}") as reader:
            for fetched in reader.batches("", starts, self.batch_rows):
                columns = fetched.take_records().select(["_key", "_value"]).to_pydict()
                arrived.update(zip(*columns.values(), strict=True))
        check_unchanged(self.kafka, job.output, topic, topic.ends)
        unsent = []
        for key, value in job.outbox["results"]:
            record = key.encode(), value.encode()
            arrived[record] -= 1
            if arrived[record] < 0:
                unsent.append((key, value))
        return unsent

    def _stored(self, processor: str) -> sa.Row:
        with self.catalog.read() as tx:
            if job := tx.execute(embedded.select().filter_by(id=processor)).first():
                return job
        raise ConflictError(f"{processor} has been ended.")

    def _update(self, job: sa.Row, **values: Any) -> sa.Row:
        """Compare and swap."""
        as_read = {name: getattr(job, name) for name in ("id", "job_id", "phase", "commits")}
        update = embedded.update().filter_by(**as_read).values(values).returning(embedded)
        with self.catalog.write() as tx:
            if updated := tx.execute(update).first():
                return updated
        raise ConflictError(f"The job of {job.id} has been stopped.")


def _apply(
    job: sa.Row, values: list[bytes | None], now_ms: int
) -> tuple[MessageBatch, list[tuple[str, str]]]:
    batch = MessageBatch([], job.state, now_ms)
    for value in values:
        try:
            message = json.loads(value or b"")
        except (ValueError, RecursionError):
            message = None
        if isinstance(message, dict):
            batch.messages.append(message)
        else:
            batch.skipped["not a JSON object"] += 1
    make, _ = load_application(job.application)
    try:
        make(job.arguments).process(batch)
        results = [(key, json.dumps(value, allow_nan=False)) for key, value in batch.results]
        sizes = [len(key.encode()) + len(value) for key, value in results]
        state_bytes = len(json.dumps(batch.state, allow_nan=False))
    except ServiceError:
        raise
    except Exception as error:
        raise InputError(crash_report(job.application, error)) from error
    # Once committed, a result that the broker refuses would hold up the processor for good.
    if max(sizes, default=0) > MAX_RESULT_BYTES:
        raise InputError(f"A result of {job.application} is over {MAX_RESULT_BYTES:,} bytes.")
    if state_bytes > MAX_STATE_BYTES:
        raise InputError(f"The state of {job.application} is over {MAX_STATE_BYTES >> 20} MB.")
    return batch, results
