"""The engine and its public Python API."""

import os
from typing import TYPE_CHECKING, Any

from roadlake.base.cores import limit_thread_pools

if TYPE_CHECKING:
    from roadlake.project import Project
    from roadlake.settings.choices import VehicleProfile
    from roadlake.standalone.frames import MatchedFrame
    from roadlake.standalone.matching import RoadMap

limit_thread_pools()


def open(folder: str | os.PathLike[str] | None = None) -> "Project":
    """Open the project in `folder`, in `ROADLAKE_PROJECT`, or in the current folder."""
    from roadlake.project import Project  # Importing it here keeps `roadlake --help` quick.

    return Project(folder)


def load_map(
    place: str | os.PathLike[str], *, fields: dict[str, str] | None = None, layer: str | None = None
) -> "RoadMap":
    """Read an OSM file or a line layer once, for many calls of `match`.

    The roads of a profile other than `car` are read from it when they are first needed.
    """
    from roadlake.standalone.frames import load_map

    return load_map(place, fields or {}, layer)


def match(
    fixes: Any,
    map: "str | os.PathLike[str] | RoadMap",
    profile: "VehicleProfile" = "car",
    *,
    columns: dict[str, str] | None = None,
    vehicle: str | None = None,
    timezone: str | None = None,
    date_order: str | None = None,
    time_unit: str | None = None,
    crs: Any = None,
    position_unit: str | None = None,
    lat_first: bool = False,
    force: bool = False,
) -> "MatchedFrame":
    """Match a pandas, GeoPandas, Polars or Arrow table of GPS fixes to roads. It needs no project.

    The result's `.fixes` has the given rows with `snapped_lon`, `snapped_lat`, `way_id` and, where
    there is no match, a `reason`. Its `.paths` has a row for each unbroken path.

    Columns are known by their usual names; name others like `columns={"lat": "Breite"}`. Times
    without a zone need `timezone`. The keywords are the options of `roadlake import`.
    """
    from roadlake.standalone.frames import match_frame

    return match_frame(
        fixes,
        map,
        profile,
        columns=columns or {},
        vehicle=vehicle,
        timezone=timezone,
        date_order=date_order,
        time_unit=time_unit,
        crs=crs,
        position_unit=position_unit,
        lat_first=lat_first,
        force=force,
    )
