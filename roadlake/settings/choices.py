"""Choices that settings and commands share. It imports nothing, so `--help` stays quick."""

from typing import Literal, get_args

Format = Literal["csv", "geojson", "geoparquet", "osrm"]

#: What windows can be added up to.
PeriodLength = Literal["hour", "day"]
PERIOD_LENGTHS: tuple[PeriodLength, ...] = get_args(PeriodLength)

#: The kind of vehicle, which decides the roads that it may take and whose speeds it counts for.
VehicleProfile = Literal["car", "truck", "bus", "bike"]
VEHICLE_PROFILES: tuple[VehicleProfile, ...] = get_args(VehicleProfile)

#: For an error of the map. One vehicle alone may have a faulty tracker, or a careless driver.
MIN_VEHICLES = 2


def of_profile(name: str, profile: VehicleProfile) -> str:
    """What a profile's own job, file or dataset is called. The cars' has the plain name."""
    return name if profile == "car" else f"{name}_{profile}"
