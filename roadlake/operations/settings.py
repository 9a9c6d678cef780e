"""The `dagster` and `alerts` sections of `roadlake.yaml`."""

import re
from datetime import timedelta

from pydantic import SecretStr, field_validator

from roadlake.setting_types import Duration, Section


class DagsterSettings(Section):
    #: `module:function`. It takes the day partitions and returns the user's own assets.
    assets: str | None = None
    keep_runs: Duration = timedelta(days=7)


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
