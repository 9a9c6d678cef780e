"""The traffic graph over HTTP."""

import tempfile
from collections.abc import Iterator
from typing import IO, Annotated, BinaryIO, cast

from fastapi import APIRouter, Query
from fastapi.responses import StreamingResponse
from pydantic import AwareDatetime

from roadlake.maps.area import parse_area
from roadlake.settings.choices import Format, PeriodLength, VehicleProfile
from roadlake.traffic.formats import FILE_NAMES, write_speeds
from roadlake.traffic.road_speeds import map_id_of
from roadlake.web.access import OpenProject
from roadlake.web.openapi import traffic_columns

router = APIRouter(tags=["traffic"])

_MEDIA_TYPES = {"geojson": "application/geo+json", "geoparquet": "application/vnd.apache.parquet"}
_ANSWER = {
    "description": "A row for each road and direction. In GeoJSON the columns are a feature's "
    "`properties`. The format `osrm` has only two nodes and a speed, with no header.",
    "content": {media_type: {} for media_type in (*_MEDIA_TYPES.values(), "text/csv")},
    # OpenAPI has no words for the columns of CSV or Parquet.
    "x-columns": traffic_columns(),
}

Profile = Annotated[VehicleProfile, Query(description="The kind of vehicle.")]
Time = Annotated[
    AwareDatetime | None,
    Query(description="With a zone, as in `2025-06-03T07:30Z`. Left out: now."),
]


@router.get("/traffic", response_class=StreamingResponse, responses={200: _ANSWER})
def traffic(
    project: OpenProject,
    time: Time = None,
    file_format: Annotated[Format, Query(alias="format", examples=["csv"])] = "geojson",
    bbox: Annotated[
        str | None, Query(description="Only roads that touch `WEST,SOUTH,EAST,NORTH`.")
    ] = None,
    min_vehicles: Annotated[
        int,
        Query(
            ge=0,
            le=10**6,
            description="Leaves out roads that never had so many. 0 adds those that nobody drove.",
        ),
    ] = 1,
    profile: Profile = "car",
    by: Annotated[
        PeriodLength | None,
        Query(description="Speeds of the last whole hour or day before `time`."),
    ] = None,
) -> StreamingResponse:
    """Each road's speed at a time, observed or predicted.

    The header `Roadlake-Map` names the base map.
    """
    project = project.of_profile(profile)
    rows = project.speeds.at(time, parse_area(bbox, None), min_vehicles, by=by)
    # Written whole first, so that a failure is a status and never a file that ends early.
    file = tempfile.TemporaryFile()  # noqa: SIM115
    write_speeds(rows, file_format, project.maps, cast(BinaryIO, file))
    headers = {
        "Content-Length": str(file.tell()),
        "Content-Disposition": f'inline; filename="{map_id_of(rows)}-{FILE_NAMES[file_format]}"',
        "Roadlake-Map": map_id_of(rows),
    }
    return StreamingResponse(_chunks(file), 200, headers, _MEDIA_TYPES.get(file_format, "text/csv"))


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        while chunk := file.read(1 << 20):
            yield chunk
