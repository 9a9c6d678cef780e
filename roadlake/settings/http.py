"""The `http` section of `roadlake.yaml`."""

from pydantic import Field

from roadlake.settings.base import Section


class HttpSettings(Section):
    #: Left out: the first free one from 8470.
    port: int | None = Field(None, ge=1, le=65535)
    #: What links name, when people reach the service through a proxy.
    url: str | None = Field(None, pattern=r"^https?://[^\s@?#]+$")
