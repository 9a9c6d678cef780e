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

router = APIRouter(tags=["traffic"])

_MEDIA_TYPES = {"geojson": "application/geo+json", "geoparquet": "application/vnd.apache.parquet"}


@router.get("/traffic", response_class=StreamingResponse)
def traffic(
    project: OpenProject,
    time: Annotated[AwareDatetime | None, Query(description="With a zone. Left out: now.")] = None,
    file_format: Annotated[Format, Query(alias="format")] = "geojson",
    bbox: Annotated[str | None, Query(description="west,south,east,north")] = None,
    min_vehicles: Annotated[
        int, Query(ge=0, le=10**6, description="0 adds roads nobody drove.")
    ] = 1,
    profile: VehicleProfile = "car",
    by: Annotated[
        PeriodLength | None, Query(description="As measured in the last whole one before `time`.")
    ] = None,
) -> StreamingResponse:
    """Each road's speed at a time, observed or predicted. `Roadlake-Map` names the base map."""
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
