"""The `trips` and `zones` sections of `roadlake.yaml`."""

from datetime import timedelta
from typing import Annotated

from pydantic import BeforeValidator, Field, field_validator

from roadlake.settings.base import Duration, Section


class TripSettings(Section):
    #: A standstill of this length is a stop, and ends a trip.
    stop: Duration = timedelta(minutes=3)

    @field_validator("stop")
    @classmethod
    def _can_be_told(cls, stop: timedelta) -> timedelta:
        if not timedelta(minutes=2) <= stop <= timedelta(days=1):
            raise ValueError("must be between 2 min and 1 day")
        return stop


class ZoneSettings(Section):
    #: Of polygons. A relative path starts at the project's folder.
    file: str = Field(min_length=1)
    #: The column that names them. Left out: `name`, `zone` or `id`.
    field: str | None = None
    #: Of a file that has several.
    layer: str | None = None


#: A path alone will do.
ZoneSettingsOrPath = Annotated[
    ZoneSettings,
    BeforeValidator(lambda given: {"file": given} if isinstance(given, str) else given),
]
