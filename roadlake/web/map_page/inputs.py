"""The parameters that the map page's routes share."""

from typing import Annotated

from fastapi import Depends, Path, Query

from roadlake.base.clock import DAY_MS, Period
from roadlake.errors import InputError
from roadlake.project import Project
from roadlake.settings.choices import VehicleProfile
from roadlake.web.access import OpenProject

LAST_MS = 32_503_680_000_000

#: Milliseconds since 1970.
Time = Annotated[int, Query(ge=0, lt=LAST_MS)]
Lon = Annotated[float, Query(ge=-180, le=180)]
Lat = Annotated[float, Query(ge=-90, le=90)]
Zoom = Annotated[int, Path(ge=0, le=22)]
Index = Annotated[int, Path(ge=0, lt=1 << 22)]


def _of_profile(project: OpenProject, profile: VehicleProfile = "car") -> Project:
    return project.of_profile(profile)


def _local_day(since: Time, until: Time) -> Period:
    if not 0 < until - since <= 2 * DAY_MS:
        raise InputError("`until` must be after `since`, by at most two days.")
    return Period(since, until)


OfProfile = Annotated[Project, Depends(_of_profile)]
#: The page knows where its day begins and ends.
LocalDay = Annotated[Period, Depends(_local_day)]
