"""The `matching` section of `roadlake.yaml`."""

from datetime import timedelta
from typing import Literal, Self
from urllib.parse import urlsplit

from pydantic import SecretStr, field_validator, model_validator

from roadlake.settings.base import Duration, Section

# Raise it with every change that alters results: stored matches then belong to an older set.
MATCHER_VERSION = 2

URL_RULE = "must be like http://127.0.0.1:5000, with any / ? # @ of a password percent-encoded"


def is_web_address(text: str) -> bool:
    try:
        url = urlsplit(text)
        has_host = bool(url.hostname) and url.port != 0
    except ValueError:
        return False
    # After an unescaped / in a password, its start would be taken for the host, and be shown.
    is_whole = "@" not in url.path + url.query + url.fragment
    return url.scheme in ("http", "https") and has_host and is_whole


class MatchingSettings(Section):
    layer: str = "gps"
    engine: Literal["builtin", "osrm"] = "builtin"
    url: SecretStr | None = None
    window: Duration = timedelta(minutes=5)
    lateness: Duration = timedelta(minutes=1)
    max_gap: Duration = timedelta(minutes=5)
    parking: Duration = timedelta(minutes=2)
    ttl: Duration | None = None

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

    @field_validator("ttl")
    @classmethod
    def _is_no_slip(cls, ttl: timedelta | None) -> timedelta | None:
        if ttl is not None and ttl < timedelta(days=1):
            raise ValueError("must be at least 1 day; leave it out to keep matched traces for ever")
        return ttl

    @field_validator("url")
    @classmethod
    def _is_an_address(cls, url: SecretStr | None) -> SecretStr | None:
        if url is not None and not is_web_address(url.get_secret_value()):
            raise ValueError(URL_RULE)
        return url

    @model_validator(mode="after")
    def _osrm_has_an_address(self) -> Self:
        if self.engine == "osrm" and not self.url:
            raise ValueError("engine osrm needs a url, like http://127.0.0.1:5000")
        return self
