"""The parameters that the map page's routes share."""

from typing import Annotated
from urllib.parse import unquote_to_bytes

from fastapi import Depends, Header, Path, Query

from roadlake.base.clock import DAY_MS, Period
from roadlake.errors import InputError
from roadlake.project import Project
from roadlake.settings.choices import VehicleProfile
from roadlake.traffic.road_speeds import YEAR_3000_MS
from roadlake.web.access import OpenProject

_LONGEST_TEXT = 1000

#: Milliseconds since 1970.
Time = Annotated[int, Query(ge=0, lt=YEAR_3000_MS)]
Lon = Annotated[float, Query(ge=-180, le=180)]
Lat = Annotated[float, Query(ge=-90, le=90)]
ClickZoom = Annotated[float, Query(ge=-4, le=24)]
Zoom = Annotated[int, Path(ge=0, le=22)]
Index = Annotated[int, Path(ge=0, lt=1 << 22)]


def _text(
    roadlake_text: Annotated[str, Header(description="Percent-encoded UTF-8.")] = "",
) -> str:
    """It is no part of the address, since proxies write addresses into their logs."""
    try:
        text = unquote_to_bytes(roadlake_text.encode("latin-1")).decode()
    except UnicodeError:
        raise InputError("The header Roadlake-Text must be percent-encoded UTF-8.") from None
    if len(text) > _LONGEST_TEXT:
        raise InputError(f"The text is longer than {_LONGEST_TEXT:,} characters.")
    return text


def _of_profile(project: OpenProject, profile: VehicleProfile = "car") -> Project:
    return project.of_profile(profile)


def _local_day(since: Time, until: Time) -> Period:
    if not 0 < until - since <= 2 * DAY_MS:
        raise InputError("`until` must be after `since`, by at most two days.")
    return Period(since, until)


Text = Annotated[str, Depends(_text)]
OfProfile = Annotated[Project, Depends(_of_profile)]
#: The page knows where its day begins and ends.
LocalDay = Annotated[Period, Depends(_local_day)]
