"""Choices that settings and commands share. It imports nothing, so `--help` stays quick."""

from typing import Literal

Format = Literal["csv", "geojson", "geoparquet", "osrm"]
