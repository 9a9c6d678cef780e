"""Choices that settings and commands share. It imports nothing, so `--help` stays quick."""

from typing import Literal

Format = Literal["csv", "geojson", "geoparquet", "osrm"]

#: For an error of the map. One vehicle alone may have a faulty tracker, or a careless driver.
MIN_VEHICLES = 2
