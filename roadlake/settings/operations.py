"""The `dagster` and `alerts` sections of `roadlake.yaml`."""

from datetime import timedelta
from typing import Annotated

from pydantic import Field, SecretStr

from roadlake.settings.base import Duration, Section, secret_like

_POSTGRES_URL = secret_like(
    r"postgres(ql)?://[^@]*@?[^@]*", "must look like postgresql://user:password@host:5432/database"
)
_REDIS_URL = secret_like(
    r"rediss?://([^@/]*@)?(\[[\w:]+\]|[^@/:]+)(:\d+)?(/\d*)?(\?.*)?",
    "must look like redis://:password@host:6379/0, "
    "with @ in a password written as %40 and / as %2F",
)
_WEBHOOK = secret_like(
    r"(?s)(https?://[^/\s].*)?", "write the address like https://hooks.example.com/roadlake"
)


class DagsterSettings(Section):
    #: `module:function`. It takes the day partitions and returns the user's own assets.
    assets: str | None = None
    keep_runs: Duration = timedelta(days=7)
    #: A run that neither computes nor logs for this long is ended.
    idle_limit: Duration = timedelta(minutes=30)
    #: Where Dagster keeps its runs. Left out: SQLite files in the state folder.
    database: Annotated[SecretStr, _POSTGRES_URL] | None = None
    #: The Redis server through which workers get their runs.
    workers: Annotated[SecretStr, _REDIS_URL] | None = None
    #: With workers: how many days of history are matched at a time.
    lanes: int = Field(4, ge=1, le=256)
    #: With workers: how many runs share a topic's partitions, and a live window's vehicles.
    shards: int = Field(1, ge=1, le=256)


class AlertSettings(Section):
    webhook: Annotated[SecretStr, _WEBHOOK] | None = None
    #: How far archiving may fall behind a topic.
    lag: Duration = timedelta(minutes=10)
    #: How long a topic may go without a record.
    silence: Duration = timedelta(hours=1)
