"""The `matching` section of `roadlake.yaml`."""

from datetime import timedelta
from typing import Literal, Self

from pydantic import field_validator, model_validator

from roadlake.setting_types import Duration, Section

# Raise it with every change that alters results: stored matches then belong to an older set.
MATCHER_VERSION = 1


class MatchingSettings(Section):
    layer: str = "gps"
    engine: Literal["builtin", "osrm"] = "builtin"
    url: str | None = None
    window: Duration = timedelta(minutes=5)
    lateness: Duration = timedelta(minutes=1)
    max_gap: Duration = timedelta(minutes=5)
    parking: Duration = timedelta(minutes=2)

    @field_validator("window")
    @classmethod
    def _divides_a_day(cls, window: timedelta) -> timedelta:
        if not window or window % timedelta(minutes=1) or timedelta(days=1) % window:
            raise ValueError("must be whole minutes that divide a day, like 1 min, 5 min or 1 h")
        return window

    @field_validator("max_gap", "parking")
    @classmethod
    def _fits_a_margin(cls, duration: timedelta) -> timedelta:
        if not timedelta(seconds=1) <= duration <= timedelta(days=1):
            raise ValueError("must be between 1 s and 1 day")
        return duration

    @model_validator(mode="after")
    def _osrm_has_an_address(self) -> Self:
        if self.engine == "osrm" and not self.url:
            raise ValueError("engine osrm needs a url, like http://127.0.0.1:5000")
        return self
