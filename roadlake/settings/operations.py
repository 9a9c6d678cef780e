"""The `dagster` and `alerts` sections of `roadlake.yaml`."""

import re
from datetime import timedelta

from pydantic import Field, SecretStr, field_validator

from roadlake.settings.base import Duration, Section


class DagsterSettings(Section):
    #: `module:function`. It takes the day partitions and returns the user's own assets.
    assets: str | None = None
    keep_runs: Duration = timedelta(days=7)
    #: A run that neither computes nor logs for this long is ended.
    idle_limit: Duration = timedelta(minutes=30)
    #: Where Dagster keeps its runs. Left out: SQLite files in the state folder.
    database: SecretStr | None = None
    #: The Redis server through which workers get their runs.
    workers: SecretStr | None = None
    #: With workers: how many days of history are matched at a time.
    lanes: int = Field(4, ge=1, le=256)
    #: With workers: how many runs share a topic's partitions, and a live window's vehicles.
    shards: int = Field(1, ge=1, le=256)

    @field_validator("database")
    @classmethod
    def _check_database(cls, url: SecretStr | None) -> SecretStr | None:
        if url is not None and not re.match(
            r"postgres(ql)?://[^@]*@?[^@]*$", url.get_secret_value()
        ):
            raise ValueError("must look like postgresql://user:password@host:5432/database")
        return url

    @field_validator("workers")
    @classmethod
    def _check_workers(cls, url: SecretStr | None) -> SecretStr | None:
        shape = r"rediss?://([^@/]*@)?(\[[\w:]+\]|[^@/:]+)(:\d+)?(/\d*)?(\?.*)?"
        if url is not None and not re.fullmatch(shape, url.get_secret_value()):
            raise ValueError(
                "must look like redis://:password@host:6379/0, "
                "with @ in a password written as %40 and / as %2F"
            )
        return url


class AlertSettings(Section):
    webhook: SecretStr | None = None
    #: How far archiving may fall behind a topic.
    lag: Duration = timedelta(minutes=10)
    #: How long a topic may go without a record.
    silence: Duration = timedelta(hours=1)

    @field_validator("webhook")
    @classmethod
    def _check_webhook(cls, url: SecretStr | None) -> SecretStr | None:
        if url and not re.match(r"https?://[^/\s]", url.get_secret_value()):
            raise ValueError("write the address like https://hooks.example.com/roadlake")
        return url
