"""The `http` section of `roadlake.yaml`."""

import re

from pydantic import Field, field_validator

from roadlake.settings.base import Section

# It enters a header, so nothing but a name and a port.
_ORIGIN = re.compile(r"^(https?://[A-Za-z0-9.-]+(?::\d+)?)/")


class Background(Section):
    """A map of pictures under the roads. The browser fetches it."""

    tiles: str
    #: The credit that its licence asks for, as plain text.
    attribution: str = ""
    max_zoom: int = Field(19, ge=0, le=22)

    @field_validator("tiles")
    @classmethod
    def _is_template(cls, tiles: str) -> str:
        if not _ORIGIN.match(tiles) or not all(part in tiles for part in ("{z}", "{x}", "{y}")):
            raise ValueError(
                "write it like https://tiles.example.com/{z}/{x}/{y}.png, with one host and no "
                "password"
            )
        return tiles

    @property
    def origin(self) -> str:
        return _ORIGIN.findall(self.tiles)[0]


class HttpSettings(Section):
    #: Left out: the first free one from 8470.
    port: int | None = Field(None, ge=1, le=65535)
    #: What links name, when people reach the service through a proxy.
    url: str | None = Field(None, pattern=r"^https?://[^\s@?#]+$")
    background: Background | None = None
