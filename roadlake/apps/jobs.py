"""What the weaver asks of an engine, be it Flink or the embedded one."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

State = Literal["BUILDING", "RUNNING", "UPLOADED", "STOPPED", "FAILED", "CLEANED"]


class JobStatus(NamedTuple):
    state: State
    #: Only the first line is ours. What follows comes from the job, and may quote its data.
    info: str
    has_ended: bool = False


@dataclass(frozen=True)
class JobSpec:
    processor: str
    #: The id of a JAR in Flink, or the name of an entry point.
    program: str
    input: str
    output: str
    arguments: dict[str, str]


class Engine(Protocol):
    """`ServiceError` means try again; `InputError`, that the job was refused."""

    def status(self, job_id: str) -> JobStatus | None:
        """None for a job that the engine does not know."""

    def submit(self, job_id: str, spec: JobSpec) -> None:
        """Safe to repeat: an id starts one job at most."""

    def cancel(self, job_id: str) -> None:
        """Returns once the job has stopped. One that has ended, or is unknown, is no error."""
