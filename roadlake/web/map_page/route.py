"""The route behind the map page's view from A to B."""

from typing import Any

from fastapi import APIRouter

from roadlake.base.clock import MINUTE_MS, to_datetime
from roadlake.web.map_page.inputs import LocalDay, OfProfile, Time

router = APIRouter()

_STEP_MS = 30 * MINUTE_MS


@router.get("/route")
def route(project: OfProfile, start: str, end: str, time: Time, day: LocalDay) -> dict[str, Any]:
    """As `/route`, with the seconds that this way takes now, and at each half-hour of a day."""
    from roadlake.traffic.route_ends import parse_place  # Numba is slow to import.

    places = parse_place("start", start), parse_place("end", end)
    found = project.routes.between(*places, to_datetime(time))
    departures = range(day.start, day.end + 1, _STEP_MS)
    seconds = found.durations(map(to_datetime, departures)).tolist()
    (now_s,) = found.durations([to_datetime(project.lake.catalog.now_ms())]).tolist()
    return found.to_json() | {
        "now_s": now_s,
        "over_day": list(zip(departures, seconds, strict=True)),
    }
